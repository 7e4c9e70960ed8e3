"""Translates PyTorch's symbolic numbers into the core's expressions."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch

from tilefuse._core import INDEX_OUT_OF_RANGE, Expr, select_from, slice_from
from tilefuse._torch_compat import symbols

# Schedules for a size that depends on data are chosen as if it were this.
_UNKNOWN_HINT = 256

# PyTorch's functions by class name, and the core's for each, folded over the arguments.
_ON_INTEGERS = {
    "Add": "add",
    "Mul": "mul",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Mod": "mod",
    "PythonMod": "mod",
    "Min": "min",
    "Max": "max",
    "Pow": "pow",
    "PowByNatural": "pow",
    "BitwiseFn_bitwise_and": "bitand",
    "BitwiseFn_bitwise_or": "bitor",
    "BitwiseFn_bitwise_xor": "bitxor",
    "And": "mul",
    "Or": "max",
}
_ON_REALS = {
    "Add": "real_add",
    "Mul": "real_mul",
    "FloatTrueDiv": "real_div",
    "IntTrueDiv": "real_div",
    "Pow": "real_pow",
    "FloatPow": "real_pow",
    "Min": "real_min",
    "Max": "real_max",
    "Mod": "real_mod",
    "PythonMod": "real_mod",
}
_OF_ONE_REAL = {
    "FloorToInt": "real_floor",
    "floor": "real_floor",
    "CeilToInt": "real_ceil",
    "ceiling": "real_ceil",
    "TruncToInt": "real_trunc",
    "RoundToInt": "real_round",
    "OpaqueUnaryFn_sqrt": "real_sqrt",
    "OpaqueUnaryFn_log2": "real_log2",
}
_DIVISIONS = ("FloorDiv", "Mod", "PythonMod", "IntTrueDiv", "FloatTrueDiv")
# The functions of integers that can overflow, and those of doubles that estimate them.
_GROWING = {"Add": "real_add", "Mul": "real_mul", "Pow": "real_pow", "PowByNatural": "real_pow"}


class UntranslatableError(Exception):
    """An expression has a function that the core lacks."""


def _call(function: str, a: Expr, b: Expr | None = None) -> Expr:
    return Expr.apply(function, a, Expr(0) if b is None else b)


def _fold(function: str, arguments: Iterable[Expr]) -> Expr:
    return functools.reduce(functools.partial(_call, function), arguments)


def _difference(a: Expr, b: Expr) -> Expr:
    return _call("add", a, _call("mul", b, Expr(-1)))


def _less(a: Expr, b: Expr) -> Expr:
    return _call("iszero", b.less_equal(a))


def _is_real(expression: sympy.Basic) -> bool:
    if not isinstance(expression, sympy.Expr):
        return False
    if expression.is_integer:
        return _passes_for_integer(expression)
    # PyTorch does not tell SymPy that its bitwise functions give integers.
    name = type(expression).__name__
    if name in ("Add", "Mul", "Min", "Max"):
        return any(map(_is_real, expression.args))
    return not name.startswith("BitwiseFn")


def _passes_for_integer(expression: sympy.Basic) -> bool:
    """PyTorch takes a remainder of floats for an integer, and so drops any rounding of it."""
    name, arguments = type(expression).__name__, expression.args
    if name in ("Mod", "PythonMod"):
        return any(map(_is_real, arguments))
    return name in ("Add", "Mul", "Min", "Max", "Abs") and any(map(_passes_for_integer, arguments))


def _expression_of(value: symbols.Symbolic) -> sympy.Basic:
    expression = symbols.expression_of(value)
    if isinstance(value, torch.SymInt) and _passes_for_integer(expression):
        # Only Python, by running the graph's own nodes, can tell which way.
        return sympy.Function("rounded", integer=True)(expression)
    return expression


class Sizes:
    """One graph's symbols."""

    def __init__(self) -> None:
        self._known: dict[sympy.Basic, Expr] = {}
        self._given: set[sympy.Basic] = set()
        self._checked: set[sympy.Basic] = set()
        self._symbols = 0
        self._origin: symbols.Symbolic

    def __call__(self, value: int | symbols.Symbolic) -> int | Expr:
        """An integer, a truth value, or the bits of a double."""
        if isinstance(value, int):
            return value
        self._origin = value
        return self._translate(_expression_of(value))

    def real(self, value: float | symbols.Symbolic) -> Expr:
        if isinstance(value, float):
            return Expr.real(value)
        self._origin = value
        return self._as_real(_expression_of(value))

    def declare(self, value: symbols.Symbolic, least: int | None = None) -> None:
        """Makes a symbol of a value that a step gives when the program runs, if it is not one."""
        expression = _expression_of(value)
        if expression not in self._known:
            self._known[expression] = self._symbol(symbols.SymbolFacts(least))

    def declare_truth(self, value: symbols.Symbolic) -> None:
        """Makes one symbol of a truth value that depends on data and of the bit that holds it."""
        bit = symbols.bit_of(value)
        if bit is not None and bit not in self._known:
            self._known[bit] = self._symbol(symbols.SymbolFacts(0, 1))
            self._known[_expression_of(value)] = self._known[bit]

    def declare_inputs(self, values: Sequence[symbols.Symbolic]) -> None:
        """Makes a symbol of each number in the inputs that cannot be computed from the others.

        A backward graph is handed such numbers by its forward graph.
        """
        for value in values:
            self.declare_truth(value)
        given = {*map(_expression_of, values), *self._known}
        self._given = given
        for value in values:
            if not _expression_of(value).free_symbols <= given:
                self.declare(value)
            try:
                self(value)
            except UntranslatableError:
                self.declare(value)

    def is_unknown(self, value: Any) -> bool:
        """Whether it is a symbol from data that nothing has given a value yet."""
        if not isinstance(value, torch.SymInt) or not symbols.depends_on_data(value):
            return False
        return _expression_of(value) not in self._known

    def place_selection(
        self, view: torch.Tensor, base: torch.Tensor, axis: int, index: Any
    ) -> tuple[Expr, str]:
        """Gives the condition that the index is in range, which PyTorch leaves to the compiler."""
        position, inside = select_from(self._integer(base.shape[axis]), self._integer(index))
        self._place(view, base, axis, position)
        return inside, f"{INDEX_OUT_OF_RANGE}: an index is out of bounds for dimension {axis}"

    def place_slice(
        self, view: torch.Tensor, base: torch.Tensor, axis: int, start: Any, end: Any, step: Any
    ) -> None:
        """PyTorch makes up symbols for a slice whose ends may be negative or out of range."""
        if not any(map(self.is_unknown, (view.shape[axis], view.storage_offset()))):
            return
        length = base.shape[axis]
        ends = 0 if start is None else start, length if end is None else end
        first, count = slice_from(*map(self._integer, (length, *ends, step)))
        self._define(view.shape[axis], count)
        self._place(view, base, axis, first)

    def _integer(self, value: int | torch.SymInt) -> Expr:
        number = self(value)
        return Expr(number) if isinstance(number, int) else number

    def _place(self, view: torch.Tensor, base: torch.Tensor, axis: int, position: Expr) -> None:
        skipped = _call("mul", position, self._integer(base.stride(axis)))
        offset = _call("add", self._integer(base.storage_offset()), skipped)
        self._define(view.storage_offset(), offset)

    def _define(self, value: Any, meaning: Expr) -> None:
        if self.is_unknown(value):
            self._known[_expression_of(value)] = meaning

    def condition_on(self, value: Any, in_place: bool) -> tuple[Expr, str] | None:
        """What must hold for the last step of an expression to give Python's answer, if anything.

        Each is given once. One that depends on more than inputs is given only `in_place`.
        """
        if not isinstance(value, symbols.Symbolic):
            return None
        self._origin, expression = value, _expression_of(value)
        unknown = expression.free_symbols - self._given
        is_known = all(in_place and symbols.is_read_from_data(each, value) for each in unknown)
        if not is_known or expression in self._checked:
            return None
        self._checked.add(expression)
        try:
            return self._condition(expression)
        except UntranslatableError:
            return None  # Python computes it.

    def _condition(self, expression: sympy.Basic) -> tuple[Expr, str] | None:
        name, exact = type(expression).__name__, self._translate(expression)
        if name in _DIVISIONS:
            is_zero = _call("real_equal", self._as_real(expression.args[1]), Expr.real(0.0))
            return _call("iszero", is_zero), f"ZeroDivisionError: division by zero in {expression}"
        if _is_real(expression) or not (name in _GROWING or name in _OF_ONE_REAL):
            return None
        fits = exact.has_not_wrapped(self._estimate(expression))
        return fits, f"OverflowError: the dynamic integer {expression} does not fit in 64 bits"

    def _estimate(self, expression: sympy.Basic) -> Expr:
        name = type(expression).__name__
        if name in _GROWING:
            return _fold(_GROWING[name], map(self._estimate, expression.args))
        return self._as_real(expression.args[0] if name in _OF_ONE_REAL else expression)

    def _symbol(self, facts: symbols.SymbolFacts) -> Expr:
        self._symbols += 1
        hint = _UNKNOWN_HINT if facts.hint is None else facts.hint
        return Expr.symbol(self._symbols - 1, facts.least, facts.most, hint)

    def _translate(self, expression: sympy.Basic) -> Expr:
        if expression not in self._known:
            self._known[expression] = self._build(expression)
        return self._known[expression]

    def _as_real(self, expression: sympy.Basic) -> Expr:
        value = self._translate(expression)
        return value if _is_real(expression) else _call("real", value)

    def _build(self, expression: sympy.Basic) -> Expr:
        name, arguments = type(expression).__name__, expression.args
        if expression.is_Symbol:
            return self._symbol(symbols.facts_of(expression, self._origin))
        if expression.is_Integer or isinstance(expression, sympy.logic.boolalg.BooleanAtom):
            number = int(expression) if expression.is_Integer else int(bool(expression))
            if not -(2**63) <= number < 2**63:
                raise UntranslatableError(f"the integer {number} does not fit in 64 bits")
            return Expr(number)
        if expression.is_Number:
            return Expr.real(float(expression))
        if expression.is_Relational:
            return self._compare(expression.rel_op, *arguments)
        if name in _OF_ONE_REAL:
            return _call(_OF_ONE_REAL[name], self._as_real(arguments[0]))
        if name == "ToFloat" and not _passes_for_integer(arguments[0]):
            return self._as_real(arguments[0])
        if name == "Abs" and not _is_real(arguments[0]):
            value = self._translate(arguments[0])
            return _call("max", value, _difference(Expr(0), value))
        if name == "Not":
            return _call("iszero", self._translate(arguments[0]))
        if _is_real(expression):
            if name in _ON_REALS:
                return _fold(_ON_REALS[name], map(self._as_real, arguments))
        elif name in _ON_INTEGERS and not any(map(_is_real, arguments)):
            return _fold(_ON_INTEGERS[name], map(self._translate, arguments))
        elif name == "Piecewise":
            result = Expr(0)
            for value, condition in reversed(arguments):
                change = _difference(self._translate(value), result)
                result = _call("add", result, _call("mul", self._translate(condition), change))
            return result
        raise UntranslatableError(f"Tilefuse cannot evaluate {name} in the size {expression}")

    def _compare(self, relation: str, left: sympy.Basic, right: sympy.Basic) -> Expr:
        if relation in (">", ">="):
            return self._compare(relation.replace(">", "<"), right, left)
        if relation == "!=":
            return _call("iszero", self._compare("==", left, right))
        if _is_real(left) != _is_real(right) and any(map(_passes_for_integer, (left, right))):
            raise UntranslatableError(f"{left} or {right} may have been rounded")
        if _is_real(left) or _is_real(right):
            a, b = self._as_real(left), self._as_real(right)
            less, equal = _call("real_less", a, b), _call("real_equal", a, b)
            return {"<": less, "==": equal, "<=": _call("max", less, equal)}[relation]
        a, b = self._translate(left), self._translate(right)
        if relation == "==":
            return _call("iszero", _difference(a, b))
        return a.less_equal(b) if relation == "<=" else _less(a, b)
