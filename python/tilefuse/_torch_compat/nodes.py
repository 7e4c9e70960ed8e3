"""What a traced graph of ATen ops says about its nodes and their ops."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch._aot_autograd import descriptors
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tilefuse._torch_compat.symbols import Symbolic

# Views whose schemas keep that from autograd.
_UNDECLARED_VIEWS = {"aten::_unsafe_view", "aten::unsafe_split", "aten::unsafe_split_with_sizes"}
_COPIES = {
    "aten::_to_copy",
    "aten::clone",
    "aten::copy",
    "aten::copy_",
    "prims::convert_element_type",
}
_COMPARISONS = {
    f"aten::{name}"
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "isin", "bucketize", "searchsorted")
}
# Each with the position of the op that it runs.
_WRAPPERS = {"auto_functionalized": 0, "auto_functionalized_v2": 0, "with_effects": 1}
# Whether what is too large for float8_e4m3fn becomes its largest number. It used to become NaN.
_SATURATES = not torch.tensor(1e9, device="cpu").to(torch.float8_e4m3fn).float().isnan()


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


def graphs_in(module: GraphModule) -> list[GraphModule]:
    """Itself, and the graphs of its checkpoints, branches and autograd functions."""
    return [each for each in module.modules() if isinstance(each, GraphModule)]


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
    if schema.name in _COMPARISONS:
        default = torch.get_default_dtype()
        parameters += (Parameter("default_dtype", default, optional=False, mutated=False),)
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


def name_of(node: Node) -> str:
    """Its op's name. A custom op that mutates or has effects is traced inside one of PyTorch's."""
    if isinstance(node.target, HigherOrderOperator) and node.target.name() in _WRAPPERS:
        inner = node.args[_WRAPPERS[node.target.name()]]
        # By the name of one of PyTorch's own ops, the core would expect that op's arguments.
        if isinstance(inner, OpOverload) and not _is_pytorchs(inner.namespace):
            return str(inner)
    return schema_of(node.target).name


def _is_pytorchs(namespace: str) -> bool:
    return namespace in ("aten", "prims") or "c10d" in namespace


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


def is_python_arithmetic(node: Node) -> bool:
    """Whether it computes on numbers by Python's own rules, and is no op of PyTorch's."""
    is_python = node.op == "call_function" and not hasattr(node.target, "_schema")
    return is_python and computes_on_numbers(node)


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
