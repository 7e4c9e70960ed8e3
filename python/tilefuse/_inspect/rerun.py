"""Runs a graph again without the user's program noticing."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from tilefuse._torch_compat import settings


@contextlib.contextmanager
def unseen_rerun(inputs: Iterable[Any]) -> Iterator[None]:
    """Turns autograd and autocast off, and puts the random generators back afterwards."""
    gpus = {x.device.index for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda}
    with torch.random.fork_rng(sorted(gpus)), torch.no_grad(), settings.no_autocast():
        yield
