"""The dynamic sizes of an exported graph: their names, their ranges, and the guards on them."""

import contextlib
import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.value_ranges import ValueRanges

from tilefuse._errors import UnsupportedError

_NO_LIMIT = 2**63 - 1
_LONGEST_GUARD = 200  # In characters. That of `next_power_of_2` has thousands.


@dataclasses.dataclass(frozen=True)
class Size:
    symbol: Any
    name: str
    least: int
    most: int
    example: int  # Its value in the example inputs.


def _expression(number: Any) -> Any:
    return sympy.Integer(number) if isinstance(number, int) else number.node.expr


def _linear(expression: Any) -> tuple[Any, int, int] | None:
    """Its symbol, scale and offset, if it is `scale * symbol + offset`."""
    offset, rest = expression.as_coeff_Add()
    scale, symbol = rest.as_coeff_Mul()
    if symbol.is_Symbol and scale.is_Integer and offset.is_Integer and scale > 0:
        return symbol, int(scale), int(offset)
    return None


def _spelled(expression: Any, sizes: Sequence[Size]) -> str:
    names = {size.symbol: sympy.Symbol(size.name, integer=True) for size in sizes}
    if not expression.free_symbols <= names.keys():
        return "?"  # It depends on data.
    with sympy.evaluate(False):
        return str(expression.xreplace(names))


def linear_form(length: Any, sizes: Sequence[Size]) -> tuple[int | None, int, int] | str:
    """A length as a size's position, a scale and an offset, or else as a formula to read."""
    expression = _expression(length)
    if expression.is_Integer:
        return None, 1, int(expression)
    symbol, scale, offset = _linear(expression) or (None, 0, 0)
    for position, size in enumerate(sizes):
        if size.symbol == symbol:
            return position, scale, offset
    return _spelled(expression, sizes)


def _lengths(value: Any) -> Sequence[Any]:
    return value.shape if isinstance(value, torch.Tensor) else [value]


def _dim_name(symbol: Any, shapes: Any) -> str | None:
    """That of the `torch.export.Dim` which it stands for."""
    for source in shapes.var_to_sources.get(symbol, ()):
        # One that only derived ones use is a source by itself.
        name: str = shapes.source_name_to_debug_name.get(source.name, source.name)
        if name.isidentifier():
            return name
    return None


