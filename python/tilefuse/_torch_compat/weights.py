"""Which inputs of a graph are a module's weights, and whether a weight has changed."""

import itertools
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd import descriptors
from torch.fx import GraphModule, Node

_WEIGHTS = "tilefuse_weights"
_BUFFER = re.compile(r"\._buffers\[[^\]]*\]$")
_version = operator.attrgetter("_version")


def _is_weight(placeholder: Node, example: Any) -> bool:
    if isinstance(example, torch.nn.Parameter):
        return True
    # Another graph may write a buffer, and of one from inference mode that would leave no trace.
    if not isinstance(example, torch.Tensor) or example.is_inference():
        return False
    # Not every input at a static address is one: a caller may keep its own data there.
    source = getattr(placeholder, "_dynamo_source", None)
    return bool(source and _BUFFER.search(source.name))


def mark(aten: GraphModule, traced: GraphModule, inputs: Sequence[Any]) -> None:
    """Notes an inference graph's parameters and buffers, from Dynamo's graph and its inputs."""
    placeholders = list(traced.graph.find_nodes(op="placeholder"))

    def is_weight(origin: Any) -> bool:
        if isinstance(origin, descriptors.SubclassGetAttrAOTInput):
            return is_weight(origin.base)
        if isinstance(origin, descriptors.PlainAOTInput):
            return len(placeholders) == len(inputs) > origin.idx and _is_weight(
                placeholders[origin.idx], inputs[origin.idx]
            )
        return isinstance(origin, descriptors.ParamAOTInput | descriptors.BufferAOTInput)

    aten.meta[_WEIGHTS] = [
        position
        for position, node in enumerate(aten.graph.find_nodes(op="placeholder"))
        if is_weight(node.meta.get("desc"))
    ]


def marked(aten: GraphModule) -> list[int] | None:
    """The positions of the weights among the inputs, or None unless it is an inference graph."""
    positions: list[int] | None = aten.meta.get(_WEIGHTS)
    return positions


def versions(tensors: Iterable[torch.Tensor], counted: Iterable[bool]) -> Iterable[int]:
    """How often each has been changed in place. One that inference mode made has no count."""
    return map(_version, itertools.compress(tensors, counted))
