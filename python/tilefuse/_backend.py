"""The entry point that `torch.compile(..., backend="tilefuse")` finds."""

import itertools
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from tilefuse import _cache, _core, _options, _overlap
from tilefuse._freeze import with_folded
from tilefuse._graph_cache.entries import Compiler, trace_or_load
from tilefuse._import import Importer
from tilefuse._replacements.registry import apply_registered
from tilefuse._report import recording
from tilefuse._torch_compat import launches, tracing
from tilefuse._torch_compat.row_masks import simplify_row_masks

# Dynamo imports this module when it looks the back end up, before it traces anything for it.
launches.install()


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    resolved = _options.resolve(options, mode)
    from_aten = partial(compile_aten, options=resolved)

    def trace_for(inputs: Sequence[Any], compiler: Compiler = from_aten) -> Callable[..., Any]:
        with _core.Progress("tracing"), launches.tracing():
            return tracing.trace_to_aten(module, inputs, compiler)

    def trace(compiler: Compiler) -> tuple[Callable[..., Any], Any]:
        return _overlap.traced(lambda: trace_for(example_inputs, compiler), example_inputs)

    with launches.tracing():
        apply_registered(module)
        simplify_row_masks(module)
    if resolved.dump:
        compiled, assumptions = trace(from_aten)
    else:
        compiled, assumptions = trace_or_load(
            module, example_inputs, resolved, trace, partial(compile_imported, options=resolved)
        )
    return _overlap.guarded(compiled, assumptions, module, example_inputs, trace_for)


def compile_aten(
    module: GraphModule,
    options: _options.Options,
    *,
    gpu_schedules: bool = False,
    own_matmuls: bool | None = None,
) -> tracing.Compiled:
    """Compiles a functional graph of ATen ops into a function from a list to a list.

    With `gpu_schedules`, CPU tensors are given the kernels that a GPU would be. `own_matmuls`
    overrules the choice between generated CPU matmuls and the library's.
    """
    return compile_imported(
        Importer(module),
        options,
        gpu_schedules=gpu_schedules,
        own_matmuls=own_matmuls,
        observe=_writer(options.dump, module) if options.dump else None,
    )


def compile_imported(
    imported: Importer,
    options: _options.Options,
    *,
    gpu_schedules: bool = False,
    own_matmuls: bool | None = None,
    observe: Callable[[str, str], None] | None = None,
) -> tracing.Compiled:
    """The part of `compile_aten` that needs no FX graph, and so can start from the disk cache."""
    # A backward graph is imported with its forward graph, and may be compiled much later.
    imported.graph.deterministic |= torch.are_deterministic_algorithms_enabled()
    executable = _core.compile(
        imported.graph,
        imported.constants,
        imported.fallbacks,
        strict=options.strict,
        kernel_fusion=options.kernel_fusion,
        benchmark_fusion=options.benchmark_fusion,
        threads=torch.get_num_threads(),
        gpu_schedules=gpu_schedules,
        own_matmuls=own_matmuls,
        observe=observe,
        tuning=_cache.tuning(),
        store=_cache.store(),
        frozen=imported.weights if options.freeze else None,
    )
    executable.cuda_graphs = options.cuda_graphs

    def run(arguments: list[Any]) -> Sequence[Any]:
        if recording.steps is None:
            return executable(arguments)
        outputs, steps = executable.run_recorded(arguments)
        recording.steps.extend(steps)
        return list(outputs)

    return with_folded(run, executable.folding)


def _writer(parent: Path, module: GraphModule) -> Callable[[str, str], None]:
    """Writes each stage of one graph's compilation to a numbered file in a new folder."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="graph-", dir=parent))
    numbers = itertools.count()

    def write(stage: str, text: str) -> None:
        name = re.sub(r"\W+", "-", stage)[:100]
        (folder / f"{next(numbers):04}-{name}.txt").write_text(text)

    write("aten", module.print_readable(print_output=False, include_stride=True))
    return write
