"""Tilefuse: a tensor compiler for PyTorch that reads your Triton kernels.

Triton imports this package when it looks for back ends, so nothing here imports PyTorch, Triton
or the native module until it is used.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from tilefuse._errors import InternalError, NonFiniteError, OutOfBoundsError, UnsupportedError

if TYPE_CHECKING:
    from tilefuse import fx
    from tilefuse._package.export import export
    from tilefuse._package.load import load
    from tilefuse._replacements.registry import register_replacement
    from tilefuse._report import explain
    from tilefuse._triton_cpu.driver import cpu

__all__ = [
    "InternalError",
    "NonFiniteError",
    "OutOfBoundsError",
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
cmake_prefix_path = os.path.dirname(os.path.abspath(__file__))

# The module that defines each name that is imported on first use.
_LAZY = {
    "export": "tilefuse._package.export",
    "load": "tilefuse._package.load",
    "register_replacement": "tilefuse._replacements.registry",
    "explain": "tilefuse._report",
    "cpu": "tilefuse._triton_cpu.driver",
}


def __getattr__(name: str) -> Any:
    if name == "fx":
        return importlib.import_module("tilefuse.fx")
    if name not in _LAZY:
        raise AttributeError(f"module 'tilefuse' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
