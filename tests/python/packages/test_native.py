"""The C library and `tilefuse-run`, in processes that have no Python."""

import json
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import torch
from exporting import Tiny
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import tilefuse

PREFIX = Path(tilefuse.cmake_prefix_path)
LIBRARY = PREFIX / "lib/libtilefuse_runtime.so"
RUNNER = shutil.which("tilefuse-run", path=PREFIX / "bin") or shutil.which("tilefuse-run")
NAMES = ("x", "ids", "total")


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The C example, built as its users would build it."""
    build = tmp_path_factory.mktemp("example")
    source = Path(__file__).parents[3] / "examples/c"
    strict = "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Werror"
    run("cmake", "-S", source, "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={PREFIX}", strict)
    run("cmake", "--build", build)
    return build / "run_package"


@pytest.fixture
def inputs(tmp_path):
    save_file(dict(zip(NAMES, Tiny.inputs(7), strict=True)), tmp_path / "in.safetensors")
    return tmp_path / "in.safetensors"


def test_the_library_is_small_and_stands_alone(example):
    assert LIBRARY.stat().st_size < 5_000_000
    for binary in (example, RUNNER):
        needed = [line.split()[0] for line in run("ldd", binary).splitlines()]
        assert not re.search("python|torch|c10|llvm|omp", " ".join(needed), re.I)
    header = (PREFIX / "include/tilefuse/runtime.h").read_text()
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", LIBRARY).split()
    assert set(exported) == set(re.findall(r"(tilefuse_\w+)\(", header))


def test_c_example(example, path, device):
    model, command = Tiny().to(device), []
    model.export(path)
    for name, tensor in zip(NAMES, Tiny.inputs(9), strict=True):
        tensor.numpy().tofile(path.parent / name)
        command += ["x".join(map(str, tensor.shape)), path.parent / name]
    outputs = [path.parent / name for name in ("scores", "calls", "rows")]
    assert run(example, path, *command, *outputs) == "scores 9x8\ncalls \nrows \n"
    scores = torch.frombuffer(bytearray(outputs[0].read_bytes()), dtype=torch.float32)
    assert_close(scores.view(9, 8), model(*Tiny.inputs(9, device))["scores"].cpu())
    assert [struct.unpack("q", each.read_bytes()) for each in outputs[1:]] == [(1,), (9,)]

    command[0] = "6x9"
    assert "'x' has sizes [6, 9]" in run(example, path, *command, *outputs, status=1)


def test_runner(path, inputs, device):
    model, outputs = Tiny().to(device), path.with_suffix(".safetensors")
    printed = run(
        RUNNER,
        model.export(path),
        "--inputs",
        inputs,
        "--outputs",
        outputs,
        "--bench",
        "--seconds",
        0,
    )
    assert re.findall(r"^(\w[\w ]*?) +[\d.]+ ms", printed, re.M)[:3] == [
        "load",
        "first call",
        "median",
    ]
    *args, total = Tiny.inputs(7, device)
    expected = model(*args, total) | {"rows": torch.tensor(7), "total": total}
    assert_close(load_file(outputs), expected, check_device=False)


def test_describe_needs_no_particular_processor(path):
    printed = run(RUNNER, Tiny().export(path, cpu="neon"), "--describe")
    for line in (
        "format    version 1",
        "needs     a CPU with neon",
        "size      rows from 1 to 1000",
        "input     x: float32[rows, 6]",
        "input     total: float32[6], changed in place",
        "output    scores: float32[rows, 8]",
        "state     calls: int64[]",
    ):
        assert line in printed.splitlines()


def test_runner_errors(tiny, inputs, path):
    assert "PACKAGE is required" in run(RUNNER, status=2)
    assert "No such file" in run(RUNNER, path, status=1)
    assert "not a Tilefuse package" in run(RUNNER, inputs, "--describe", status=1)
    assert "holds x, ids, total" in run(RUNNER, tiny, status=1)
    assert "would replace" in run(RUNNER, tiny, "--inputs", inputs, "--outputs", tiny, status=1)

    def refusal():
        return run(RUNNER, tiny, "--inputs", path, status=1)

    good = load_file(inputs)
    for tensors, message in (
        ({"x": good["x"]}, "has no 'ids'"),
        (good | {"mask": torch.ones(1)}, "'mask', which is no input"),
        (good | {"x": good["x"].half()}, "'x' has dtype float16"),
    ):
        save_file(tensors, path)
        assert message in refusal()

    def entry(shape, offsets):
        return json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": offsets}})

    for header, message in (
        ("[" * 100_000, "nested too deeply"),
        ("{", "parse error"),
        ('{"x": 1}', "as safetensors"),
        (entry([2], [0, 8]), "truncated"),
        (entry([2**40, 2**40], [0, 0]), "do not fit"),
        (entry([-1], [0, 4]), "list of sizes"),
    ):
        path.write_bytes(struct.pack("<Q", len(header)) + header.encode())
        assert message in refusal()
