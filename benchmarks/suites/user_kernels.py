"""A user's Triton kernel inside a compiled function."""

from functools import partial

import torch

from benchmarks.harness import Contest, Settings, compiled, timed
from examples.vector_add import add


def autotuned_add(length: int, settings: Settings) -> Contest:
    x, y = (torch.randn(length, device=settings.device) for _ in range(2))
    contest = compiled(add, [x, y], settings)
    return Contest({**contest.contenders, "torch.add": lambda: x + y}, lambda: x + y, tolerance=0)


BENCHMARKS = [
    timed("add_small", partial(autotuned_add, 4096)),
    timed("add_large", partial(autotuned_add, 4096 * 1024)),
]
