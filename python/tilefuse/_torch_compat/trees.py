"""The containers that PyTorch looks into."""

import dataclasses
from typing import Any

import torch
from torch.utils import _pytree


def leaves(value: Any) -> list[Any]:
    return _pytree.tree_leaves(value)


def children(value: Any) -> list[tuple[Any, Any]] | None:
    """Each with its key, position or field's name. None for what is no container."""
    if isinstance(value, torch.Tensor) or _pytree.tree_is_leaf(value):
        return None
    if fields := isinstance(value, tuple) and getattr(value, "__match_args__", None):
        return list(zip(fields, value, strict=True))
    entries, _ = _pytree.tree_flatten_with_path(value, is_leaf=lambda child: child is not value)
    return [(_spelled(key), child) for (key,), child in entries]


def is_record_class(kind: Any) -> bool:
    """Whether PyTorch looks into it, and it is made from its fields by name."""
    return kind in _pytree.SUPPORTED_NODES and dataclasses.is_dataclass(kind)


def _spelled(key: Any) -> Any:
    return next((getattr(key, name) for name in ("idx", "key", "name") if hasattr(key, name)), key)
