"""Functions that the stress tests compile, and checks that they share."""

import os
import types

import torch
import triton
import triton.language as tl
from torch.testing import assert_close

PATIENCE = 600  # Seconds after which something counts as hung.


@triton.autotune([triton.Config({"BLOCK": b}) for b in (32, 128)], [], restore_value=["total"])
@triton.jit
def accumulate_kernel(x, total, n, step, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + at, tl.load(total + at, at < n) + tl.load(x + at, at < n) * step, at < n)


def plain(x, scale=2):
    """Kernels around a workspace."""
    hidden = (x * scale).sin().softmax(0)
    return (hidden @ hidden.T).sum(0) + hidden.amax()


def with_kernel(x, scale=2):
    """Its kernel is tuned, and has variants for a `step` of 1, a multiple of 16, and any other."""
    total, n = x.cos() * scale, x.numel()
    accumulate_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, total, n, x.shape[0] - 1)
    return total.relu()


def with_fallback(x, scale=2):
    return (x * scale).sort(0).values.tanh()


def _without_kernel(x, scale=2):
    return (x.cos() * scale + x * (x.shape[0] - 1)).relu()


def compiled(function, backend="tilefuse", **settings):
    """As a function of its own to Dynamo, which keeps what it compiles on the code object."""
    copy = types.FunctionType(
        function.__code__.replace(), function.__globals__, argdefs=function.__defaults__
    )
    return torch.compile(copy, backend=backend, fullgraph=True, **settings)


def sample(rows, device="cpu"):
    """It needs no random state, which Dynamo puts back after it has traced."""
    return torch.arange(rows * 3.0, device=device).sin().view(rows, 3).clone()


def check(fast, function, x, *rest):
    """Compares with eager, and gradients too if `x` wants them."""
    got = fast(x, *rest)
    expected = (_without_kernel if function is with_kernel else function)(x, *rest)
    assert_close(got, expected)
    if x.requires_grad:
        gradients = [torch.autograd.grad(y.square().sum(), x) for y in (got, expected)]
        assert_close(*gradients, rtol=1e-4, atol=1e-4)


def run_with_cache(folder, function, *args):
    os.environ["TILEFUSE_CACHE_DIR"] = str(folder)
    # It remakes a pool of PyTorch's after the fork, which autograd's threads would race to do.
    torch.set_num_threads(1)
    function(*args)


def assert_succeeds(process):
    process.join(PATIENCE)
    assert process.exitcode == 0
