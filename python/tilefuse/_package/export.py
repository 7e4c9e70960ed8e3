"""`tilefuse.export`."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from tilefuse import _cache, _core, _options
from tilefuse._errors import UnsupportedError
from tilefuse._import import import_graph
from tilefuse._kernels.ops import owning_new_records
from tilefuse._package import structure
from tilefuse._package.interface import Interface, check_tensor, port_of
from tilefuse._replacements.registry import apply_registered
from tilefuse._torch_compat import export_capture, export_sizes, export_tracing, tracing
from tilefuse._torch_compat.export_tracing import Input
from tilefuse._torch_compat.gpus import architecture_of
from tilefuse._torch_compat.storages import copy_of, memory_of


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of the core's Draft."""

    cpu: str
    gpu: int
    threads: int
    kernel_fusion: bool
    gpu_schedules: bool = False


def _settings(options: Mapping[str, Any] | None) -> Settings:
    given = dict(options or {})
    cpu = given.pop("cpu", _core.best_instruction_set())
    gpu = given.pop("gpu", None)
    threads = given.pop("threads", torch.get_num_threads())
    # The last two are how every export works, and are taken so that one dictionary serves both.
    if unknown := sorted(given.keys() - {"kernel_fusion", "strict", "freeze"}):
        raise ValueError(
            f"export has no option {unknown[0]!r}; its options are cpu, gpu, threads, kernel_fusion"
        )
    if cpu not in _core.instruction_sets():
        listed = ", ".join(_core.instruction_sets())
        raise ValueError(f"the option 'cpu' must be one of {listed}, not {cpu!r}")
    if gpu is not None and not re.fullmatch(r"sm_[1-9]\d\d?", str(gpu)):
        raise ValueError(f"the option 'gpu' must be an architecture such as 'sm_90', not {gpu!r}")
    if type(threads) is not int or not 1 <= threads <= 4096:
        raise ValueError(f"the option 'threads' must be from 1 to 4096, not {threads!r}")
    return Settings(cpu, int(gpu[3:]) if gpu else 0, threads, _options.resolve(given).kernel_fusion)


def export(
    model: torch.nn.Module | Callable[..., Any] | ExportedProgram,
    args: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    options: Mapping[str, Any] | None = None,
) -> None:
    """Compiles a model for inference into one file, which runs with no Python and no PyTorch.

    `args` and `kwargs` are example inputs, on which kernels are tuned. Neither they nor the model
    are changed. `dynamic_shapes` is as for `torch.export.export`.
    """
    with owning_new_records([]):
        write(model, args, kwargs or {}, dynamic_shapes, Path(path), _settings(options))


def write(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    path: Path,
    settings: Settings,
) -> None:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of example inputs, not a {type(args).__name__}")
    path.parent.stat()  # It is better to find out now than after compiling.
    with tracing.turn_to_trace(), _core.Progress("tracing"), torch.no_grad():
        captured = export_capture.capture(model, tuple(args), dict(kwargs), dynamic_shapes)
        leaves = [leaf for named in captured.arguments.items() for leaf in structure.leaves(*named)]
        traced = export_tracing.trace(
            captured, leaves, check=check_tensor, rewrite=apply_registered, slot=structure.Slot
        )
        _check_state(traced.state, traced.weights)
        with export_sizes.as_inputs(
            traced.module, captured.program, traced.inputs, captured.branches
        ) as sizes:
            imported = import_graph(traced.module)
            interface = _interface(traced, captured, sizes)

    changing = [*traced.inputs, *traced.state]
    inputs = [size.example for size in sizes] + [x.value for x in (*changing, *traced.weights)]
    weights = list(range(len(sizes) + len(changing), len(inputs)))
    gpu = _gpu_of(traced.devices)
    settings = dataclasses.replace(settings, gpu=gpu and (settings.gpu or gpu))

    def compile_for(chosen: Settings) -> tuple[_core.Draft, list[Any]]:
        draft = _core.Draft(imported.graph, weights, **vars(chosen), store=_cache.store())
        folding = draft.folding(imported.constants, imported.fallbacks)
        return draft, inputs + (folding(inputs.copy()) if folding else [])

    draft, values = compile_for(settings)
    tuned = []
    if draft.needs_tuning:
        # Code for another processor cannot be timed here, so this one's stands in for it.
        here = settings
        if not _core.has_instruction_set(here.cpu):
            here = dataclasses.replace(here, cpu=_core.best_instruction_set())
        if gpu and not _core.runs_gpu_code(gpu, here.gpu):
            here = dataclasses.replace(here, gpu=gpu)
        runnable, arguments = (draft, values.copy()) if here == settings else compile_for(here)
        for position, each in enumerate(changing, len(sizes)):
            arguments[position] = copy_of(each.value) if each.is_written else each.value
        tuned = runnable.tune(arguments, imported.constants)
    draft.write(path, interface, values, imported.constants, tuned)


def _names(inputs: Sequence[Input]) -> list[str]:
    return [each.name for each in inputs]


def _interface(
    traced: export_tracing.Traced,
    captured: export_capture.Captured,
    sizes: Sequence[export_sizes.Size],
) -> Interface:
    names = structure.output_names(traced.outputs, _names(traced.inputs))
    return Interface(
        f"Tilefuse {_core.version}, PyTorch {torch.__version__}",
        sizes,
        [port_of(x.name, x.fake, sizes, x.order, x.is_written) for x in traced.inputs],
        [port_of(name, fake, sizes) for name, fake in zip(names, traced.results, strict=True)],
        _names(traced.state),
        structure.dumps(
            captured.parameters, captured.arguments, captured.defaults, traced.fixed, traced.outputs
        ),
    )


def _gpu_of(devices: set[torch.device]) -> int:
    """The architecture of the model's GPU, or 0 if it uses none."""
    gpus = sorted(str(device) for device in devices if device.type == "cuda")
    if len(gpus) > 1:
        raise UnsupportedError(f"a package runs on one GPU, but the model uses {', '.join(gpus)}")
    return architecture_of(gpus[0]) if gpus else 0


def _check_state(state: Sequence[Input], weights: Sequence[Input]) -> None:
    def extent(tensor: torch.Tensor) -> range:
        return range(tensor.data_ptr(), tensor.data_ptr() + memory_of(tensor).nbytes)

    extents = [(each, extent(each.value)) for each in (*state, *weights)]
    for i, (changed, a) in enumerate(extents[: len(state)]):
        for other, b in extents[i + 1 :]:
            if a and b and a.start < b.stop and b.start < a.stop:
                raise UnsupportedError(
                    f"the model changes {changed.name!r}, which shares memory with {other.name!r}. "
                    "A package keeps each buffer by itself: register one, and view it in forward."
                )
