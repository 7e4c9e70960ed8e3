"""PyTorch's symbolic numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx.experimental import symbolic_shapes

from tilefuse._errors import UnsupportedError

Symbolic = torch.SymInt | torch.SymBool | torch.SymFloat


def guarded(value: Any, name: str) -> Any:
    """What a symbolic number is now. The graph is compiled again if that changes."""
    if not isinstance(value, Symbolic):
        return value
    try:
        return symbolic_shapes.guard_scalar(value)
    except symbolic_shapes.GuardOnDataDependentSymNode as error:
        message = f"{name} must be known while compiling, but depends on a tensor's contents"
        raise UnsupportedError(message) from error


def settled(value: Any) -> Any:
    """A plain number in place of a symbolic one that guards have left only one value."""
    if isinstance(value, Symbolic) and not value.node.expr.free_symbols:
        return symbolic_shapes.guard_scalar(value)
    return value


def likely(value: Any) -> Any:
    """What a symbolic number is now, with no guard. None if it depends on a tensor's contents."""
    return value.node.hint if isinstance(value, Symbolic) else value


def known_equal(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether two lists of numbers are equal for all sizes. It adds no guard."""
    known = symbolic_shapes.statically_known_true
    return len(a) == len(b) and all(known(x == y) for x, y in zip(a, b, strict=True))


def known_positive(value: Any) -> bool:
    """Whether a number is above 0 for all sizes. It adds no guard."""
    return symbolic_shapes.statically_known_true(value > 0)


def equal_under_guard(a: Any, b: Any) -> bool:
    """Whether two values are equal now. If they are, a guard keeps it so."""
    if not isinstance(a, Symbolic) and not isinstance(b, Symbolic):
        return bool(a == b)
    if None in (likely(a), likely(b)):
        return a is not None and b is not None and known_equal([a], [b])
    return bool(likely(a) == likely(b) and a == b)


def is_ragged(value: Any) -> bool:
    """Whether it stands for the lengths of a nested tensor's items, and so is no number."""
    return isinstance(value, torch.SymInt) and bool(value.node.is_nested_int())


def expression_of(value: Symbolic) -> sympy.Basic:
    return value.node.expr


def _shapes_of(value: Symbolic) -> Any:
    return value.node.shape_env


def depends_on_data(value: Symbolic) -> bool:
    """Whether it is a symbol that gets its value while the graph runs."""
    symbol = expression_of(value)
    return bool(symbol.is_Symbol and is_read_from_data(symbol, value))


def involves_data(value: Any) -> bool:
    """Whether any symbol in a number gets its value while the graph runs."""
    return isinstance(value, Symbolic) and any(
        is_read_from_data(symbol, value) for symbol in expression_of(value).free_symbols
    )


def is_read_from_data(symbol: sympy.Basic, used_in: Symbolic) -> bool:
    return bool(_shapes_of(used_in).is_unbacked_symint(symbol))


def bit_of(value: Symbolic) -> sympy.Symbol | None:
    """A truth value that is read from data is written `u == 1`. This gives that `u`."""
    test = expression_of(value)
    if not isinstance(test, sympy.Eq) or not test.lhs.is_Symbol or test.rhs != 1:
        return None
    shapes = _shapes_of(value)
    bounds = shapes.var_to_range[test.lhs]
    is_bit = shapes.is_unbacked_symint(test.lhs) and (bounds.lower, bounds.upper) == (0, 1)
    return test.lhs if is_bit else None


@dataclass(frozen=True)
class SymbolFacts:
    least: int | None = None
    most: int | None = None
    hint: int | None = None


def facts_of(symbol: sympy.Symbol, used_in: Symbolic) -> SymbolFacts:
    """What guards promise of a symbol. They promise nothing of one that depends on data."""
    shapes = _shapes_of(used_in)
    hints = shapes.backed_var_to_val
    if not symbol.is_integer or shapes.is_unbacked_symint(symbol) or symbol not in hints:
        return SymbolFacts()
    bounds = shapes.var_to_range[symbol]
    least, most = (
        int(end) if isinstance(end, sympy.Integer) and abs(end) < 2**62 else None
        for end in (bounds.lower, bounds.upper)
    )
    return SymbolFacts(least, most, int(hints[symbol]) if abs(hints[symbol]) < 2**62 else None)
