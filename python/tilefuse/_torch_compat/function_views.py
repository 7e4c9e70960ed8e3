"""Keeps the gradient of an `autograd.Function` that returns a view of a tensor that it made.

Dynamo has the function return that tensor too, as a result whose gradient is ignored. If the graph
then returns two views of it, AOTAutograd rebuilds both from it, and their gradients are lost.
"""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilefuse._torch_compat.nodes import graphs_in


def _hidden_bases(module: GraphModule, call: Any) -> set[int]:
    """The positions of the results that nothing uses, and that a used result is a view of."""
    if any(user.target is not operator.getitem for user in call.users):
        return set()
    (output,) = getattr(module, call.args[0].target).graph.find_nodes(op="output")
    results = output.args[0][0]
    if not isinstance(results, tuple | list):
        return set()
    values = [
        each.meta.get("example_value") if isinstance(each, Node) else None for each in results
    ]
    used = {user.args[1] for user in call.users if user.users}
    tensors = [v for i, v in enumerate(values) if i in used and isinstance(v, torch.Tensor)]
    return {
        position
        for position, value in enumerate(values)
        if value is not None
        and any(value is tensor._base for tensor in tensors)
        and not any(value is tensor for tensor in tensors)
    }


def hide_bases_from_autograd(module: GraphModule) -> None:
    """Rewrites a graph of Dynamo's, and those inside it."""
    for each in graphs_in(module):
        for node in each.graph.nodes:
            if getattr(node.target, "__name__", "") != "autograd_function_apply":
                continue
            known = node.kwargs.get("non_differentiable_idx")
            if isinstance(known, list) and (bases := _hidden_bases(each, node)):
                node.update_kwarg("non_differentiable_idx", sorted({*known, *bases}))
                each.recompile()
