"""Where the nodes and inputs of a traced graph come from, in the user's terms."""

import functools
import os
import re
from typing import Any

import torch
from torch.fx import GraphModule, Node

_NAME = "tilefuse_name"
_FRAME = re.compile(r'^  File "(.*)", line (\d+), in ', re.MULTILINE)
_NOT_THE_USERS = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
# Each of these turns a boolean mask into infinities.
_ATTENTION = (
    torch.nn.functional.scaled_dot_product_attention,
    torch.nn.functional.multi_head_attention_forward,
    torch.nn.MultiheadAttention,
    torch.nn.TransformerEncoder,
    torch.nn.TransformerEncoderLayer,
)


@functools.lru_cache(maxsize=1024)
def _innermost_line(trace: str) -> tuple[str, int]:
    frames = _FRAME.findall(trace) or [("", "0")]
    own = [frame for frame in frames if not frame[0].startswith(_NOT_THE_USERS)]
    file, line = (own or frames)[-1]
    return file, int(line)


@functools.lru_cache(maxsize=1024)
def _as_written(source: str) -> str:
    """Such as `layers.0.weight`, for Dynamo's `L['self']._modules['layers']...`."""
    source = re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", source)
    source = re.sub(r"\b[LG]\['([^']*)'\]", r"\1", source)
    # A decorator on `forward` makes the module the first of its `*args`, and Dynamo calls one of
    # PyTorch's own modules `fn`.
    return "" if source == "self" else re.sub(r"^(self|fn|args\[0\])\.", "", source)


def origin_of(node: Node) -> tuple[str, int, str]:
    """A file, a line and a module's path. A backward op has those of its forward op."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    module = _as_written(next(reversed(modules.values()))[0]) if modules else ""
    module = "" if module in ("args[0]", "fn") else module
    return *_innermost_line(node.meta.get("stack_trace") or ""), module


def is_of_backward(node: Node) -> bool:
    """Whether it computes a gradient, and is no forward op, recomputed or not."""
    return "fwd_source_fn_stack" in node.meta or node.meta.get("partitioner_tag") == "is_backward"


def is_inside_attention(node: Node) -> bool:
    """Whether the node comes from PyTorch's own attention, as a function or as a module."""
    callers = node.meta.get("source_fn_stack") or [("", None)]
    *_, module = (node.meta.get("nn_module_stack") or {"": ("", None)}).values()
    return any(maker is known for maker in (callers[-1][1], module[1]) for known in _ATTENTION)


def _position(description: Any) -> int | None:
    while hasattr(description, "base"):
        description = description.base
    return getattr(description, "idx", None)


def name_inputs(aten: GraphModule, traced: GraphModule) -> None:
    """Gives AOTAutograd's inputs the names that they have in Dynamo's graph."""
    sources = [
        getattr(node, "_dynamo_source", None) for node in traced.graph.find_nodes(op="placeholder")
    ]
    for node in aten.graph.find_nodes(op="placeholder"):
        position = _position(node.meta.get("desc"))
        if position is not None and position < len(sources) and (source := sources[position]):
            node.meta[_NAME] = _as_written(source.name)


def _is_gradient(node: Node) -> bool:
    return node.name.startswith("tangents")


def is_backward(aten: GraphModule) -> bool:
    return any(map(_is_gradient, aten.graph.find_nodes(op="placeholder")))


def input_names(aten: GraphModule) -> list[str]:
    """What to call each input in a message. What a forward pass has saved has no name."""
    inputs = aten.graph.find_nodes(op="placeholder")
    if is_backward(aten):
        return ["the incoming gradient" if _is_gradient(node) else "" for node in inputs]
    return [f"the input {node.meta.get(_NAME, place)}" for place, node in enumerate(inputs)]
