"""Which saved tensors a backward pass may write over."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilefuse._torch_compat import storages

_PRIVATE = "tilefuse_private"


def private(forward: GraphModule, results: int) -> dict[int, Node]:
    """The saved tensors that share memory with no input, result or other saved tensor.

    They are among the outputs after the first `results`, and are given by their positions.
    """
    (end,) = forward.graph.find_nodes(op="output")
    owners = Counter(
        map(storages.of_node, [*forward.graph.find_nodes(op="placeholder"), *end.args[0]])
    )
    owners[None] = 0
    saved = list(enumerate(end.args[0]))[results:]
    return {position: node for position, node in saved if owners[storages.of_node(node)] == 1}


def mark_private(forward: GraphModule, backward: GraphModule, results: int) -> None:
    names = {
        node.name
        for node in private(forward, results).values()
        if node.op != "get_attr" and statically_known_true(node.meta["val"].storage_offset() == 0)
    }
    for node in backward.graph.find_nodes(op="placeholder"):
        node.meta[_PRIVATE] = node.name in names


def marked(aten: GraphModule) -> list[int]:
    """The positions of the inputs that only this graph is likely to hold."""
    inputs = aten.graph.find_nodes(op="placeholder")
    return [position for position, node in enumerate(inputs) if node.meta.get(_PRIVATE)]


def _holders(values: list[Any], position: int) -> tuple[int, ...]:
    tensor = values[position]
    storage = tensor.untyped_storage()
    return (
        sys.getrefcount(tensor),
        tensor._use_count(),
        sys.getrefcount(storage),
        torch._C._storage_Use_Count(storage._cdata),
        not storage.resizable() or storage.is_shared() != tensor.is_cuda,  # Borrowed memory.
        tensor.storage_offset(),
    )


@functools.cache
def _holders_of_a_new_tensor() -> tuple[int, ...]:
    """What the counts start from differs between versions of PyTorch and of Python."""
    return _holders([torch.empty(1, device="cpu")], 0)


def with_sole_use(
    run: Callable[[list[Any]], Sequence[Any]], positions: Sequence[int]
) -> Callable[[list[Any]], Sequence[Any]]:
    """Gives `run` copies of those arguments that anything but its list can still reach.

    A retained graph can, and so can whatever a hook or `grad_fn.saved_tensors` gave one to.
    """

    def run_alone(arguments: list[Any]) -> Sequence[Any]:
        for position in positions:
            if _holders(arguments, position) != _holders_of_a_new_tensor():
                arguments[position] = arguments[position].detach().clone()
        return run(arguments)

    return run_alone if positions else run
