"""A failed allocation raises, and the next call works."""

import contextlib
import ctypes
import re
import resource
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from workloads import assert_succeeds, check, compiled

M_MMAP_THRESHOLD = -3


def outer(x):
    return x[:, None] * x


def through_the_workspace(x):
    return outer(x).cumsum(0).cumsum(1)[-1, -1]


def through_a_fallback(x):
    return x.expand(len(x), -1).sort().values[-1]


@pytest.mark.parametrize("function", [outer, through_the_workspace, through_a_fallback])
def test_more_than_any_machine_has(function, device):
    fast, one = compiled(function, dynamic=True), torch.ones(1, device=device)
    check(fast, function, one.expand(5))
    # A fallback's error is eager's.
    expected = RuntimeError if function is through_a_fallback else torch.OutOfMemoryError
    with pytest.raises(expected, match=r"out of memory|can't allocate memory"):
        fast(one.expand(1 << 23))
    check(fast, function, one.expand(6))


@contextlib.contextmanager
def room_for(megabytes):
    """Makes malloc itself fail."""
    used = int(re.search(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + (megabytes << 20), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


@triton.jit
def scans_kernel(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    wide = tl.load(x + at % 2)
    first = tl.cumsum(wide)
    second = tl.cumsum(wide, reverse=True)
    tl.store(out + tl.program_id(0), tl.sum(tl.cumsum(first + second) * (first + second)))


def scans(x):
    out = x.new_empty(2)
    scans_kernel[(2,)](x, out, BLOCK=1 << 20)
    return out


def run_out_of_each_kind_of_memory():
    # Large blocks go back to the system, so that none is left over for the next call.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)
    torch.set_num_threads(2)
    ones = torch.ones(4000, dtype=torch.float64)
    for function in (outer, through_the_workspace):
        fast = compiled(function, dynamic=True)
        fast(ones[:300].clone())
        with room_for(4), pytest.raises(torch.OutOfMemoryError, match="out of memory for"):
            fast(ones)
        check(fast, function, ones)

    n = 1 << 20
    expected = torch.full((2,), (n + 1) ** 3 * n / 2, dtype=torch.float64)
    for run in (compiled(scans), scans):
        assert_close(run(ones), expected)
        with room_for(4), pytest.raises(torch.OutOfMemoryError, match="kernel's scratch"):
            run(ones)
        assert_close(run(ones), expected)


def test_outputs_the_workspace_and_the_scratch_of_threads(start):
    assert_succeeds(start(run_out_of_each_kind_of_memory))
