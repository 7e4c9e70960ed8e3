"""Has `torch.export` capture a model, with its launches of Triton kernels."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree

from tilefuse._torch_compat import launches
from tilefuse._torch_compat.export_watch import Watch


@dataclass(frozen=True)
class Captured:
    program: ExportedProgram
    parameters: list[str]  # The names of those that may be passed by position.
    arguments: dict[str, Any]  # The example inputs by name, in the program's order.
    # Asserts what tracing assumed of the flattened inputs. A saved program has it only as code.
    guards: Callable[..., None] | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    branches: list[Any] = field(default_factory=list)  # As those of a Watch.


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Records launches, and keeps modules from choosing whole-layer ops that only PyTorch has."""
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    has_mkldnn = torch._C._get_mkldnn_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    torch._C._set_mkldnn_enabled(False)
    try:
        with launches.tracing():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(has_fast_path)
        torch._C._set_mkldnn_enabled(has_mkldnn)


def _with_signature(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's built-in functions have none."""
    try:
        inspect.signature(function)
    except ValueError:
        return lambda *args, **kwargs: function(*args, **kwargs)
    return function


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    """The modules that the function refers to are its children, so their buffers can be state."""
    module: torch.nn.Module = type(
        "Function", (torch.nn.Module,), {"forward": staticmethod(_with_signature(function))}
    )()
    reached = {"self": getattr(function, "__self__", None)}
    if inspect.isfunction(function):
        with contextlib.suppress(ValueError):  # A cell may be empty.
            variables = inspect.getclosurevars(function)
            reached = {**variables.globals, **variables.nonlocals}
    for name, value in reached.items():
        if isinstance(value, torch.nn.Module):
            module.add_module(f"{name}_" if hasattr(module, name) else name, value)
    return module


def _parameters(module: torch.nn.Module, count: int) -> list[str]:
    names: list[str] = []
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind == parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}.{i}" for i in range(count - len(names))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
    return names


def _apart(example: torch.Tensor) -> torch.Tensor:
    """A dense copy. Inputs that were one tensor at export would be taken for one ever after."""
    return example.detach().clone()


def _export(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> tuple[ExportedProgram, Watch]:
    watch = Watch(module)
    with tracing(), watch.watching():
        program = torch.export.export(
            module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False
        )
    watch.check(program)
    return program, watch


def capture(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> Captured:
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise ValueError("an ExportedProgram has its dynamic shapes already")
        return _of_program(model, args, kwargs)
    if not callable(model):
        kind = type(model).__name__
        raise TypeError(f"export takes a module, a function or an ExportedProgram, not a {kind}")

    model = getattr(model, "_orig_mod", model)  # What `torch.compile` wraps.
    module = model if isinstance(model, torch.nn.Module) else _as_module(model)
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # These look their tensors up by identity.
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    args, kwargs = _pytree.tree_map_only(torch.Tensor, _apart, (args, kwargs))
    try:
        program, watch = _export(module, args, kwargs, dynamic_shapes)
    except torch._dynamo.exc.UserError:
        # A GPU's attention may pad its mask, with guards that always hold but are not proved.
        tensors = filter(torch.is_tensor, _pytree.tree_leaves((args, kwargs)))
        if not any(tensor.is_cuda for tensor in tensors):
            raise
        with sdpa_kernel(SDPBackend.MATH):
            program, watch = _export(module, args, kwargs, dynamic_shapes)
    parameters = _parameters(module, len(args))
    keywords = program.call_spec.in_spec.child(1).context
    arguments = dict(zip(parameters, args, strict=False)) | {key: kwargs[key] for key in keywords}
    defaults = {
        name: each.default
        for name, each in inspect.signature(module.forward).parameters.items()
        if isinstance(each.default, bool | int | float | str | None)
    }
    return Captured(program, parameters, arguments, None, defaults, watch.branches)


def _of_program(
    program: ExportedProgram, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Captured:
    spec = program.call_spec.in_spec
    count, keywords = spec.child(0).num_children, spec.child(1).context
    signature: Any = program.module_call_graph[0].signature
    parameters = (signature.forward_arg_names or [f"args.{i}" for i in range(count)])[:count]
    given = dict(zip([*parameters, *keywords], args, strict=False)) | kwargs
    if len(args) + len(kwargs) != len(given) or given.keys() != {*parameters, *keywords}:
        raise TypeError(f"the ExportedProgram takes {', '.join([*parameters, *keywords])}")
    ordered = tuple(given[name] for name in parameters), {key: given[key] for key in keywords}
    if _pytree.tree_structure(ordered) != spec:
        raise TypeError("the example inputs are not nested as the ExportedProgram's were")
    guards: Any = getattr(program.module(), "_guards_fn", None) if program._guards_code else None
    arguments = {name: given[name] for name in (*parameters, *keywords)}
    return Captured(program, parameters, arguments, guards and guards.forward)
