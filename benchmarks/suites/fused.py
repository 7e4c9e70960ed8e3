"""Chains of ops that should each become one kernel, at 4096x1024."""

import torch
import torch.nn.functional as F

from benchmarks.harness import Contest, Settings, compiled, timed

ROWS, COLUMNS = 4096, 1024


def random(settings: Settings, *sizes: int) -> torch.Tensor:
    return torch.randn(sizes, device=settings.device, dtype=settings.dtype)


def softmax(settings: Settings) -> Contest:
    return compiled(lambda x: x.softmax(-1), [random(settings, ROWS, COLUMNS)], settings)


def layer_norm(settings: Settings) -> Contest:
    args = [random(settings, ROWS, COLUMNS), random(settings, COLUMNS), random(settings, COLUMNS)]
    return compiled(lambda x, w, b: F.layer_norm(x, (COLUMNS,), w, b), args, settings)


def bias_gelu(settings: Settings) -> Contest:
    args = [random(settings, ROWS, COLUMNS), random(settings, COLUMNS)]
    return compiled(lambda x, b: F.gelu(x + b), args, settings)


BENCHMARKS = [timed(make.__name__, make) for make in (softmax, layer_norm, bias_gelu)]
