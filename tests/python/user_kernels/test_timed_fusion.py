"""Fusions that are timed against their parts.

Which way is faster is the machine's business. So these tests put times into the cache, and see that
the right way runs and that every way gives eager's answer.
"""

import re

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from launching import add, affine, assert_as_eager, compiled
from test_kernel_fusion import matmul

import tilefuse
from tilefuse import _cache, _core

TIMED = {"benchmark_fusion": True}


@pytest.fixture
def plant(device, monkeypatch):
    """Has each choice that is compiled from now on find these microseconds for its ways."""
    compile_graph, times = _core.compile, {}

    def compile_and_plant(*args, **kwargs):
        executable = compile_graph(*args, **kwargs)
        machine = torch.get_num_threads()
        if device == "cuda":
            machine = torch.cuda.get_device_properties().L2_cache_size
        for identity in re.findall(r"^choice-\d+", str(executable), re.MULTILINE):
            for way, microseconds in times.items():
                for magnitude in range(24):
                    key = f"tuning {identity} [{machine}, {magnitude}, {way}]"
                    _cache.store().put(key, b"%d" % (100 * microseconds))
        return executable

    monkeypatch.setattr(_core, "compile", compile_and_plant)
    return lambda *ways, spread=0: times.update({**dict(enumerate(ways)), -1: spread})


def decisions(report):
    return [note for step in report.steps for note in step.notes if "as timed" in note]


def gated_norm(x, y):
    total = x + y.t()
    x.mul_(total.abs().clamp(max=1))  # It is exact, since every byte of `x` is compared.
    return total, F.layer_norm(total.exp() * 2, x.shape[-1:]).tanh()


def lookup(x, y):
    return (x[(y[0].abs() * 3).long()].sin() + 1).sum(-1)


def around_kernels(x, y):
    affine(x, x, x.numel(), 2, 1)
    x.add_(y)
    return add(x.sin(), y * 2).relu() + 1


def projection(x, y):
    return F.gelu(x @ y + y[0]) * 2


@pytest.mark.parametrize("times", [(), (1, 5, 5), (9, 1, 5), (9, 5, 1)], ids=str)
@pytest.mark.parametrize("function", [gated_norm, lookup, around_kernels, projection])
def test_every_way_is_right_and_trials_leave_no_trace(device, plant, function, times):
    if times:
        plant(*times)
    through = compiled(function, dynamic=True, options=TIMED)
    for size in (24, 25, 70):
        args = [torch.randn(size, size, device=device).mul(4).round() / 4 for _ in range(2)]
        assert_as_eager(function, *args, through=through)


@pytest.mark.parametrize(
    ("times", "spread", "steps"),
    [((100, 200), 0, 1), ((104, 100), 0, 1), ((130, 100), 40, 1), ((130, 100), 10, 2)],
)
def test_a_fusion_stays_unless_it_is_slower_beyond_noise(device, plant, times, spread, steps):
    plant(*times, spread=spread)
    report = tilefuse.explain(lambda x: x.sin() * 2, torch.randn(99, device=device), options=TIMED)
    way = "fused" if steps == 1 else "unfused"
    assert len(report.steps) == steps
    assert decisions(report) == [
        f"runs {way}, as timed: fused {times[0]}.0 us, unfused {times[1]}.0 us"
    ]


def test_times_are_taken_once_and_remembered(device):
    x = torch.randn(64, 64, device=device)
    first = decisions(tilefuse.explain(gated_norm, x.clone(), x, options=TIMED))
    torch.compiler.reset()
    assert first and decisions(tilefuse.explain(gated_norm, x.clone(), x, options=TIMED)) == first


def test_nothing_is_timed_by_default(device):
    x = torch.randn(64, 64, device=device)
    assert decisions(tilefuse.explain(around_kernels, x.clone(), x)) == []


def test_nothing_is_timed_where_results_must_repeat(device):
    x = torch.randn(64, 64, device=device)
    torch.use_deterministic_algorithms(True)
    try:
        assert decisions(tilefuse.explain(gated_norm, x.clone(), x, options=TIMED)) == []
    finally:
        torch.use_deterministic_algorithms(False)


@triton.jit
def printing_kernel(x, out):
    at = tl.arange(0, 2)
    tl.device_print("seen", tl.sum(tl.load(x + at)))
    tl.store(out + at, tl.load(x + at))


def test_a_kernel_that_prints_runs_once(device):
    def chain(x):
        out = torch.empty_like(x)
        printing_kernel[(1,)](affine(x, torch.empty_like(x), 2, 3), out, num_warps=1)
        return out + 1

    assert decisions(tilefuse.explain(chain, torch.ones(2, device=device), options=TIMED)) == []


@pytest.mark.parametrize(("times", "steps"), [((1, 2), 1), ((2, 1), 2)])
def test_work_that_a_dot_would_repeat_is_timed_by_default(device, plant, times, steps):
    def layer(a, b):
        return matmul(a.round(), b).relu()

    plant(*times)
    a, b = torch.randn(96, 96, device=device), torch.randn(96, 96, device=device).round()
    assert_as_eager(layer, a, b)
    report = tilefuse.explain(layer, a, b)
    assert len(report.steps) == steps and len(decisions(report)) == 1
    assert "aten.relu.default" in report.steps[-1].ops
    if steps == 2:
        assert "would compute each element about 6 times" in report.steps[-1].unfused[0]


def test_an_error_in_a_trial_leaves_the_arguments_as_they_were():
    def update(x, at):
        x.copy_(x * 2 + at[at].float())

    x = torch.ones(3)
    with pytest.raises(IndexError):
        compiled(update, options=TIMED)(x, torch.tensor([0, 1, 7]))
    assert x.eq(1).all()


@triton.jit
def deep_matmul_kernel(a, b, c, depth, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for done in range(0, depth, BLOCK):
        left = tl.load(a + at[:, None] * depth + done + at[None, :])
        total = tl.dot(left, tl.load(b + (done + at[:, None]) * BLOCK + at[None, :]), total)
    tl.store(c + at[:, None] * BLOCK + at[None, :], total)


def test_a_fused_kernel_too_large_for_shared_memory_runs_as_its_parts(device):
    def layer(b, *terms):
        c = b.new_empty(64, 64, dtype=torch.float32)
        deep_matmul_kernel[(1,)](sum(terms).half(), b, c, 512, BLOCK=64, num_stages=5)
        return c

    terms = [torch.randn(64, 512, device=device).round() for _ in range(8)]
    args = torch.randn(512, 64, device=device).round().half(), *terms
    assert_as_eager(layer, *args)
    steps = tilefuse.explain(layer, *args).steps
    assert len(steps) == 1 if device == "cpu" else "shared memory" in steps[0].notes[0]
