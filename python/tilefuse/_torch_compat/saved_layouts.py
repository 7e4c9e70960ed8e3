"""Has a convolutional network on a GPU save its activations channels-last.

Both passes work in that layout, so in eager's each saved tensor would be transposed twice. The
copies that are added here cancel against those that the core puts around convolutions.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilefuse._torch_compat import saved_tensors

_CONVOLUTION = torch.ops.aten.convolution.default


def _is_on_gpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda


def _is_image(node: Node) -> bool:
    example = node.meta.get("val")
    return isinstance(example, torch.Tensor) and example.dim() == 4


def _is_planar(example: Any) -> bool:
    """It adds no guard, and so says no when in doubt."""
    stride, planar = 1, True
    for length, actual in zip(reversed(example.shape), reversed(example.stride()), strict=True):
        planar &= statically_known_true(actual == stride)
        stride *= length
    return planar


def _turned(forward: GraphModule) -> set[Node]:
    """The nodes that the core is likely to compute channels-last."""
    turned: set[Node] = set()
    for node in forward.graph.nodes:
        example: Any = node.meta.get("val")
        holds_images = _is_image(node) or isinstance(example, tuple | list)
        if node.target is _CONVOLUTION:
            if _is_image(node) and _is_on_gpu(example) and example.dtype != torch.float64:
                turned |= {node, *node.all_input_nodes}
        elif holds_images and not turned.isdisjoint(node.all_input_nodes):
            turned.add(node)
    return turned


def _copy(graph: torch.fx.Graph, node: Node, layout: torch.memory_format) -> Node:
    copy = graph.call_function(torch.ops.aten.clone.default, (node,), {"memory_format": layout})
    example = node.meta["val"]
    with example.fake_mode:
        copy.meta = {**node.meta, "val": example.clone(memory_format=layout)}
    return copy


def save_channels_last(forward: GraphModule, backward: GraphModule, results: int) -> None:
    """The forward graph's outputs after the first `results` are the tensors that it saves."""
    if len(forward.graph.find_nodes(op="call_function", target=_CONVOLUTION)) < 2:
        return
    turned = _turned(forward)
    (end,) = forward.graph.find_nodes(op="output")
    outputs = list(end.args[0])
    placeholders = list(backward.graph.find_nodes(op="placeholder"))
    by_name = {node.name: node for node in placeholders}
    # Memory that is kept anyway would be kept twice.
    for position, node in saved_tensors.private(forward, results).items():
        if node not in turned or not _is_image(node):
            continue
        if node.name not in by_name or not _is_planar(node.meta["val"]):
            continue
        with forward.graph.inserting_after(node):
            outputs[position] = _copy(forward.graph, node, torch.channels_last)
        saved = by_name[node.name]
        planar, readers = saved.meta["val"], list(saved.users)
        with backward.graph.inserting_after(placeholders[-1]):
            restored = _copy(backward.graph, saved, torch.contiguous_format)
        saved.meta = {**saved.meta, "val": outputs[position].meta["val"]}
        restored.meta["val"] = planar
        for reader in readers:
            reader.replace_input_with(saved, restored)
    end.args = (type(end.args[0])(outputs),)
    forward.recompile()
    backward.recompile()
