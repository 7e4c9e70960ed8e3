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
from tilefuse._torch_compat.nodes import graphs_in

_FUNCTIONS = (F.interpolate, F.upsample)
_MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic")


# Both ops go through `F.interpolate`, which takes other kernels for deterministic algorithms.
@torch.library.custom_op("tilefuse::interpolate", mutates_args=())
def _resize(x: torch.Tensor, mode: str, scales: list[float]) -> torch.Tensor:
    result: torch.Tensor = F.interpolate(x, scale_factor=scales, mode=mode)
    return result


@torch.library.custom_op("tilefuse::interpolate_backward", mutates_args=())
def _resize_backward(
    grad: torch.Tensor, mode: str, shape: list[int], scales: list[float]
) -> torch.Tensor:
    with torch.inference_mode(False):  # It also undoes the dispatcher's exclusion of autograd.
        x = grad.new_zeros(shape, requires_grad=True)
        resized = F.interpolate(x, scale_factor=scales, mode=mode)
        return torch.autograd.grad(resized, x, grad)[0].contiguous()


def _remember(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
    x, ctx.mode, ctx.scales = inputs
    ctx.shape = x.shape


def _gradient(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
    return _resize_backward(grad, ctx.mode, ctx.shape, ctx.scales), None, None


_resize.register_fake(_resize._init_fn)
_resize_backward.register_fake(lambda grad, mode, shape, scales: grad.new_empty(shape))
_resize.register_autograd(_gradient, setup_context=_remember)


def _resize_in(dtype: torch.dtype, x: torch.Tensor, mode: str, scales: list[float]) -> Any:
    """Autocast may have eager work in another type, and is off when the op runs."""
    return _resize(x.to(dtype), mode, scales)


def _takes_shortcut(before: Any, after: Any, scale: Any, factors: Sequence[int]) -> bool:
    """A guard keeps the answer, whichever it is."""
    if symbols.involves_data(before) or symbols.known_equal([before], [1]):
        return False
    return any(factor < scale < factor + 1 and bool(after == before * factor) for factor in factors)


def _arguments_for_eager(node: Any) -> tuple[Any, ...] | None:
    call = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    call.apply_defaults()
    x, _, scales, mode, *flags = call.args
    if scales is None or mode not in _MODES or any(flags):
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
    return node.meta["example_value"].dtype, x, mode, scales


def keep_eagers_shortcuts(module: GraphModule) -> None:
    """Rewrites a graph of Dynamo's, and those inside it."""
    for each in graphs_in(module):
        for node in [node for node in each.graph.nodes if node.target in _FUNCTIONS]:
            if arguments := _arguments_for_eager(node):
                with each.graph.inserting_after(node):
                    eager: Node = each.graph.call_function(_resize_in, arguments)
                node.replace_all_uses_with(eager, propagate_meta=True)
                each.graph.erase_node(node)
                each.recompile()
