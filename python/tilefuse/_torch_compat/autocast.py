"""Traces a backward pass as it is meant to be run: outside autocast.

PyTorch assumes that it runs under the forward's autocast. The gradients of a part of the model that
turns autocast off would then be computed in 16 bits all the same.
"""

import contextlib
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilefuse._torch_compat.nodes import graphs_in

_PLAIN_PACKAGES = ("torch", "_operator", "operator", "math", "builtins")
# Their gradients follow from the graphs that they hold.
_PLAIN_HIGHER_ORDER_OPS = ("tag_activation_checkpoint", "cond", "map", "flex_attention")


def _has_users_backward(node: Node) -> bool:
    if node.op != "call_function":
        return False
    target: Any = node.target
    if isinstance(target, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        return not str(target).startswith(("aten.", "prims.", "tilefuse."))
    if isinstance(target, torch._ops.HigherOrderOperator):
        return target.name() not in _PLAIN_HIGHER_ORDER_OPS
    home = getattr(target, "__module__", None) or "torch"
    if home.startswith(f"{__package__}."):
        return False  # One of the rewrites beside this file, which are made of PyTorch's ops.
    # Dynamo's own functions stand for the user's.
    return home.startswith("torch._dynamo") or home.partition(".")[0] not in _PLAIN_PACKAGES


def for_backward_of(module: GraphModule) -> contextlib.AbstractContextManager[Any]:
    """For the trace of one of Dynamo's graphs."""
    config: Any = torch._functorch.config
    if (
        not torch._C._is_any_autocast_enabled()
        or config.backward_pass_autocast != "same_as_forward"
    ):
        return contextlib.nullcontext()
    # A user's hook or backward function may mix types, and count on autocast to match them.
    if any(_has_users_backward(node) for each in graphs_in(module) for node in each.graph.nodes):
        return contextlib.nullcontext()
    off: contextlib.AbstractContextManager[Any] = config.patch(backward_pass_autocast="off")
    return off
