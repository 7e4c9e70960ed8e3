"""Measures the most that this machine moves and multiplies in a second."""

import functools
import time
from collections.abc import Callable

import torch

from tilefuse import _options

# Several times any cache.
_STREAMED_BYTES = {"cpu": 128 << 20, "cuda": 512 << 20}
_LONG_ENOUGH = 0.005
_TRIALS = 5


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    def once() -> float:
        if device.type == "cpu":
            start = time.perf_counter()
            work()
            return time.perf_counter() - start
        with torch.cuda.device(device):
            begin, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
            work()  # It keeps the GPU busy while the timed one is queued.
            begin.record()
            work()
            end.record()
            end.synchronize()
        return begin.elapsed_time(end) / 1000

    return min(once() for _ in range(_TRIALS))


def bandwidth(device: str) -> float:
    """Bytes a second to and from main memory."""
    return _bandwidth(torch.device(device), torch.get_num_threads())


def arithmetic(device: str, dtype: str) -> float:
    """Operations a second in a large matmul, under PyTorch's present settings."""
    settings = torch.get_num_threads(), torch.backends.cuda.matmul.fp32_precision
    return _arithmetic(torch.device(device), getattr(torch, dtype), settings)


@functools.cache
def _bandwidth(device: torch.device, _threads: int) -> float:
    count = _STREAMED_BYTES[device.type]
    source, target = torch.ones(2, count // 4, dtype=torch.float32, device=device)
    return max(
        2 * count / _best_seconds(lambda: target.copy_(source), device),
        count / _best_seconds(source.sum, device),
    )


def _multiply(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


@functools.cache
def _arithmetic(device: torch.device, dtype: torch.dtype, _settings: object) -> float:
    generator = torch.Generator(device).manual_seed(0)
    for side in (128, 256, 512, 1024, 2048, 4096, 8192):
        a, b = torch.randn(2, side, side, dtype=dtype, device=device, generator=generator)
        seconds = _best_seconds(functools.partial(_multiply, a, b), device)
        if seconds > _LONG_ENOUGH:
            break
    if device.type == "cpu":
        # On some processors our own matmul is the faster one.
        options = vars(_options.Options())
        own = torch.compile(_multiply, backend="tilefuse", options=options, dynamic=False)
        seconds = min(seconds, _best_seconds(functools.partial(own, a, b), device))
    return 2 * side**3 / seconds
