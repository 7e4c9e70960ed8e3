"""Eight threads that compile and call at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from workloads import check, compiled, plain, sample, with_fallback, with_kernel

import tilefuse

THREADS = 8


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


@pytest.fixture(autouse=True)
def static_by_default():
    """In PyTorch 2.11, calls with `dynamic=True` that overlap leave it set for the process."""
    with torch._dynamo.config.patch(assume_static_by_default=True):
        yield


def on_threads(work):
    compiled(plain)  # PyTorch's first lookup of a back end is not thread-safe.
    together = threading.Barrier(THREADS)

    def run(thread):
        together.wait()
        work(thread)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))


@pytest.mark.parametrize("function", [plain, with_kernel])
def test_they_meet_one_function_and_new_sizes_together(function, device, count):
    fast = compiled(function, dynamic=True)

    def work(thread):
        for call in range(count(40, 2000)):
            check(fast, function, sample(4 + (call + thread // 2 * 5) % 100, device))
        check(fast, function, sample(2, device))

    on_threads(work)


def test_each_compiles_its_own_while_the_others_call(device, count):
    def work(thread):
        for turn in range(count(1, 6)):
            function = (plain, with_kernel, with_fallback)[(thread + turn) % 3]
            fast, x = compiled(function), sample(5 + thread + turn, device)
            x.requires_grad_(function is not with_kernel and thread % 2 == 0)
            for _ in range(20):
                check(fast, function, x)

    on_threads(work)


@pytest.mark.parametrize("cached", [False, True])
def test_they_meet_the_first_backward_pass_together(cached, device, count):
    if cached:
        compiled(plain)(sample(6, device).requires_grad_())
    fast = compiled(plain)
    inputs = [(sample(6, device) + thread).requires_grad_() for thread in range(THREADS)]
    losses = [fast(x).sum() for x in inputs]

    def work(thread):
        x = inputs[thread]
        assert_close(*(torch.autograd.grad(loss, x) for loss in (losses[thread], plain(x).sum())))
        for _ in range(count(10, 500)):
            check(fast, plain, x)

    on_threads(work)


def test_they_pass_arguments_that_overlap_in_new_ways(device):
    def shift(target, source):
        return target.add_(source.sin()) * 2

    fast = compiled(shift)
    fast(*(part.clone() for part in sample(9, device)[:8].chunk(2)))

    def work(thread):
        ours, eager, first = sample(9, device), sample(9, device), 1 + thread % 3
        results = [f(x[:4], x[first : first + 4]) for f, x in ((fast, ours), (shift, eager))]
        assert_close((results[0], ours), (results[1], eager))

    on_threads(work)


def test_they_export_and_load(device, tmp_path):
    def work(thread):
        x, path = sample(5 + thread, device), tmp_path / f"{thread}.tfp"
        tilefuse.export(plain, (x,), path)
        check(tilefuse.load(path), plain, x)

    on_threads(work)


def test_a_later_graph_break_is_still_compiled_past():
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    fast, x = compiled(with_fallback), sample(2000)
    fast(x)
    on_threads(lambda _: [fast(x) for _ in range(50)])
    assert len(tilefuse.explain(broken, x).steps) == 2
