"""What the scripts in a dump call."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tilefuse import _core
from tilefuse._inspect.text import duration, size

_RUNS = 25


def _made_up(dtype: torch.dtype, length: int, device: torch.device, text: str) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.rand(length, device=device).add_(0.5).to(dtype)
    # Integers may be indices, for which only 0 is sure to be in range, or divisors.
    return torch.full((length,), int("division by zero" in text), dtype=dtype, device=device)


def run(
    *,
    name: str,
    text: str,
    device: str,
    options: Mapping[str, Any],
    params: Sequence[tuple[int, int, bool, bool]],
    grid: Sequence[int],
    work: int,
    buffers: Sequence[tuple[str, int]],
    arguments: Sequence[tuple[int | None, int]],
) -> list[torch.Tensor]:
    """Compiles a kernel, prints the median of its times, and gives its buffers after one launch."""
    place = torch.device(device)
    executable: Any = _core.compile_alone(
        name,
        text,
        -1 if place.type == "cpu" else place.index,
        dict(options),
        params,
        grid,
        work,
        [(_core.DType[dtype], length) for dtype, length in buffers],
        arguments,
    )
    data = [_made_up(getattr(torch, dtype), length, place, text) for dtype, length in buffers]
    tensors = [tensor.clone() for tensor in data]
    times = []
    for _ in range(_RUNS):
        for tensor, contents in zip(tensors, data, strict=True):
            tensor.copy_(contents)
        times += executable.time_steps(tensors.copy())
    held = size(sum(tensor.nbytes for tensor in tensors))
    print(f"{name}: {duration(statistics.median(times))} on {device}, with {held} of buffers")
    return tensors
