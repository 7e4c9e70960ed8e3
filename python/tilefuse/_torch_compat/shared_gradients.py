"""Keeps the gradients that a backward pass returns from overlapping.

Autograd keeps a dense gradient as a parameter's `.grad` without copying it, and later adds to it in
place. So in `a + b.view(a.shape)`, each parameter would also receive the other's gradients.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilefuse._torch_compat import storages, symbols


def _is_dense(example: Any) -> bool:
    """It adds no guard."""
    return statically_known_true(storages.span_of(example) == example.numel())


def _start_of(node: Node) -> Any:
    return node.meta["val"].storage_offset() * node.meta["val"].element_size()


def separate(backward: GraphModule) -> None:
    """Autograd itself copies a tensor that is returned twice, or that has gaps."""
    (end,) = backward.graph.find_nodes(op="output")
    by_storage: dict[int, list[Node]] = {}
    for node in end.all_input_nodes:
        if (storage := storages.of_node(node)) is not None:
            by_storage.setdefault(storage, []).append(node)

    for sharers in by_storage.values():
        dense = [node for node in sharers if len(sharers) > 1 and _is_dense(node.meta["val"])]
        taken_until = 0
        for node in sorted(dense, key=lambda node: symbols.likely(_start_of(node)) or 0):
            example = node.meta["val"]
            if statically_known_true(taken_until <= _start_of(node)):
                taken_until = _start_of(node) + example.numel() * example.element_size()
                continue
            with backward.graph.inserting_before(end), example.fake_mode:
                copy = backward.graph.call_function(torch.ops.aten.clone.default, (node,))
                copy.meta = {**node.meta, "val": example.clone()}
            end.replace_input_with(node, copy)
            backward.recompile()
