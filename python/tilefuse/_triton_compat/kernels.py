"""A user's kernel as Python sees it: its decorators and its arguments."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import triton.language as tl
from triton.runtime import jit
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import ConstexprFunction
from triton.tools.tensor_descriptor import TensorDescriptor

__all__ = ["Autotuner", "ConstexprFunction", "Heuristics", "TensorDescriptor"]


def is_kernel(value: object) -> bool:
    """Whether it is a `@triton.jit` function with no decorator around it."""
    return isinstance(value, jit.JITFunction)


def innermost(kernel: Any) -> Any:
    while isinstance(kernel, Autotuner | Heuristics):
        kernel = kernel.fn
    return kernel


def tuning_hooks(tuner: Any) -> list[Any]:
    """The user's functions that run around each trial."""
    hooks = [
        (tuner.user_defined_pre_hook, tuner.pre_hook),
        (tuner.user_defined_post_hook, tuner.post_hook),
    ]
    return [hook for is_users, hook in hooks if is_users]


def pruned_configs(tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    if len(tuner.configs) == 1:
        return list(tuner.configs)
    private = copy.copy(tuner)
    private.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return list(private.prune_configs(dict(kwargs)))


def make_descriptor(fields: Mapping[str, Any]) -> Any:
    """A TensorDescriptor, without the checks that need a real tensor."""
    descriptor = object.__new__(TensorDescriptor)
    vars(descriptor).update(fields)
    return descriptor


def map_leaves(function: Callable[[Any, str], Any], value: Any, name: str = "") -> Any:
    """Rebuilds a kernel's argument from `function(leaf, name)` of each tensor and number in it."""
    if isinstance(value, TensorDescriptor):
        fields = dict(vars(value), base=function(value.base, name))
        for field in ("shape", "strides"):
            fields[field] = list(map_leaves(function, tuple(fields[field]), f"{name}.{field}"))
        return make_descriptor(fields)
    if not isinstance(value, tuple):
        return function(value, name)
    items = [map_leaves(function, item, f"{name}[{i}]") for i, item in enumerate(value)]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def describe_function(value: object) -> list[Any] | None:
    """The source and the parameters of a `@triton.jit` function. None for anything else."""
    if not isinstance(value, jit.JITCallable):
        return None
    parameters = [
        (p.is_constexpr, p.do_not_specialize, p.do_not_specialize_on_alignment, p.annotation_type)
        for p in getattr(value, "params", ())
    ]
    return [value.__name__, value.cache_key, parameters]


def source_files(values: Iterable[object]) -> list[str]:
    """Where the `@triton.jit` functions among `values` are defined, and all that they call."""
    pending = list(values)

    class Callees(jit.DependenciesFinder):  # type: ignore[misc]
        def _update_hash(self, callee: object) -> None:
            pending.append(callee)

    files: dict[int, str] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, tl.constexpr):
            pending.append(value.value)
        elif isinstance(value, tuple):
            pending += value
        elif isinstance(value, jit.JITFunction) and id(value) not in files:
            files[id(value)] = value.fn.__code__.co_filename
            nonlocals = inspect.getclosurevars(value.fn).nonlocals
            Callees(value.__name__, value.__globals__, nonlocals, value.src).visit(value.parse())
    return list(files.values())
