"""What a call on the CPU does not do, found by counting."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from workloads import compiled, plain, sample, with_kernel


def everything(x):
    return plain(x), with_kernel(x)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def threads_woken_by(function, x):
    """OpenMP gives each thread a team of its own, when that thread first shares out work."""

    def count():
        torch.get_num_threads()
        before = set(os.listdir("/proc/self/task"))
        function(x)
        return len(set(os.listdir("/proc/self/task")) - before)

    function(x)
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(count).result()


def tensors_allocated_by(function, x):
    """The bytes of each."""
    with torch.profiler.profile(profile_memory=True) as profile:
        function(x)
    events = profile.profiler.kineto_results.events()
    return sorted(e.nbytes() for e in events if e.name() == "[memory]" and e.nbytes() > 0)


def test_small_ops_wake_no_threads(two_threads):
    fast = compiled(everything, dynamic=True)
    assert [threads_woken_by(fast, sample(rows)) for rows in (16, 2000)] == [0, 1]


def test_a_steady_call_allocates_only_its_outputs():
    fast, x = compiled(everything), sample(100)
    outputs = sorted(output.nbytes for output in fast(x))
    assert tensors_allocated_by(fast, x) == outputs
