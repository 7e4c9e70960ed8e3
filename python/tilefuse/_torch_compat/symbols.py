"""PyTorch's symbolic numbers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

from tilefuse._errors import UnsupportedError

SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)


def guarded(value: Any, name: str) -> Any:
    """What a symbolic number is now. The graph is compiled again if that changes."""
    if not isinstance(value, SYMBOLIC):
        return value
    try:
        return symbolic_shapes.guard_scalar(value)
    except symbolic_shapes.GuardOnDataDependentSymNode as error:
        message = f"{name} must be known while compiling, but depends on a tensor's contents"
        raise UnsupportedError(message) from error


def settled(value: Any) -> Any:
    """A plain number in place of a symbolic one that guards have left only one value."""
    if isinstance(value, SYMBOLIC) and not value.node.expr.free_symbols:
        return symbolic_shapes.guard_scalar(value)
    return value


def likely(value: Any) -> Any:
    """What a symbolic number is now, with no guard. None if it depends on a tensor's contents."""
    return value.node.hint if isinstance(value, SYMBOLIC) else value


def known_equal(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether two lists of numbers are equal for all sizes. It adds no guard."""
    known = symbolic_shapes.statically_known_true
    return len(a) == len(b) and all(known(x == y) for x, y in zip(a, b, strict=True))


def known_positive(value: Any) -> bool:
    """Whether a number is above 0 for all sizes. It adds no guard."""
    return symbolic_shapes.statically_known_true(value > 0)


def equal_under_guard(a: Any, b: Any) -> bool:
    """Whether two values are equal now. If they are, a guard keeps it so."""
    if not isinstance(a, SYMBOLIC) and not isinstance(b, SYMBOLIC):
        return bool(a == b)
    if None in (likely(a), likely(b)):
        return a is not None and b is not None and known_equal([a], [b])
    return bool(likely(a) == likely(b) and a == b)
