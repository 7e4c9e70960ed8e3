"""Which tensors share memory."""

import torch


def identity_of(tensor: torch.Tensor) -> int:
    """The same for all tensors on one storage, even fake ones, which have no address."""
    return int(tensor.untyped_storage()._cdata)


def are_shared(a: torch.Tensor, b: torch.Tensor) -> bool:
    return identity_of(a) == identity_of(b)


def is_view(tensor: torch.Tensor) -> bool:
    """As autograd sees it."""
    return tensor._base is not None
