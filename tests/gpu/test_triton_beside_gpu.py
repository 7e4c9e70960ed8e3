"""The CPU back end on a machine that has a GPU."""

import threading

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import driver

import tilefuse


def make_double():
    @triton.autotune([triton.Config({"BLOCK": 128}, num_warps=n) for n in (1, 2)], key=["n"])
    @triton.jit
    def double(x, out, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, 2 * tl.load(x + i, i < n), i < n)

    return double


def check(kernel, device):
    x = torch.randn(1000, device=device)
    out = torch.empty_like(x)
    compiled = kernel[(8,)](x, out, 1000)
    assert torch.equal(out, 2 * x)
    assert compiled.metadata.target.backend == device


def timed_configs(kernel):
    return sum(times[0] < float("inf") for times in kernel.configs_timings.values())


def test_installing_changes_nothing():
    assert not triton.backends.backends["cpu"].driver.is_active()
    assert driver.active.get_current_target().backend == "cuda"
    check(make_double(), "cuda")


def test_each_device_is_compiled_and_tuned_for_itself():
    kernel = make_double()
    with tilefuse.cpu():
        check(kernel, "cpu")
        assert timed_configs(kernel) == 1
    check(kernel, "cuda")
    assert timed_configs(kernel) == 2
    with tilefuse.cpu():
        check(kernel, "cpu")
        with pytest.raises(ValueError, match="argument x is on cuda:0"):
            check(kernel, "cuda")


def test_another_thread_stays_on_the_gpu():
    finished = []
    with tilefuse.cpu():
        thread = threading.Thread(target=lambda: finished.append(check(make_double(), "cuda")))
        thread.start()
        check(make_double(), "cpu")
        thread.join()
    assert finished


@triton.jit
def draw(words, uniform, normal, seed):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(words + i, tl.randint(seed, i))
    tl.store(uniform + i, tl.rand(seed, i))
    tl.store(normal + i, tl.randn(seed, i))


@triton.jit
def convert(x, out):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i, tl.load(x + i).to(out.dtype.element_ty))


def on_both(kernel, tensors, *scalars):
    """The tensors after a launch on the CPU, and after one on the GPU."""
    on_gpu = [x.cuda() for x in tensors]
    grid = (len(tensors[0]) // 256,)
    kernel[grid](*on_gpu, *scalars)
    with tilefuse.cpu():
        kernel[grid](*tensors, *scalars)
    return tensors, [x.cpu() for x in on_gpu]


@pytest.mark.parametrize("seed", [0, 42, 2**40 + 7])
def test_random_numbers_equal_the_gpus(seed):
    outs = [torch.empty(4096, dtype=torch.int32), torch.empty(4096), torch.empty(4096)]
    cpu, gpu = on_both(draw, outs, seed)
    assert torch.equal(cpu[0], gpu[0]) and torch.equal(cpu[1], gpu[1])
    torch.testing.assert_close(cpu[2], gpu[2])  # It goes through log and cos.


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.float16], ids=str)
def test_narrowing_equals_the_gpus(dtype):
    x = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(torch.bfloat16).float()
    cpu, gpu = on_both(convert, [x, torch.empty(2**16, dtype=dtype)])
    torch.testing.assert_close(cpu[1].float(), gpu[1].float(), rtol=0, atol=0, equal_nan=True)
