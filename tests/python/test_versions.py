"""Other releases of PyTorch and Triton, and programs that do not use Tilefuse."""

import subprocess
import sys
import warnings

import pytest
import torch
import triton

from tilefuse import _versions
from tilefuse._triton_cpu.driver import CpuDriver


@pytest.mark.parametrize(
    ("torch_version", "triton_version", "named"),
    [
        ("2.11.0+cu128", "3.9.2", []),
        ("2.16.0a0+git1234", "3.6.0+git", []),
        ("2.9.1", "3.6.0", ["torch 2.11 to 2.16, but this is 2.9.1"]),
        ("2.17.0", "3.10.0", ["this is 2.17.0", "triton 3.6 to 3.9, but this is 3.10.0"]),
    ],
)
def test_a_release_outside_the_range_gets_one_warning(
    torch_version, triton_version, named, monkeypatch
):
    monkeypatch.setattr(_versions, "_checked", set())
    monkeypatch.setattr(torch, "__version__", torch_version)
    monkeypatch.setattr(triton, "__version__", triton_version)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        CpuDriver()
        _versions.warn_if_unsupported()
    assert len(caught) == bool(named)
    assert all(text in str(caught[0].message) for text in named)


def test_importing_torch_and_triton_loads_next_to_nothing_of_ours():
    program = (
        "import sys, triton; assert 'torch' not in sys.modules; import torch;"
        "print(*(name for name in sys.modules if name.startswith('tilefuse.')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[1] for name in loaded} == {"_errors", "_triton_compat", "_triton_cpu"}
