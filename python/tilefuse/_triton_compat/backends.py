"""Triton's table of back ends, which may hold someone else's for the CPU.

Triton fills the table while it imports ours, so it is looked up only when it is needed.
"""

import functools
import inspect
import warnings
from typing import Any, TypeVar

from triton.backends.compiler import BaseBackend

from tilefuse._triton_compat.frontend import CPU_TARGET

Class = TypeVar("Class", bound=type)

_ADVICE = "Uninstall one of the two."


def concrete(kind: Class) -> Class:
    """If a later Triton had one more abstract method, `import triton` would fail for everyone."""
    kind.__abstractmethods__ = frozenset()  # type: ignore[attr-defined]
    return kind


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("tilefuse.")


def _is_rival(compiler: Any) -> bool:
    return not _is_ours(compiler) and bool(compiler.supports_target(CPU_TARGET))


def _registered() -> list[Any]:
    from triton.backends import backends

    return list(backends.values())


def other_driver_is_active() -> bool:
    return any(each.driver.is_active() for each in _registered() if not _is_ours(each.driver))


def obstacle() -> str:
    """Why Triton would not compile for the CPU with Tilefuse. Empty if it would."""
    compilers = [each.compiler for each in _registered()]
    if rival := next(filter(_is_rival, compilers), None):
        return f"Triton uses {rival.__module__} for the CPU, and not Tilefuse. {_ADVICE}"
    if not any(map(_is_ours, compilers)):
        return (
            "Triton has not found Tilefuse's back end. Install Tilefuse with pip, and leave "
            "TRITON_BACKENDS_IN_TREE unset."
        )
    return ""


@functools.cache
def warn_if_another_is_hidden() -> None:
    """Triton imports every back end, but keeps only the last of each name."""
    for compiler in BaseBackend.__subclasses__():
        if not inspect.isabstract(compiler) and _is_rival(compiler):
            message = f"Triton uses Tilefuse for the CPU, and not {compiler.__module__}. {_ADVICE}"
            warnings.warn(message, stacklevel=1)
