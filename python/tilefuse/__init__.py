"""Tilefuse: a tensor compiler for PyTorch that reads your Triton kernels.

Triton imports this package when it looks for back ends, so nothing here imports PyTorch, Triton
or the native module until it is used.
"""

from tilefuse._errors import InternalError, OutOfBoundsError, UnsupportedError

__all__ = ["InternalError", "OutOfBoundsError", "UnsupportedError"]
