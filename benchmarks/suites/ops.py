"""Ops that are hard to vectorize, on the CPU: resampling, padding, and functions of doubles."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.harness import Contest, Settings, compiled, timed


def _warp(channels: int, side: int, settings: Settings) -> Contest:
    image = torch.randn(2, channels, side, side)
    turn = torch.tensor([[0.9, 0.1, 0.0], [-0.1, 0.9, 0.0]]).expand(2, 2, 3)
    grid = F.affine_grid(turn, list(image.shape), align_corners=False)
    return compiled(
        lambda x, at: F.grid_sample(x, at, align_corners=False), [image, grid], settings
    )


def _of(fn: Callable[..., torch.Tensor], sizes: tuple[int, ...], settings: Settings) -> Contest:
    return compiled(fn, [torch.rand(sizes)], settings)


def _float64(settings: Settings) -> Contest:
    return compiled(lambda x: x.exp().sin(), [torch.randn(1024, 1024).double()], settings)


_CONTESTS: dict[str, Callable[[Settings], Contest]] = {
    "warp_features": partial(_warp, 32, 96),
    "warp_image": partial(_warp, 3, 256),
    "antialias": partial(
        _of,
        lambda x: F.interpolate(x, (224, 224), mode="bilinear", antialias=True),
        (2, 3, 480, 640),
    ),
    "reflection_pad": partial(_of, lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), (4, 64, 56, 56)),
    "float64": _float64,
}

BENCHMARKS = [timed(name, make, devices=("cpu",)) for name, make in _CONTESTS.items()]
