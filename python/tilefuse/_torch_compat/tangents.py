"""Keeps the gradient of a result whose elements share memory, such as `unfold`'s windows.

Newer PyTorchs copy a result's gradient into the result's own strides, where one element then
overwrites another.
"""

import contextlib
from typing import Any

import torch
from torch.fx import GraphModule


def _may_overlap(example: Any) -> bool:
    if not isinstance(example, torch.Tensor) or not example.requires_grad:
        return False
    if example.layout != torch.strided or example.is_nested:
        return False
    # Guards may yet make it static. If they do not, PyTorch takes only its memory format anyway.
    if example._has_symbolic_sizes_strides:
        return True
    last = 0
    for stride, size in sorted(zip(example.stride(), example.shape, strict=True)):
        if size > 1 and stride <= last:
            return True
        last += stride * (size - 1)
    return False


def with_room_for_each_element(module: GraphModule) -> contextlib.AbstractContextManager[Any]:
    """For the trace of one of Dynamo's graphs."""
    (end,) = module.graph.find_nodes(op="output")
    if any(_may_overlap(node.meta.get("example_value")) for node in end.all_input_nodes):
        config: Any = torch._functorch.config
        dense: contextlib.AbstractContextManager[Any] = config.patch(
            guess_tangent_strides_as_outputs=False
        )
        return dense
    return contextlib.nullcontext()
