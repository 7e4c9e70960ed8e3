"""Looking at what the nodes of Dynamo's graph do, by running them on their fake tensors."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import maybe_get_fake_mode
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Is given an op, its flattened arguments, its tensor results, and whether it has no other effect.
Observer = Callable[[Any, list[Any], list[torch.Tensor], bool], None]


def example_of(node: Node) -> Any:
    return node.meta.get("example_value")


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def detached(value: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.Tensor.detach, value)


def is_plain_call(node: Node) -> bool:
    """Whether it only runs PyTorch's own ops, so that running it once more does no harm."""
    module = getattr(node.target, "__module__", None) or "torch"
    is_known = module.partition(".")[0] in ("torch", "_operator", "builtins")
    return is_known and not isinstance(node.target, HigherOrderOperator)


class _Watch(TorchDispatchMode):
    def __init__(self, observe: Observer) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._observe = observe

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        named = sorted((kwargs or {}).items())
        is_pure = not op._schema.is_mutable and torch.Tag.nondeterministic_seeded not in op.tags
        self._observe(op, tree_leaves((args, named)), tensors_in(result), is_pure)
        return result


def watching_ops(observe: Observer) -> contextlib.AbstractContextManager[Any]:
    return _Watch(observe)


@contextlib.contextmanager
def on_fake_tensors(module: GraphModule) -> Iterator[None]:
    """Lets ops run on the example values of the graph that Dynamo has just traced."""
    tensors = (tensor for node in module.graph.nodes for tensor in tensors_in(example_of(node)))
    mode: Any = next(filter(None, map(maybe_get_fake_mode, tensors)), None)
    if mode is None:
        yield
        return
    with mode, enable_python_dispatcher(), mode.shape_env.ignore_fresh_unbacked_symbols():
        yield


def forget_compiled_code() -> None:
    """Has every compiled function compile again when it is next called."""
    torch._dynamo.reset_code_caches()
