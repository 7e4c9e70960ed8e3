"""Users' kernels with pointwise neighbours: fused, unfused, and one pass over as much data."""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl

from benchmarks.harness import EAGER, Contest, Settings, timed, variants

Tensor = torch.Tensor


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def rms_kernel(x, weight, out, columns, BLOCK: tl.constexpr):
    start, column = tl.program_id(0) * columns, tl.arange(0, BLOCK)
    values = tl.load(x + start + column, column < columns, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / columns + 1e-6)
    result = values * scale * tl.load(weight + column, column < columns)
    tl.store(out + start + column, result, column < columns)


def add(x: Tensor, y: Tensor, allocate: Callable[[Tensor], Tensor] = torch.empty_like) -> Tensor:
    out = allocate(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


def rms(x: Tensor, weight: Tensor) -> Tensor:
    out = torch.empty_like(x)
    rows, columns = x.shape
    rms_kernel[(rows,)](x, weight, out, columns, triton.next_power_of_2(columns), num_warps=8)
    return out


def chain_zeros(x: Tensor, y: Tensor, _weight: Tensor) -> Tensor:
    return add(x, y, torch.zeros_like)


def chain_pointwise(x: Tensor, y: Tensor, _weight: Tensor) -> Tensor:
    return add(x.sin(), y * 2).relu() + 1


def chain_norm(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return rms(x + y, weight) * y.sigmoid()


def contest(chain: Callable[..., Tensor], is_large: bool, settings: Settings) -> Contest:
    rows = 4 if not is_large else 16384 if settings.device.type == "cuda" else 1024
    with settings.device:
        args = [torch.randn(s, dtype=settings.dtype) for s in [(rows, 4096), (rows, 4096), (4096,)]]
    forms = variants(chain, settings)
    forms["unfused"] = torch.compile(chain, backend="tilefuse", options={"kernel_fusion": False})
    calls = {name: partial(form, *args) for name, form in forms.items()}
    expected: Tensor = calls[EAGER]()

    def one_pass() -> Tensor:
        """Reads and writes as much as a chain must. It is here for its time alone."""
        torch.add(args[0], args[1])
        return expected

    return Contest({**calls, "one pass": one_pass}, lambda: chain(*(x.float() for x in args)))


BENCHMARKS = [
    timed(chain.__name__ + suffix, partial(contest, chain, is_large))
    for is_large, suffix in ((True, ""), (False, "_small"))
    for chain in (chain_zeros, chain_pointwise, chain_norm)
]
