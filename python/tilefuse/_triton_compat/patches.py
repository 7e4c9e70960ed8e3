"""Changes to Triton's classes, made when the CPU back end is first used.

Each leaves things as they were for a thread whose active driver is a GPU's.
"""

import functools
import hashlib
import inspect
import math
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner

from tilefuse._triton_compat.frontend import CPU_TARGET
from tilefuse._triton_compat.kernels import source_files

_lock = threading.Lock()
_installed: set[Callable[..., None]] = set()


def _once(install: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(install)
    def guarded(*args: Any) -> None:
        with _lock:
            if install not in _installed:
                install(*args)
                _installed.add(install)

    return guarded


def _on_cpu() -> bool:
    return bool(driver.active.get_current_device() == CPU_TARGET.backend)


@_once
def let_context_choose_driver(chosen: ContextVar[Any]) -> None:
    """Makes `chosen`, where it is set, Triton's active driver, with tuning results of its own."""
    config = type(driver)
    process_wide = config.active.fget
    config.active = property(lambda self: chosen.get() or process_wide(self))

    # Compiled kernels are already kept by device, but an Autotuner has one table for all. On a
    # machine with no GPU, that table is the CPU's inside `chosen` and outside it.
    def table_name() -> str:
        if chosen.get() is None or type(process_wide(driver)) is type(chosen.get()):
            return "cache"
        return "_cpu_cache"

    Autotuner.cache = property(
        lambda self: vars(self).setdefault(table_name(), {}),
        lambda self, table: vars(self).__setitem__(table_name(), table),
    )


@_once
def unload_kernels_on_their_own_device(chosen: ContextVar[Any]) -> None:
    """Newer Tritons unload a kernel through whichever driver is active when it is collected."""
    unload = getattr(CompiledKernel, "__del__", None)
    if unload is None:
        return

    def unload_unless_on_cpu(kernel: Any) -> None:
        # A CPU kernel's code goes with the last reference to it.
        if getattr(kernel, "module", None) is None or kernel.metadata.target.backend == "cpu":
            return
        token = chosen.set(None)
        try:
            unload(kernel)
        finally:
            chosen.reset(token)

    CompiledKernel.__del__ = unload_unless_on_cpu


@_once
def key_kernels_by_their_files() -> None:
    """Errors name a kernel's file, but Triton's cache takes a copy in another file for the same."""
    plain = ASTSource.hash

    def hash_with_files(source: Any) -> str:
        key: str = plain(source)
        if not _on_cpu():
            return key
        files = source_files([source.fn, *source.constants.values()])
        return hashlib.sha256(ascii([key, files]).encode()).hexdigest()

    ASTSource.hash = hash_with_files


class _Launch(dict[str, Any]):
    """The arguments of a launch that is being tuned, and the configs tried on them."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__(arguments)
        self.tried: list[Any] = []


@_once
def tune_equal_configs_once(is_ignored: Callable[[str], bool]) -> None:
    """Has the autotuner skip a config that differs from a tried one only in ignored options."""
    bench = Autotuner._bench

    def is_new(tuner: Any, config: Any) -> bool:
        # `nargs` is a fresh dictionary for each launch, and is dropped after it.
        if not isinstance(tuner.nargs, _Launch):
            tuner.nargs = _Launch(tuner.nargs)
        options = config.all_kwargs().items()
        meaning = {k: v for k, v in options if k in tuner.arg_names or not is_ignored(k)}
        if (meaning, config.pre_hook) in tuner.nargs.tried:
            return False
        tuner.nargs.tried.append((meaning, config.pre_hook))
        return True

    @functools.wraps(bench)
    def bench_if_new(tuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
        if _on_cpu() and not is_new(tuner, config):
            return [math.inf] * 3
        return bench(tuner, *args, config=config, **meta)

    Autotuner._bench = bench_if_new

    # Triton makes its driver on demand, which may well be while it times a first config.
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is bench.__code__:
            is_new(frame.f_locals["self"], frame.f_locals["config"])
        frame = frame.f_back
