"""Dynamo and AOTAutograd, and what the graphs that they trace say about their ops and values."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd import descriptors
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from tilefuse._torch_compat import origins, weights
from tilefuse._torch_compat.decompositions import DECOMPOSITIONS
from tilefuse._torch_compat.recomputation import knowing_what_fuses
from tilefuse._torch_compat.recomputed_dropout import seed_recomputed_dropout
from tilefuse._torch_compat.saved_layouts import save_channels_last

__all__ = ["tree_leaves"]

Compiled = Callable[[list[Any]], Sequence[Any]]
Symbolic = torch.SymInt | torch.SymBool | torch.SymFloat

# Views whose schemas keep that from autograd.
_UNDECLARED_VIEWS = {"aten::_unsafe_view", "aten::unsafe_split", "aten::unsafe_split_with_sizes"}
_COPIES = {
    "aten::_to_copy",
    "aten::clone",
    "aten::copy",
    "aten::copy_",
    "prims::convert_element_type",
}
# Whether what is too large for float8_e4m3fn becomes its largest number. It used to become NaN.
_SATURATES = not torch.tensor(1e9, device="cpu").to(torch.float8_e4m3fn).float().isnan()


def _correct_attention_sums(joint: GraphModule) -> None:
    """PyTorch 2.11 traces them as float32, also where the CPU's kernel gives float64."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    for node in joint.graph.find_nodes(op="call_function", target=attention):
        result, sums = node.meta["val"]
        if (result.dtype, sums.dtype) == (torch.float64, torch.float32):
            node.meta["val"] = result, sums.double()
            for user in node.users:
                if user.args[1] == 1:
                    user.meta["val"] = node.meta["val"][1]


def partition(joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
    """Cuts a graph into its forward and its backward pass."""
    seed_recomputed_dropout(joint)
    _correct_attention_sums(joint)
    with knowing_what_fuses():
        forward, backward = min_cut_rematerialization_partition(joint, *args, **kwargs)
    save_channels_last(forward, backward, kwargs["num_fwd_outputs"])
    return forward, backward


def trace_to_aten(
    module: GraphModule, inputs: Sequence[Any], compile_aten: Callable[[GraphModule], Compiled]
) -> Callable[..., Any]:
    """Gives `compile_aten` the forward graph of ATen ops, and the backward when it first runs."""

    def compiler(graph: GraphModule, _inputs: Sequence[Any]) -> Compiled:
        # No saved tensor is overwritten, so any backward pass may ask to retain the graph.
        context = torch._guards.TracingContext.try_get()
        if context is not None and context.fw_metadata is not None:
            context.fw_metadata.bw_donated_idxs = []
        origins.name_inputs(graph, module)
        compiled = compile_aten(graph)
        # It takes one list and empties it, so that saved tensors are freed as soon as they can be.
        compiled._boxed_call = True  # type: ignore[attr-defined]
        return compiled

    def inference_compiler(graph: GraphModule, examples: Sequence[Any]) -> Compiled:
        weights.mark(graph, module, first_call)
        return compiler(graph, examples)

    # Dynamo must not trace a backward pass, nor its compiler, which runs inside the user's code.
    disable: Any = torch._dynamo.disable
    first_call = list(inputs)
    settings: dict[str, Any] = {
        "fw_compiler": compiler,
        "bw_compiler": lambda *arguments: disable(disable(compiler)(*arguments)),
        "inference_compiler": inference_compiler,
        "partition_fn": partition,
        "decompositions": DECOMPOSITIONS,
        "keep_inference_input_mutations": True,
    }
    try:
        if any(isinstance(value, list | tuple | dict) for value in inputs):
            return aot_autograd(**settings)(module, inputs)
        # `aot_autograd` adds nothing else here but a slow import of Inductor.
        function: Callable[..., Any] = disable(aot_module_simplified(module, inputs, **settings))
        return function
    finally:
        first_call.clear()  # AOTAutograd keeps the compilers.


@contextlib.contextmanager
def unlimited_recompiles() -> Iterator[None]:
    """Past its limit, Dynamo would run a function uncompiled."""
    with torch._dynamo.config.patch(recompile_limit=2**30, accumulated_recompile_limit=2**30):
        yield


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    optional: bool
    mutated: bool


@dataclass(frozen=True)
class Schema:
    name: str
    parameters: tuple[Parameter, ...] = ()
    may_be_view: bool = False
    aliases: bool = True
    has_effect: bool = True


def schema_of(target: Any) -> Schema:
    if not isinstance(target, OpOverload):
        if isinstance(target, HigherOrderOperator):
            return Schema(f"higher_order.{target.name()}")
        return Schema(f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}")
    schema = target._schema
    parameters = tuple(
        Parameter(
            argument.name,
            argument.default_value,
            isinstance(argument.type, torch.OptionalType),
            argument.alias_info is not None and argument.alias_info.is_write,
        )
        for argument in schema.arguments
    )
    if schema.name in _COPIES:
        parameters += (Parameter("saturates", _SATURATES, optional=False, mutated=False),)
    may_be_view = target.is_view or schema.name in _UNDECLARED_VIEWS
    return Schema(
        str(target),
        parameters,
        may_be_view,
        # A collective goes on using its operands after it returns.
        aliases=may_be_view
        or "c10d" in target.namespace
        or any(result.alias_info for result in schema.returns),
        has_effect=not schema.returns
        or target.namespace not in ("aten", "prims")
        or torch.Tag.nondeterministic_seeded in target.tags,
    )


def acts_outside(target: Any) -> bool:
    """Whether running an op again would be noticed elsewhere: by other processes, or in print."""
    name = schema_of(target).name
    return "c10d" in name or name.endswith("with_effects")


def computes_on_numbers(node: Node) -> bool:
    """Whether a node only reads sizes or does arithmetic, so that its expression says it all."""
    if not isinstance(node.meta.get("val"), Symbolic | int | float):
        return False
    if isinstance(node.target, OpOverload):
        return str(node.target).startswith("aten.sym_")
    return not isinstance(node.target, HigherOrderOperator)


def is_effect_token(node: Node) -> bool:
    """Whether an input only orders ops that have effects. It is traced as a tensor, but is None."""
    return any(
        isinstance(user.target, HigherOrderOperator)
        and user.target.name() == "with_effects"
        and user.args[0] is node
        for user in node.users
    )


def is_merged_input(node: Node) -> bool:
    """Whether it is the storage of inputs that overlap. Its offset is checked on each call."""
    merged = descriptors.SyntheticBaseAOTInput | descriptors.ViewBaseAOTInput
    return node.op == "placeholder" and isinstance(node.meta.get("desc"), merged)


def trace_again(node: Node) -> Any:
    """Renews the example of a node's result from those of its operands, and returns it."""
    args, kwargs = map_arg((node.args, node.kwargs), lambda used: used.meta["val"])
    assert callable(node.target)
    with node.all_input_nodes[0].meta["val"].fake_mode, enable_python_dispatcher():
        node.meta["val"] = node.target(*args, **kwargs)
    for user in node.users:
        if user.target is operator.getitem:
            user.meta["val"] = node.meta["val"][user.args[1]]
    return node.meta["val"]


def shares_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(a.untyped_storage()._cdata == b.untyped_storage()._cdata)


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