def _find(program: ExportedProgram, inputs: Sequence[Any], shapes: Any) -> list[Size]:
    sizes: dict[Any, Size] = {}
    for each in inputs:
        pairs = zip(_lengths(each.fake), _lengths(each.value), strict=True)
        for axis, (length, example) in enumerate(pairs):
            form = _linear(_expression(length))
            if form is None or form[0] in sizes:
                continue
            symbol, scale, offset = form
            is_tensor = isinstance(each.fake, torch.Tensor)
            name = _dim_name(symbol, shapes)
            bounds = shapes.var_to_range[symbol]
            least = int(max(bounds.lower, -_NO_LIMIT))
            # PyTorch traces a size as if it were at least 2, and lets the graph serve 1 too.
            if is_tensor and least <= 2:
                declared = program.range_constraints.get(symbol, bounds).lower
                least = 2 if name and declared == 2 else 1
            if name is None:
                name = f"{each.name}.size({axis})" if is_tensor else each.name
                name = name if (scale, offset) == (1, 0) else f"n{len(sizes)}"
            most = int(min(bounds.upper, _NO_LIMIT))
            sizes[symbol] = Size(symbol, name, least, most, (example - offset) // scale)
            if not least <= sizes[symbol].example <= most:
                raise ValueError(f"in the example inputs, {name} is not from {least} to {most}")

    for each in inputs:
        if any(not _expression(n).free_symbols <= sizes.keys() for n in _lengths(each.fake)):
            raise UnsupportedError(f"the sizes of {each.name!r} do not follow from any one axis")
    return list(sizes.values())


class _ShapeCheck(Interpreter):
    """Runs a graph on other sizes than it was traced for, and raises if it has other shapes."""

    def __init__(self, module: GraphModule, values: dict[Any, int]) -> None:
        super().__init__(module)
        self._values = values
        self._known: dict[Any, Any] = {}

    def _value(self, number: Any) -> Any:
        if not isinstance(number, torch.SymInt):
            return number
        expression = number.node.expr
        if expression not in self._known:
            value = sympy.sympify(expression.xreplace(self._values))
            self._known[expression] = int(value) if value.is_Integer else None
        return self._known[expression]

    def run_node(self, node: Node) -> Any:
        traced = node.meta.get("val")
        if node.op == "placeholder" and isinstance(traced, torch.Tensor):
            sizes, strides = ([*map(self._value, n)] for n in (traced.shape, traced.stride()))
            return torch.empty_strided(sizes, strides, dtype=traced.dtype, device=traced.device)
        if node.op == "placeholder":
            return self._value(traced)
        if node.target is torch.ops.aten.select.int:  # PyTorch 2.11 does not check its index here.
            (tensor, axis, index), _ = self.fetch_args_kwargs_from_env(node)
            if isinstance(index, int) and not -tensor.shape[axis] <= index < tensor.shape[axis]:
                raise IndexError(node.name)
        result = super().run_node(node)
        for old, new in zip(tree_leaves(traced), tree_leaves(result), strict=False):
            if isinstance(old, torch.Tensor):
                for expected, found in zip(map(self._value, old.shape), new.shape, strict=True):
                    if expected is not None and expected != found:
                        raise ValueError(node.name)
        return result


def _serves_one(
    module: GraphModule, size: Size, sizes: Sequence[Size], branches: Sequence[Any]
) -> bool:
    """Whether the graph holds for a size of 1, as it does not with `x[1]` or `x.squeeze()`."""
    values = {each.symbol: sympy.Integer(1 if each is size else each.example) for each in sizes}
    traced = values | {size.symbol: sympy.Integer(size.example)}
    if any(test.xreplace(values) != test.xreplace(traced) for test in branches):
        return False
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    try:
        with mode, enable_python_dispatcher(), _quietly():
            _ShapeCheck(module, values).run()
    except Exception:
        return False
    return True


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Fake tensors log the errors that they raise."""
    log = torch._subclasses.fake_tensor.log
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


def _refusal(guard: Any, sizes: Sequence[Size]) -> str:
    text = _spelled(guard, sizes)
    if len(text) > _LONGEST_GUARD:
        named = (f"{s.name} = {s.example}" for s in sizes if s.symbol in guard.free_symbols)
        text = f"a computed constant has the value that it has for {', '.join(named)}"
    return f"the package was exported for sizes where {text}"


def _add_to_graph(module: GraphModule, sizes: Sequence[Size], shapes: Any) -> None:
    graph = module.graph
    with graph.inserting_before(next(iter(graph.nodes))):
        for size in sizes:
            node = graph.placeholder(f"size_{size.symbol}")
            node.meta["val"] = shapes.create_symintnode(size.symbol, hint=size.example)

    # Ranges cannot say all that tracing assumed, such as the value of a constexpr.
    known = {size.symbol for size in sizes}
    guards = dict.fromkeys(shapes.replace(guard.expr) for guard in shapes.guards)
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for guard in guards:
            if guard.free_symbols and guard.free_symbols <= known:
                holds = graph.call_function(operator.truth, (True,))
                holds.meta["val"] = shapes.create_symboolnode(guard)
                message = _refusal(guard, sizes)
                graph.call_function(torch.ops.aten._assert_scalar.default, (holds, message))


@contextlib.contextmanager
def as_inputs(
    module: GraphModule, program: ExportedProgram, inputs: Sequence[Any], branches: Sequence[Any]
) -> Iterator[list[Size]]:
    """Makes the sizes the graph's first inputs, and its guards checks.

    Inside it, the symbols have the ranges that the package will hold its callers to.
    """
    numbers = [n for each in inputs for n in _lengths(each.fake) if isinstance(n, torch.SymInt)]
    if not numbers:
        yield []
        return
    shapes: Any = numbers[0].node.shape_env
    found = _find(program, inputs, shapes)
    sizes = [
        dataclasses.replace(size, least=2)
        if size.least < shapes.var_to_range[size.symbol].lower
        and not _serves_one(module, size, found, [shapes.replace(test) for test in branches])
        else size
        for size in found
    ]
    _add_to_graph(module, sizes, shapes)
    traced = {size.symbol: shapes.var_to_range[size.symbol] for size in sizes}
    try:
        for size in sizes:
            if size.least == 1:
                shapes.var_to_range[size.symbol] = ValueRanges(1, traced[size.symbol].upper)
        yield sizes
    finally:
        shapes.var_to_range.update(traced)
