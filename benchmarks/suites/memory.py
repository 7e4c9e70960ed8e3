"""Reductions and copies of 256 MB on a CPU, beside one plain pass over the same memory.

The speed-up in the row of that pass is the fraction of the memory's speed which Tilefuse reaches.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from benchmarks.harness import Contest, Settings, compiled, timed

Function = Callable[[torch.Tensor], torch.Tensor]

SIDE = 8192


def reduction(fn: Function, settings: Settings) -> Contest:
    x = torch.randn(SIDE, SIDE)
    return replace(compiled(fn, [x], settings), bounds={"one read": x.sum})


def transpose(settings: Settings) -> Contest:
    x, out = torch.randn(SIDE, SIDE), torch.zeros(SIDE, SIDE)
    contest = compiled(lambda x, out: out.copy_(x.t())[-1].clone(), [x, out], settings)
    return replace(contest, bounds={"one copy": partial(out.copy_, x)})


CASES: dict[str, Callable[[Settings], Contest]] = {
    "sum_inner": partial(reduction, lambda x: x.sum(1)),
    "sum_outer": partial(reduction, lambda x: x.sum(0)),
    "sum_all": partial(reduction, lambda x: x.sum()),
    "transpose": transpose,
}

BENCHMARKS = [timed(name, make, devices=("cpu",)) for name, make in CASES.items()]
