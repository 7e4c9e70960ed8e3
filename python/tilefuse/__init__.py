"""Tilefuse: a tensor compiler for PyTorch that reads your Triton kernels.

Triton imports this package when it looks for back ends, so nothing here imports PyTorch, Triton
or the native module until it is used.
"""

import importlib as _importlib
import os as _os
import typing as _typing

from tilefuse._errors import InternalError, NonFiniteError, OutOfBoundsError, UnsupportedError

__all__ = [
    "Handle",
    "InternalError",
    "NonFiniteError",
    "OutOfBoundsError",
    "Package",
    "Profile",
    "Report",
    "Step",
    "Timing",
    "UnsupportedError",
    "cmake_prefix_path",
    "cpu",
    "explain",
    "export",
    "fx",
    "load",
    "register_replacement",
]

# Where CMake finds the runtime library and its header.
cmake_prefix_path: str = _os.path.dirname(_os.path.abspath(__file__))

if _typing.TYPE_CHECKING:
    from tilefuse import fx
    from tilefuse._explain import explain
    from tilefuse._inspect.profile import Profile, Timing
    from tilefuse._package.export import export
    from tilefuse._package.load import Package, load
    from tilefuse._replacements.registry import Handle, register_replacement
    from tilefuse._report import Report, Step
    from tilefuse._triton_cpu.driver import cpu

    __version__: str
else:
    # A type checker must not see `__getattr__`, or it would accept any name.
    _HOMES = {
        "Handle": "tilefuse._replacements.registry",
        "Package": "tilefuse._package.load",
        "Profile": "tilefuse._inspect.profile",
        "Report": "tilefuse._report",
        "Step": "tilefuse._report",
        "Timing": "tilefuse._inspect.profile",
        "cpu": "tilefuse._triton_cpu.driver",
        "explain": "tilefuse._explain",
        "export": "tilefuse._package.export",
        "load": "tilefuse._package.load",
        "register_replacement": "tilefuse._replacements.registry",
    }

    def __getattr__(name):
        if name == "fx":
            return _importlib.import_module("tilefuse.fx")
        if name == "__version__":
            return _importlib.import_module("tilefuse._core").version
        if name not in _HOMES:
            raise AttributeError(f"module 'tilefuse' has no attribute {name!r}")
        return getattr(_importlib.import_module(_HOMES[name]), name)

    def __dir__():
        return sorted({*globals(), *__all__, "__version__"})
