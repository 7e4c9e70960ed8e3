"""Sets memory of PyTorch's CUDA allocator aside for the runtime's CUDA graphs."""

import os
import weakref
from contextlib import ExitStack

import torch
from torch import _C


def is_supported() -> bool:
    """Only the caching allocator keeps what a graph has freed at the same address."""
    uncached = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"
    return torch.cuda.get_allocator_backend() == "native" and not uncached


class GraphPool:
    """Between `enter` and `leave`, `stream` is current, and allocates from this pool alone."""

    def __init__(self, device: int, stream: int) -> None:
        self._pool = (device, torch.cuda.graph_pool_handle())
        self._stream = torch.cuda.ExternalStream(stream, device=device)
        self._entered = ExitStack()
        self._held = False

    def enter(self) -> None:
        with ExitStack() as entered:
            entered.enter_context(torch.cuda.stream(self._stream))
            _C._cuda_beginAllocateCurrentStreamToPool(*self._pool)
            # Each beginning counts as an owner of the pool. The first stays one while `self` lives.
            if self._held:
                entered.callback(_C._cuda_releasePool, *self._pool)
            else:
                weakref.finalize(self, _C._cuda_releasePool, *self._pool).atexit = False
                self._held = True
            entered.callback(_C._cuda_endAllocateToPool, *self._pool)
            self._entered = entered.pop_all()

    def leave(self) -> None:
        self._entered.close()
