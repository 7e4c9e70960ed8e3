"""PyTorch's cache of what ops make of fake tensors, which lasts as long as the process."""

from collections.abc import Sequence

from torch._subclasses import FakeTensorMode


def forget(ops: Sequence[object]) -> None:
    """Drops these ops' entries. PyTorch 2.11 keeps one even for a call that it cannot cache."""
    for key in list(FakeTensorMode.cache):
        if key.key[0] in ops:
            FakeTensorMode.cache.pop(key, None)
