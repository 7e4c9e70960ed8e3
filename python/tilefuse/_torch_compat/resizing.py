"""Leaves to eager the calls of `interpolate` that PyTorch would trace to other values.

When a scale such as 1.1 leaves a short axis at its length, or at twice that, some of eager's
kernels ignore the scale. Which do depends on the device, the layout and the sizes.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tilefuse._torch_compat import symbols

_FUNCTIONS = (F.interpolate, F.upsample)
_OPS = {
    "nearest": "upsample_nearest{}d",
    "nearest-exact": "_upsample_nearest_exact{}d",
    "linear": "upsample_linear1d",
    "bilinear": "upsample_bilinear2d",
    "trilinear": "upsample_trilinear3d",
    "bicubic": "upsample_bicubic2d",
}


def _corners(op: str) -> list[bool]:
    """The argument `align_corners`, if the op has one."""
    return [] if "nearest" in op else [False]


@torch.library.custom_op("tilefuse::interpolate", mutates_args=())
def _resize(x: torch.Tensor, op: str, scales: list[float]) -> torch.Tensor:
    result: torch.Tensor = getattr(torch.ops.aten, op).vec(x, None, *_corners(op), scales)
    return result


@torch.library.custom_op("tilefuse::interpolate_backward", mutates_args=())
def _resize_backward(
    grad: torch.Tensor, op: str, shape: list[int], scales: list[float]
) -> torch.Tensor:
    backward = getattr(torch.ops.aten, f"{op}_backward").default
    result: torch.Tensor = backward(grad, grad.shape[2:], shape, *_corners(op), *scales)
    return result.contiguous()


def _remember(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
    x, ctx.op, ctx.scales = inputs
    ctx.shape = x.shape


def _gradient(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
    return _resize_backward(grad, ctx.op, ctx.shape, ctx.scales), None, None


_resize.register_fake(_resize._init_fn)
_resize_backward.register_fake(lambda grad, op, shape, scales: grad.new_empty(shape))
_resize.register_autograd(_gradient, setup_context=_remember)


def _takes_shortcut(before: Any, after: Any, scale: Any, factors: Sequence[int]) -> bool:
    """A guard keeps the answer, whichever it is."""
    if symbols.involves_data(before) or symbols.known_equal([before], [1]):
        return False
    return any(factor < scale < factor + 1 and bool(after == before * factor) for factor in factors)


def _arguments_for_eager(node: Any) -> tuple[Any, ...] | None:
    call = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    call.apply_defaults()
    x, _, scales, mode, *flags = call.args
    if scales is None or mode not in _OPS or any(flags):
        return None
    if not all("example_value" in each.meta for each in (node, *node.all_input_nodes)):
        return None  # The graph is not Dynamo's.
    # A custom op cannot be differentiated inside `torch.func`.
    if torch._C._functorch.is_functorch_wrapped_tensor(x.meta["example_value"]):
        return None
    before, after = (each.meta["example_value"].shape[2:] for each in (x, node))
    scales = map_arg(scales, lambda used: used.meta["example_value"])
    scales = scales if isinstance(scales, list | tuple) else [scales] * len(before)
    if any(isinstance(each, torch.Tensor) or symbols.likely(each) is None for each in scales):
        return None
    scales = [float(symbols.guarded(scale, "a scale")) for scale in scales]
    factors = (1, 2) if mode == "nearest" else (1,)
    if not any(_takes_shortcut(*axis, factors) for axis in zip(before, after, scales, strict=True)):
        return None
    return x, _OPS[mode].format(len(scales)), scales


def keep_eagers_shortcuts(module: GraphModule) -> None:
    """Rewrites a graph of Dynamo's, and those inside it."""
    for each in module.modules():
        if not isinstance(each, GraphModule):
            continue
        for node in [node for node in each.graph.nodes if node.target in _FUNCTIONS]:
            if arguments := _arguments_for_eager(node):
                with each.graph.inserting_after(node):
                    eager: Node = each.graph.call_function(
                        torch.ops.tilefuse.interpolate.default, arguments
                    )
                node.replace_all_uses_with(eager, propagate_meta=True)
                each.graph.erase_node(node)
                each.recompile()
