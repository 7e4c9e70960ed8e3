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


def families_of(aten: GraphModule) -> list[Family]:
    """Those of several values, in memory that the graph makes."""
    given = {storages.of_node(node) for node in aten.graph.find_nodes(op="placeholder")}
    (end,) = aten.graph.find_nodes(op="output")
    by_storage: dict[int, dict[Node, list[int]]] = {}
    for position, node in enumerate(end.args[0]):
        if (storage := storages.of_node(node)) is not None and storage not in given:
            by_storage.setdefault(storage, {}).setdefault(node, []).append(position)
    return [list(family.values()) for family in by_storage.values() if len(family) > 1]


def with_related_outputs(
    run: Callable[[list[Any]], Sequence[Any]], families: Sequence[Family]
) -> Callable[[list[Any]], Sequence[Any]]:
    def run_and_relate(arguments: list[Any]) -> Sequence[Any]:
        outputs = list(run(arguments))
        for eldest, *others in families:
            first: torch.Tensor = outputs[eldest[0]]
            for positions in others:
                # `detach` shares the count of changes, and assigning to `data` keeps it.
                alias = first.detach()
                alias.data = outputs[positions[0]]
                for position in positions:
                    outputs[position] = alias
        return outputs

    return run_and_relate if families else run
