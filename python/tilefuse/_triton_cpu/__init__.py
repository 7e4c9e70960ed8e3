"""Triton's back end named `cpu`.

Triton imports `compiler` and `driver` whenever it is imported itself, so they import neither
PyTorch nor the native module until a kernel is compiled.
"""

# If this package is imported first, Triton must not find those two modules half made.
import triton  # noqa: F401
