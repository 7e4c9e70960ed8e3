"""Building from source, and what installing Tilefuse does to programs that do not use it."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

HEADERS = {"libcli11-dev", "libdlpack-dev", "nlohmann-json3-dev", "libxxhash-dev"}
NO_HEADERS = ["-DCMAKE_FIND_ROOT_PATH=/nowhere", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
ALL_HEADERS = [f"-D{name}_INCLUDE_DIR={ROOT}" for name in ("CLI11", "DLPACK", "JSON", "XXHASH")]
NO_LLVM, NO_PYTHON = (f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("LLVM", "Python"))


def packages_asked_for(folder, *flags):
    command = ["cmake", "-S", ROOT, "-B", folder, "-GNinja", *flags]
    done = subprocess.run(
        [*command, f"-DPython_EXECUTABLE={sys.executable}"], capture_output=True, text=True
    )
    assert done.returncode != 0 and done.stderr.count("CMake Error") == 1, done.stderr
    return set(re.search(r"sudo apt-get install (.*)", done.stderr)[1].split())


def test_a_build_without_llvm_names_its_package(tmp_path):
    assert packages_asked_for(tmp_path, *ALL_HEADERS, NO_LLVM) == {"llvm-19-dev"}


def test_the_runtime_alone_needs_only_headers(tmp_path):
    assert packages_asked_for(tmp_path, *NO_HEADERS, "-DTILEFUSE_RUNTIME_ONLY=ON") == HEADERS


def test_a_bare_machine_is_told_of_every_package_at_once_as_the_manual_is(tmp_path):
    listed = re.search(r"apt-get install (.*)", (ROOT / "docs/install.md").read_text())[1].split()
    asked = packages_asked_for(tmp_path, *NO_HEADERS, NO_LLVM, NO_PYTHON)
    assert asked == set(listed) - {"g++"}


def run(folder, program, **variables):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(program))
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_importing_torch_and_triton_loads_next_to_nothing_of_ours(tmp_path):
    program = """
        import sys, triton
        assert "torch" not in sys.modules and "cpu" in triton.backends.backends
        import torch
        print(*{name.split(".")[1] for name in sys.modules if name.startswith("tilefuse.")})
    """
    (loaded,) = run(tmp_path, program)
    assert set(loaded.split()) == {"_errors", "_triton_compat", "_triton_cpu"}


# Triton and PyTorch know Tilefuse only from its entry points. This hides them or puts them last.
ENTRY_POINTS = """
        import importlib.metadata as metadata, os

        def entry_points(stock=metadata.entry_points, **wanted):
            ours, others = [], []
            for point in stock(group=wanted.get("group", "triton.backends")):
                (ours if point.value.startswith("tilefuse.") else others).append(point)
            order = {"hidden": others, "first": ours + others, "last": others + ours}
            return metadata.EntryPoints(order[os.environ["OURS"]])

        metadata.entry_points = entry_points
"""


def test_inductor_generates_the_same_code(tmp_path):
    program = """
        import torch, triton
        from torch._inductor import config, utils

        def block(x, weight):
            return torch.nn.functional.layer_norm((x @ weight).relu() + x, [64]).softmax(-1)

        config.cpp.vec_isa_ok = True  # Or it would run a compiler for each instruction set.
        config.force_disable_caches = True
        print("cpu" in triton.backends.backends)
        with torch.no_grad():
            compiled = torch.compile(block)
            print(*utils.get_code(compiled, torch.ones(8, 64), torch.ones(64, 64)))
    """
    installed, absent = (run(tmp_path, ENTRY_POINTS + program, OURS=x) for x in ("last", "hidden"))
    assert (installed[0], absent[0]) == ("True", "False")
    assert any("cpp_fused" in line for line in installed)
    assert installed[1:] == absent[1:]


OTHER_COMPILER = """
    from triton.backends.compiler import BaseBackend

    class Compiler(BaseBackend):
        supports_target = staticmethod(lambda target: target.backend == "cpu")

        def parse_options(self, options):
            raise SystemExit(print("the other back end got the launch"))

    Compiler.__abstractmethods__ = frozenset()
"""
OTHER_DRIVER = """
    from triton.backends.compiler import GPUTarget
    from triton.backends.driver import DriverBase

    class Driver(DriverBase):
        is_active = staticmethod(lambda: True)
        get_current_device = get_current_stream = staticmethod(lambda *_: 0)
        get_current_target = staticmethod(lambda: GPUTarget("cpu", "x86_64", 0))

    Driver.__abstractmethods__ = frozenset()
"""
GIVES_WAY = [
    "Triton uses other.compiler for the CPU, and not Tilefuse. Uninstall one of the two.",
    "[2.0]",
    "the other back end got the launch",
]
PREVAILS = [
    "Triton uses Tilefuse for the CPU, and not other.compiler. Uninstall one of the two.",
    "[2.0]",
    "[7.0]",
]


@pytest.mark.parametrize(
    ("name", "ours", "expected"),
    [("cpu", "first", GIVES_WAY), ("cpu", "last", PREVAILS), ("host", "last", GIVES_WAY)],
    ids=["found later", "found earlier", "under another name"],
)
def test_beside_another_back_end_for_the_cpu(name, ours, expected, tmp_path):
    for path, text in {
        "other/compiler.py": OTHER_COMPILER,
        "other/driver.py": OTHER_DRIVER,
        "other-1.dist-info/METADATA": "Name: other\nVersion: 1\n",
        "other-1.dist-info/entry_points.txt": f"[triton.backends]\n{name} = other\n",
    }.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(textwrap.dedent(text))
    program = """
        import warnings, torch, triton, triton.language as tl, tilefuse

        @triton.jit
        def store_seven(out):
            tl.store(out, 7.0)

        def launch(x):
            store_seven[(1,)](x)
            return x

        warnings.showwarning = lambda text, *_: "Tilefuse" in str(text) and print(text)
        try:
            with tilefuse.cpu(), tilefuse.cpu():
                pass
        except tilefuse.UnsupportedError as error:
            print(error)
        print(torch.compile(lambda x: x + 1, backend="tilefuse")(torch.ones(1)).tolist())
        print(torch.compile(launch, backend="tilefuse")(torch.ones(1)).tolist())
    """
    assert run(tmp_path, ENTRY_POINTS + program, OURS=ours) == expected


def test_a_triton_that_skips_plug_ins_is_explained(tmp_path):
    program = """
        import tilefuse
        try:
            tilefuse.cpu().__enter__()
        except tilefuse.UnsupportedError as error:
            print(error)
    """
    (message,) = run(tmp_path, program, TRITON_BACKENDS_IN_TREE="1")
    assert "leave TRITON_BACKENDS_IN_TREE unset" in message
