"""Other releases of PyTorch and Triton."""

import abc
import runpy
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
import triton
from triton.backends.compiler import BaseBackend
from triton.backends.driver import DriverBase

from tilefuse import _triton_cpu, _versions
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


def test_the_first_use_of_another_release_warns_once_and_works():
    program = """if True:
        import warnings, torch, triton, tilefuse
        triton.__version__ = "4.0.0"
        with warnings.catch_warnings(record=True, action="always") as caught, tilefuse.cpu():
            print(torch.compile(lambda x: x + 1, backend="tilefuse")(torch.ones(1)).item())
        print(*(each.message for each in caught if "Tilefuse" in str(each.message)), sep="\\n")
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines() == [
        "2.0",
        "Tilefuse supports triton 3.6 to 3.9, but this is 4.0.0. "
        "It may fail or give wrong results.",
    ]


def test_one_more_abstract_method_in_triton_does_not_break_its_import(monkeypatch):
    for base, module in ((DriverBase, "driver"), (BaseBackend, "compiler")):
        monkeypatch.setattr(base, "added", abc.abstractmethod(lambda self: None), raising=False)
        monkeypatch.setattr(base, "__abstractmethods__", base.__abstractmethods__ | {"added"})
        again = runpy.run_path(f"{_triton_cpu.__path__[0]}/{module}.py", run_name="tilefuse.again")
        found = triton.backends._find_concrete_subclasses(SimpleNamespace(**again), base)
        assert found.__module__ == "tilefuse.again"
