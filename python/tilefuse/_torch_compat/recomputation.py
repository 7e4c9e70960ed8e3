"""Helps PyTorch's partitioner to save as little as it does for Inductor.

It expects a graph of small ops. Ours keep their fused forms, which it would take for library calls
whose operands must all be in memory. So it is told that they fuse, and the few that hide something
worth saving are split, in graphs that have a backward.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch._functorch import partitioners

from tilefuse._torch_compat import functional, symbols

aten = torch.ops.aten

_VIEWS = [aten.detach, aten.transpose, aten._unsafe_view]
_RECOMPUTABLE = [*_VIEWS, aten.empty_strided]
_FUSIBLE = [
    *_RECOMPUTABLE,
    aten._fused_rms_norm_backward,
    aten._log_softmax_backward_data,
    aten._softmax_backward_data,
    aten.max_pool2d_with_indices_backward,
    aten.native_batch_norm_backward,
    aten.native_dropout_backward,
    aten.native_group_norm_backward,
    aten.native_layer_norm_backward,
    aten.nll_loss_backward,
    aten.nll_loss2d_backward,
]

_is_partitioning = ContextVar("tilefuse_is_partitioning", default=False)
_is_splitting = ContextVar("tilefuse_is_splitting", default=False)


@contextlib.contextmanager
def _setting(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def knowing_what_fuses() -> contextlib.AbstractContextManager[None]:
    """Put this around a call of the partitioner."""
    _install()
    return _setting(_is_partitioning)


@functools.cache
def _install() -> None:
    stock = partitioners.get_default_op_list

    def op_list() -> Any:
        ops = stock()
        if not _is_partitioning.get():
            return ops
        more = {"view_ops": _VIEWS, "recomputable_ops": _RECOMPUTABLE, "fusible_ops": _FUSIBLE}
        return dataclasses.replace(
            ops, **{kind: getattr(ops, kind).union(added) for kind, added in more.items()}
        )

    partitioners.get_default_op_list = op_list


def _in_training(split: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any) -> Any:
        if _is_splitting.get() or not functional.is_joint():
            return NotImplemented
        with _setting(_is_splitting):
            return split(*args)

    return decompose


def _log_softmax(x: Tensor, axis: int, half_to_float: bool) -> Any:
    """Its input, which is often narrower, and two numbers a row can stand for its result."""
    if not symbols.known_positive(x.numel()):
        return NotImplemented
    wide = x.contiguous().to(torch.promote_types(x.dtype, torch.float32))
    shifted = wide - wide.amax(axis, keepdim=True)
    result = shifted - shifted.exp().sum(axis, keepdim=True).log()
    return result if half_to_float else result.to(x.dtype)


def _threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Any:
    """A mask can stand for its input."""
    if not isinstance(threshold, int | float) or threshold != 0:
        return NotImplemented  # The comparison would round it to a narrow type, as eager does not.
    result = torch.where(x <= threshold, 0, grad)
    is_alike = grad.dtype == x.dtype and symbols.known_equal(result.stride(), x.stride())
    return result if is_alike else NotImplemented


def _max_pool_backward(grad: Tensor, x: Tensor, *rest: Any) -> Any:
    """It needs only the layout of its input, and indices that are wide enough for one plane."""
    *window, indices = rest
    for dtype in (torch.int16, torch.int32):
        if symbols.known_positive(torch.iinfo(dtype).max - x.shape[-2] * x.shape[-1]):
            indices = indices.to(dtype).to(torch.int64)
            break
    blank = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
    return aten.max_pool2d_with_indices_backward.default(grad, blank, *window, indices)


SPLITS: dict[Any, Callable[..., Any]] = {
    aten._log_softmax.default: _in_training(_log_softmax),
    aten.threshold_backward.default: _in_training(_threshold_backward),
    aten.max_pool2d_with_indices_backward.default: _in_training(_max_pool_backward),
}
