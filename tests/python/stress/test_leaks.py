"""Calls, sizes and compiles leave nothing behind."""

import ctypes
import gc
import multiprocessing
import os
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from torch._subclasses import FakeTensorMode
from workloads import assert_succeeds, check, compiled, plain, sample, with_fallback, with_kernel

import tilefuse
from tilefuse._kernels import ops

KILOBYTE = 1024


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("arenas", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("fast_bins", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("free", ctypes.c_size_t * 2),
    )


def usage():
    """Bytes in use are exact, where the resident size hides a small leak in its slack."""
    torch._dynamo.utils.clear_compilation_metrics()  # It keeps 50 KB of each of the last compiles.
    sys._clear_type_cache()
    while gc.collect():
        pass
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    heap = mallinfo()
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    code = [m[0].split("-") for m in mappings if "x" in m[1] and len(m) == 5]
    return Counter(
        heap=heap.used + heap.mapped,
        objects=sys.getallocatedblocks(),
        mappings=len(mappings),
        code=sum(int(end, 16) - int(begin, 16) for begin, end in code),
        files=len(os.listdir("/proc/self/fd")),
        gpu=torch.cuda.memory_allocated() if torch.cuda.is_initialized() else 0,
    )


def usage_after(step, turns):
    for turn in turns[:-1]:
        step(turn)
    gc.collect()  # The GPU code that this frees is unloaded only when a step loads more.
    step(turns[-1])
    return usage()


def growth(step, warm_up, turns):
    """What `turns` more steps add to each figure that rises."""
    FakeTensorMode.cache_clear()  # Or only the first to meet a constant would pay for its entries.
    before = usage_after(step, range(warm_up))
    added = usage_after(step, range(warm_up, warm_up + turns)) - before
    print(f"after {turns} turns: {dict(added)}")
    return added


def assert_flat(added, heap=16 * KILOBYTE, objects=200, gpu=0):
    assert not added - Counter(heap=heap, objects=objects, mappings=4, gpu=gpu)


def all_kinds_of_step(x):
    return plain(with_fallback(with_kernel(x)))


def test_calls(device, count):
    fast, x = compiled(all_kinds_of_step), sample(5, device)
    assert_flat(growth(lambda _: fast(x), 300, count(3000, 100_000)))


def test_training_steps(device, count):
    fast, x = compiled(plain), sample(5, device).requires_grad_()
    assert_flat(
        growth(lambda _: fast(x).sum().backward(), count(300, 20_000), count(1500, 100_000))
    )


def test_sizes(device, count):
    fast, sizes = compiled(all_kinds_of_step, dynamic=True), count(200, 1000)
    # cuBLAS loads tens of megabytes of its kernels when a size first needs them.
    for rows in range(1, sizes + 105):
        plain(sample(rows, device))
    # The largest come first, so that no arena has to grow. Every variant is among the first 100.
    with torch._dynamo.config.patch(error_on_recompile=True):
        added = growth(lambda turn: fast(sample(sizes + 104 - turn, device)), 100, sizes)
    # A size leaves one answer for each fusion whose proof depends on it, and a plan for cuBLASLt.
    assert_flat(added, heap=(16 + sizes * (0.25 if device == "cpu" else 4)) * KILOBYTE)


def compile_and_drop(function, backend, device, turn):
    x = sample(5, device).requires_grad_(function is plain and turn % 2 == 0)
    check(compiled(function, backend), function, x, turn + 2)
    torch._dynamo.reset()


def compile_and_drop_all(function, device, turns):
    for turn in range(turns):
        compile_and_drop(function, "tilefuse", device, turn)


@pytest.mark.parametrize("function", [plain, with_kernel])
def test_compiling_and_dropping(function, device, count):
    # Both are even, so that each ends on a turn without a backward pass, whose code stays loaded.
    warm_up, cycles = 2, count(4, 250)

    # Triton keeps something of each kernel that it compiles, so another process fills the cache.
    if device != "cpu":
        filler = multiprocessing.get_context("spawn").Process(
            target=compile_and_drop_all, args=(function, device, warm_up + cycles)
        )
        filler.start()
        assert_succeeds(filler)
    # PyTorch keeps up to 350 objects of each trace, and a few more of them for each further guard.
    ours, theirs = (
        growth(partial(compile_and_drop, function, backend, device), warm_up, cycles)
        for backend in ("tilefuse", "aot_eager")
    )
    assert_flat(ours - theirs, objects=200 + theirs["objects"] // 100)


def test_a_launch_leaves_nothing_in_the_cache_of_fake_tensors():
    FakeTensorMode.cache_clear()
    check(compiled(with_kernel), with_kernel, sample(5))
    namespaces = {entry.key[0].namespace for entry in FakeTensorMode.cache}
    assert "aten" in namespaces and "tilefuse" not in namespaces


def test_exporting_keeps_no_launch(tmp_path):
    kept = len(ops._records)
    tilefuse.export(with_kernel, (sample(5),), tmp_path / "package")
    gc.collect()
    assert len(ops._records) <= kept


@triton.jit
def triple_kernel(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)) * 3)


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 3

    @staticmethod
    def backward(ctx, grad):
        result = grad * 1
        triple_kernel[(1,)](result, BLOCK=4)
        return result


def tripled(x):
    return Triple.apply(x).sum()


@pytest.mark.parametrize("megabytes", ["0", "64"])
def test_a_backward_pass_outlives_its_dropped_function(megabytes, device, monkeypatch):
    monkeypatch.setenv("TILEFUSE_CACHE_MB", megabytes)
    for _ in range(2):
        x = torch.ones(4, device=device, requires_grad=True)
        loss = compiled(tripled)(x)
        torch._dynamo.reset()
        gc.collect()
        loss.backward()
        assert x.grad.tolist() == [3] * 4
