"""Kernels written for GPUs, run on the CPU beside PyTorch's own op. No size fits a block."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import tilefuse
from benchmarks import gpu_style_kernels as kernels
from benchmarks.harness import EAGER, OURS, Benchmark, Contest, Result, Settings, timed

Function = Callable[..., torch.Tensor]


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


CASES: dict[str, tuple[Function, Function, list[tuple[int, ...]]]] = {
    "add": (kernels.add, torch.add, [(2_000_003,)] * 2),
    "softmax": (kernels.softmax, partial(torch.softmax, dim=-1), [(2000, 1100)]),
    "layer_norm": (kernels.layer_norm, layer_norm, [(2000, 1100), (1100,), (1100,)]),
    "matmul": (kernels.matmul, torch.matmul, [(1000, 1000)] * 2),
    "attention": (
        kernels.causal_attention,
        partial(F.scaled_dot_product_attention, is_causal=True),
        [(1, 8, 1000, 64)] * 3,
    ),
}


def contest(name: str, settings: Settings) -> Contest:
    ours, theirs, sizes = CASES[name]
    args = [torch.randn(size) for size in sizes]
    return Contest(
        {OURS: partial(ours, *args), EAGER: partial(theirs, *args)},
        reference=partial(theirs, *(x.double() for x in args)),
    )


def run(name: str, settings: Settings) -> Result:
    with tilefuse.cpu():
        return timed(name, partial(contest, name)).run(settings)


BENCHMARKS = [Benchmark(name, partial(run, name), devices=("cpu",)) for name in CASES]
