"""Traces a backward pass as it is meant to be run: outside autocast.

PyTorch assumes that it runs under the forward's autocast. The gradients of a part of the model that
turns autocast off would then be computed in 16 bits all the same.
"""

import contextlib
from typing import Any

import torch
from torch.fx import GraphModule, Node


def _has_users_backward(node: Node) -> bool:
    if node.op != "call_function":
        return False
    target: Any = node.target
    if isinstance(target, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        return not str(target).startswith(("aten.", "prims.", "tilefuse."))
    home = (getattr(target, "__module__", None) or "torch").partition(".")[0]
    is_pytorchs = home in ("torch", "_operator", "operator", "math", "builtins")
    return not is_pytorchs or "autograd_" in getattr(target, "__name__", "")


def for_backward_of(module: GraphModule) -> contextlib.AbstractContextManager[Any]:
    """For the trace of one of Dynamo's graphs."""
    config: Any = torch._functorch.config
    if (
        not torch._C._is_any_autocast_enabled()
        or config.backward_pass_autocast != "same_as_forward"
    ):
        return contextlib.nullcontext()
    # A backward function that the user wrote may mix types, and count on autocast to match them.
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    if any(_has_users_backward(node) for graph in graphs for node in graph.nodes):
        return contextlib.nullcontext()
    off: contextlib.AbstractContextManager[Any] = config.patch(backward_pass_autocast="off")
    return off
