"""Loads, launches and times Triton kernels on the CPU."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from triton.backends.driver import DriverBase

from tilefuse._errors import UnsupportedError
from tilefuse._triton_compat import backends, frontend
from tilefuse._triton_cpu import compiler

_chosen: ContextVar["CpuDriver | None"] = ContextVar("tilefuse_cpu_driver", default=None)


@contextlib.contextmanager
def cpu() -> Iterator[None]:
    """Runs the Triton kernels that this thread launches inside the block on the CPU.

    Other threads are not affected. On a machine with no GPU, kernels run on the CPU anyway.
    """
    from tilefuse._triton_compat import patches

    driver = CpuDriver()
    patches.let_context_choose_driver(_chosen)
    token = _chosen.set(driver)
    try:
        yield
    finally:
        _chosen.reset(token)


def _descriptor_parameters(name: str, descriptor: Any) -> tuple[str, list[Any]]:
    return name, frontend.descriptor_parameters(descriptor)


def _make_launcher(source: Any, metadata: Any) -> Any:
    import torch  # noqa: F401 (Kernels run on its threads.)

    from tilefuse import _core

    constants = getattr(source, "constants", {})

    def layout(kind: Any, name: str, path: tuple[int, ...]) -> Any:
        if kind == "constexpr" or path in constants:
            return None
        if isinstance(kind, tuple):
            return tuple(layout(item, f"{name}[{i}]", (*path, i)) for i, item in enumerate(kind))
        if kind.startswith("tensordesc"):
            return functools.partial(_descriptor_parameters, name)
        return name

    # A kernel compiled from a file has positions for names.
    def position(name: str | int) -> int:
        return name if isinstance(name, int) else int(source.fn.arg_names.index(name))

    names = sorted(source.signature, key=position)
    return _core.TritonLauncher(
        tuple(layout(source.signature[name], str(name), (position(name),)) for name in names)
    )


class _Utilities:
    """What Triton expects as `driver.active.utils`."""

    @staticmethod
    def load_binary(name: str, binary: bytes, shared: int, device: Any) -> tuple[Any, ...]:
        kernel = compiler.load(binary)
        registers, spills, most_threads = 32, 0, 2**31  # Occupancy formulas divide by the first.
        return kernel, kernel, registers, spills, most_threads

    @staticmethod
    def unload_module(module: Any) -> None:
        """Reached only by a GPU's kernel, after Inductor has made this the process's driver."""

    @staticmethod
    def get_device_properties(device: Any) -> dict[str, int]:
        """Kernels size their grids by these, so the figures are those of a small GPU."""
        import torch

        return {
            "multiprocessor_count": torch.get_num_threads(),
            "max_shared_mem": 2**16,
            "max_num_regs": 2**16,
            "warpSize": frontend.CPU_TARGET.warp_size,
        }


class _Event:
    def __init__(self, enable_timing: bool = True) -> None:
        self._seconds = 0.0

    def record(self) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return (end._seconds - self._seconds) * 1000


class _DeviceInterface:
    """The part of `torch.cuda` that Triton times with."""

    Event = _Event

    @staticmethod
    def synchronize() -> None:
        """A launch has finished when it returns."""

    @staticmethod
    def current_device() -> str:
        return "cpu"


def _time_config(launch: Callable[[], Any], **options: Any) -> Any:
    """Times one config of an autotuned kernel, more briefly than on a GPU."""
    from triton.runtime import driver
    from triton.testing import do_bench

    # An autotuner keeps this function, and may use it on a GPU later.
    if isinstance(driver.active, CpuDriver):
        options = {"warmup": 5, "rep": 20, **options}
    return do_bench(launch, **options)


@backends.concrete
class CpuDriver(DriverBase):  # type: ignore[misc]
    utils = _Utilities()
    launcher_cls = staticmethod(_make_launcher)

    def __init__(self) -> None:
        from tilefuse._triton_compat import patches
        from tilefuse._versions import warn_if_unsupported

        warn_if_unsupported()
        if obstacle := backends.obstacle():
            raise UnsupportedError(obstacle)
        backends.warn_if_another_is_hidden()
        patches.unload_kernels_on_their_own_device(_chosen)
        patches.key_kernels_by_their_files()
        patches.tune_equal_configs_once(compiler.is_ignored)

    @classmethod
    def is_active(cls) -> bool:
        """Triton wants exactly one active driver, so this one gives way to any other."""
        if os.environ.get("TRITON_DEFAULT_BACKEND") == "cpu" and frontend.CAN_SELECT_BACKEND:
            return True
        return not backends.other_driver_is_active()

    def get_current_target(self) -> Any:
        return frontend.CPU_TARGET

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels under this key, which is no GPU's index."""
        return "cpu"

    def set_current_device(self, device: Any) -> None:
        """There is only one."""

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_interface(self) -> type[_DeviceInterface]:
        return _DeviceInterface

    def get_benchmarker(self) -> Callable[..., Any]:
        return _time_config

    def get_empty_cache_for_benchmark(self) -> None:
        """Timings are taken with warm caches, as a CPU kernel usually finds them."""

    def clear_cache(self, cache: None) -> None:
        """See `get_empty_cache_for_benchmark`."""

    def map_python_to_cpp_type(self, ty: str) -> str:
        if ty.startswith("*"):
            return "void*"
        if ty.startswith(("fp", "f", "bf")):
            return "double"
        return f"{'u' if ty.startswith('u') else ''}int{max(int(ty[1:]), 8)}_t"
