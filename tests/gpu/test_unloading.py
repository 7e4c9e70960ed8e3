"""The code of dropped functions is unloaded when new code is loaded, and nothing notices."""

import functools
import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

_scales = itertools.count(1001)


@functools.cache
def identity():
    return torch.eye(64, device="cuda")


def new_function():
    """A compiled function whose kernel no other has, and the number that it multiplies by."""
    scale = next(_scales)
    # It has several steps, so that calls that repeat are replayed as a graph.
    source = eval(
        f"lambda x: ((x * {scale}).view(64, 64) @ EYE @ EYE @ EYE).flatten()",
        {"EYE": identity()},
    )
    return torch.compile(source, backend="tilefuse"), scale


def drop_all():
    torch.compiler.reset()
    gc.collect()


def load_new_code(x):
    scale = next(_scales)
    return torch.compile(eval(f"lambda x: x * {scale}"), backend="tilefuse")(x), scale


@pytest.fixture
def x():
    drop_all()
    return torch.arange(4096.0, device="cuda")


def test_a_callers_graph_outlives_the_function_that_it_captured(x):
    fast, scale = new_function()
    fast(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fast(x)
    del fast
    for _ in range(3):
        drop_all()
        load_new_code(x)
        x += 1
        graph.replay()
        assert_close(out, x * scale)


@pytest.mark.parametrize("calls", [1, 20])
def test_a_kernel_that_is_still_queued_runs(x, calls):
    fast, scale = new_function()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(calls):
            fast(x)
        torch.cuda._sleep(8 * 10**9)  # Cycles, for longer than the next compile takes.
        out = fast(x)
    del fast
    drop_all()
    later, other = load_new_code(x)
    side.synchronize()
    assert_close((out, later), (x * scale, x * other))


@pytest.mark.parametrize("mode", ["thread_local", "relaxed"])
def test_a_capture_on_another_thread_survives(x, mode):
    load_new_code(x)
    drop_all()
    graph = torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph, capture_error_mode=mode):
        out = x + 1
        later, scale = pool.submit(load_new_code, x).result()
        out *= 2
    graph.replay()
    assert_close((out, later), ((x + 1) * 2, x * scale))
