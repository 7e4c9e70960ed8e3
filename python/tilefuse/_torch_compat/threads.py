"""Mends three things that PyTorch 2.11 shares between threads, where later releases do not.

A program with one thread sees no change.
"""

import functools
import threading
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch.fx import _symbolic_trace

from tilefuse._torch_compat.launches import never_compile


def _is_this_thread_tracing() -> bool:
    """It runs with the globals of `_symbolic_trace`, so it may use none but `torch`."""
    flags: Any = torch.fx._symbolic_trace
    lock = torch._dynamo.convert_frame.compile_lock
    if not flags._is_fx_tracing_flag or not lock.acquire(blocking=False):
        return False
    try:
        return bool(flags._is_fx_tracing_flag) and not torch.compiler.is_compiling()
    finally:
        lock.release()


def _keep_overrides_by_thread(frames: Any) -> None:
    stock, own = frames.set_eval_frame_override, threading.local()
    neutral = frames._EvalFrameOverride.NONE

    def set_override(override: Any) -> Any:
        prior, own.override = getattr(own, "override", neutral), override
        stock(override)
        return prior

    # Dynamo is on when a call with `fullgraph` is nested in another.
    never_compile(set_override.__code__)
    frames.set_eval_frame_override = set_override


@functools.cache
def install() -> None:
    # While one thread compiled, every other's call of a compiled function would raise. Dynamo knows
    # this function by its identity, so only its code is replaced.
    if hasattr(_symbolic_trace, "_is_fx_tracing_flag"):
        _symbolic_trace.is_fx_symbolic_tracing.__code__ = _is_this_thread_tracing.__code__
    # Calls with `fullgraph` that overlap would each put back what the other had set. Nothing after
    # a graph break would then be compiled again.
    if hasattr(eval_frame, "set_eval_frame_override"):
        _keep_overrides_by_thread(eval_frame)
        # With no GPU, the first trace registers an object that dies with its thread, and later
        # traces crash. This thread is the likeliest to last. Unlike `is_available`, counting leaves
        # a fork free to use CUDA.
        if torch.cuda.device_count() == 0:
            torch._C._ensureCUDADeviceGuardSet()
