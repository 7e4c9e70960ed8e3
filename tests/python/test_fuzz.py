"""A quick, seeded share of the fuzzer's programs. `make fuzz` runs many more."""

import pytest
import torch
from program_fuzzer import Differentiated, Layered, Program, Rearranged, check, with_gpu_schedules

from tilefuse._triton_compat.cubin import Request, compile_all

BATCH = 25


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_programs_agree_with_eager(first, device):
    checked = [check(seed, device) for seed in range(first, first + BATCH)]
    assert sum(checked) >= BATCH - 2


def test_programs_traced_without_dynamo_agree_with_eager(device):
    assert sum(check(seed, device, quick=True) for seed in range(300, 400)) >= 98


def test_rearranged_small_tensors_agree_with_eager(device):
    assert sum(check(seed, device, quick=True, kind=Rearranged) for seed in range(200)) >= 196


def test_layers_and_scatters_agree_with_eager(device):
    assert sum(check(seed, device, quick=True, kind=Layered) for seed in range(100)) >= 98


def test_gradients_agree_with_eager(device):
    assert sum(check(seed, device, kind=Differentiated) for seed in range(40)) >= 38


@pytest.mark.parametrize("first", range(200, 250, BATCH))
def test_gpu_schedules_agree_with_eager_on_the_cpu(first):
    checked = [check(seed, backend=with_gpu_schedules) for seed in range(first, first + BATCH)]
    assert sum(checked) >= BATCH - 2


@pytest.mark.parametrize("architecture, first", [(80, 250), (90, 260)])
def test_triton_compiles_the_gpu_schedules(architecture, first, tmp_path):
    for seed in range(first, first + 10):
        torch._dynamo.reset()
        program = Program(seed, "cpu")
        torch.compile(
            program.function(),
            backend=with_gpu_schedules,
            dynamic=program.dynamic,
            options={"dump": tmp_path},
        )(*program.inputs())
    kernels = [path.read_text() for path in tmp_path.glob("*/*-kernel-*")]
    cubins = compile_all([Request(text, architecture=architecture) for text in kernels])
    assert len(cubins) >= 10
    assert all(compiled.cubin.startswith(b"\x7fELF") for compiled in cubins)
