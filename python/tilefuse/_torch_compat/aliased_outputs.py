"""Makes outputs that share memory separate objects that count their changes as one.

The core knows memory, and no objects. To it `y` and `y.detach()` are one output, which autograd
would then cut off from its gradient. And a change to a view of a saved tensor would go unnoticed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilefuse._torch_compat import storages

# For each value in one storage, the positions at which the graph returns it.
Family = list[list[int]]

_UNSAFE_SPLITS = (
    torch.ops.aten.unsafe_split.Tensor,
    torch.ops.aten.unsafe_split_with_sizes.default,
)


def families_of(aten: GraphModule) -> list[Family]:
    """Those that are returned more than once, in memory that the graph makes."""
    given = {storages.of_node(node) for node in aten.graph.find_nodes(op="placeholder")}
    # Eager counts the changes to each of these pieces apart.
    for split in _UNSAFE_SPLITS:
        for node in aten.graph.find_nodes(op="call_function", target=split):
            given.add(storages.of_node(node.args[0]))
    (end,) = aten.graph.find_nodes(op="output")
    by_storage: dict[int, dict[Node, list[int]]] = {}
    for position, node in enumerate(end.args[0]):
        if (storage := storages.of_node(node)) is not None and storage not in given:
            by_storage.setdefault(storage, {}).setdefault(node, []).append(position)
    families = [list(family.values()) for family in by_storage.values()]
    return [family for family in families if sum(map(len, family)) > 1]


def keep_counts_of_changes(aten: GraphModule, metadata: Any) -> None:
    """Stops AOTAutograd from wrapping a result in a tensor that counts its changes anew.

    That hides from autograd that the result is a view. The core's results never are.
    """
    (end,) = aten.graph.find_nodes(op="output")
    examples = [node.meta.get("val") for node in end.all_input_nodes]
    # PyTorch computes complex tensors, and so may give views.
    if not any(isinstance(each, torch.Tensor) and each.is_complex() for each in examples):
        metadata.unsafe_view_out_indices, metadata.num_unsafe_view_outputs = [], 0


def with_related_outputs(
    run: Callable[[list[Any]], Sequence[Any]], families: Sequence[Family]
) -> Callable[[list[Any]], Sequence[Any]]:
    def run_and_relate(arguments: list[Any]) -> Sequence[Any]:
        outputs = list(run(arguments))
        for eldest, *others in families:
            first: torch.Tensor = outputs[eldest[0]]
            for position in eldest:
                outputs[position] = first
            for positions in others:
                # `detach` shares the count of changes, and assigning to `data` keeps it.
                alias = first.detach()
                alias.data = outputs[positions[0]]
                for position in positions:
                    outputs[position] = alias
        return outputs

    return run_and_relate if families else run
