"""Puts a launch's grid and arguments in an FX graph, which holds only nodes and plain literals."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Proxy
from torch.fx.proxy import TracerBase

from tilefuse._triton_compat.kernels import TensorDescriptor

_LITERALS = (int, float, str, types.NoneType, torch.dtype, torch.device, torch.Tensor, Proxy)


def named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a function the name that a graph's code will call it by."""
    function.__name__ = function.__qualname__ = name
    return function


def graphable(tracer: TracerBase, value: Any, enclosing: tuple[Any, ...] = ()) -> Any:
    """`value`, with a node that makes it in place of each part that FX cannot hold."""

    def part(item: Any) -> Any:
        return graphable(tracer, item, (*enclosing, value))

    def node(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Proxy:
        return tracer.create_proxy("call_function", function, part(args), part(kwargs))

    if isinstance(value, _LITERALS):
        return value
    if type(value) in (tuple, list, torch.Size):
        return (list if isinstance(value, list) else tuple)(map(part, value))
    if type(value) is dict:
        return {key: part(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return node(_constructor(type(value)), *value)
    if isinstance(value, TensorDescriptor):
        return node(_constructor(type(value)), **vars(value))
    if isinstance(value, functools.partial):
        return node(_constructor(functools.partial), value.func, *value.args, **value.keywords)
    if isinstance(value, types.FunctionType) and not any(value is outer for outer in enclosing):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        captured += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        if captured:
            return node(_maker_of(value), *captured)
    return node(named("constant", lambda: value))


def _constructor(kind: type) -> Callable[..., Any]:
    return named(f"make_{kind.__name__}", lambda *args, **kwargs: kind(*args, **kwargs))


def _maker_of(function: types.FunctionType) -> Callable[..., Any]:
    """A function that makes `function` again from new values of all that it has captured.

    A grid is usually a closure over sizes, which are proxies now and numbers when the graph runs.
    The maker is what Python compiles for a nested `def`, so Dynamo can trace it, with the user's
    code in place of that `def`'s.
    """
    cells = [f"cell{i:04}" for i in range(len(function.__closure__ or ()))]
    defaults = [f"default{i}" for i in range(len(function.__defaults__ or ()))]
    keywords = list(function.__kwdefaults__ or ())
    inner = [f"{name}={name}" for name in defaults] + ["*rest"]
    inner += [f"{name}={name}" for name in keywords]
    source = (
        f"def make_grid({', '.join(cells + defaults + keywords)}):\n"
        f"    def inner({', '.join(inner)}): return [{', '.join(cells)}]\n"
        f"    return inner\n"
    )
    scope: dict[str, Any] = {}
    exec(source, scope)
    code = scope["make_grid"].__code__
    constants = (function.__code__ if isinstance(c, types.CodeType) else c for c in code.co_consts)
    maker = types.FunctionType(code.replace(co_consts=tuple(constants)), function.__globals__)
    maker.__module__ = __name__
    return maker
