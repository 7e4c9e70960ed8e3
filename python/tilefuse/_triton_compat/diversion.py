"""Takes launches over from Triton, for whoever is tracing."""

from collections.abc import Callable
from types import CodeType
from typing import Any

from triton.runtime import jit
from triton.runtime.autotuner import Autotuner, Heuristics

KERNEL_CLASSES = (jit.JITFunction, Autotuner, Heuristics)

# Each is given a kernel, a grid, args and kwargs, and says whether it has taken the launch over.
Diversion = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], bool]


def divertible(run: Callable[..., Any], divert: Diversion) -> Callable[..., Any]:
    """A kernel class's `run` method, which first offers each launch to `divert`."""

    def offer(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "grid" in kwargs and not kwargs.get("warmup"):
            rest = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
            if divert(kernel, kwargs["grid"], args, rest):
                return None
        return run(kernel, *args, **kwargs)

    return offer


def divert_launches(applies: Callable[[], bool], divert: Diversion) -> CodeType:
    """From now on, offers launches to `divert` whenever `applies()`, which must be quick.

    Returns the code that every launch then passes through. Heuristics stay as they are, because
    Dynamo traces their code for every back end.
    """

    def patch(kind: Any) -> None:
        plain, offering = kind.run, divertible(kind.run, divert)

        def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            return (offering if applies() else plain)(kernel, *args, **kwargs)

        kind.run = run

    patch(jit.JITFunction)
    patch(Autotuner)
    code: CodeType = Autotuner.run.__code__
    return code
