"""The entry point that `torch.compile(..., backend="tilefuse")` finds."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule

from tilefuse import _cache, _core, _options, _overlap
from tilefuse._bugs.script import add_reproducer, add_run_reproducer
from tilefuse._errors import InternalError
from tilefuse._freeze import with_folded
from tilefuse._graph_cache.entries import Compiler, trace_or_load
from tilefuse._import import Importer, import_graph
from tilefuse._inspect.dump import Dump
from tilefuse._inspect.non_finite import narrowing
from tilefuse._inspect.recording import recordable
from tilefuse._kernels import ops as kernel_ops
from tilefuse._replacements.registry import apply_registered
from tilefuse._torch_compat import (
    aliased_outputs,
    forward_mode,
    launches,
    saved_tensors,
    threads,
    tracing,
)
from tilefuse._torch_compat.function_views import hide_bases_from_autograd
from tilefuse._torch_compat.resizing import keep_eagers_shortcuts
from tilefuse._torch_compat.row_masks import simplify_row_masks
from tilefuse._torch_compat.settings import cpu_precision
from tilefuse._triton_compat import cubin

# Dynamo imports this module when it looks the back end up, before it traces anything for it.
launches.install()
threads.install()


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    resolved = _options.resolve(options, mode)
    if forward_mode.is_on():
        return module.forward  # Only eager's own ops carry tangents.
    with kernel_ops.owning_records(module) as records:
        return _compile(module, example_inputs, resolved, records)


def _compile(
    module: GraphModule, example_inputs: Sequence[Any], options: _options.Options, records: object
) -> Callable[..., Any]:
    from_aten = partial(compile_aten, options=options, records=records)
    from_imported = partial(compile_imported, options=options, records=records)

    def trace_for(inputs: Sequence[Any], compiler: Compiler = from_aten) -> Callable[..., Any]:
        if any(isinstance(each, torch.Tensor) and each.is_cuda for each in inputs):
            cubin.prepare()
        with _core.Progress("tracing"), launches.tracing():
            return tracing.trace_to_aten(module, inputs, compiler)

    def trace(compiler: Compiler) -> tuple[Callable[..., Any], Any]:
        return _overlap.traced(lambda: trace_for(example_inputs, compiler), example_inputs)

    with launches.tracing():
        apply_registered(module)
        simplify_row_masks(module)
        keep_eagers_shortcuts(module)
        hide_bases_from_autograd(module)
    if options.inspects:
        compiled, assumptions = trace(from_aten)
    else:
        compiled, assumptions = trace_or_load(module, example_inputs, options, trace, from_imported)
    return _overlap.guarded(compiled, assumptions, module, example_inputs, trace_for)


def compile_aten(
    module: GraphModule,
    options: _options.Options,
    *,
    gpu_schedules: bool = False,
    own_matmuls: bool | None = None,
    records: object = None,
) -> tracing.Compiled:
    """Compiles a functional graph of ATen ops into a function from a list to a list.

    With `gpu_schedules`, CPU tensors are given the kernels that a GPU would be. `own_matmuls`
    overrules the choice between generated CPU matmuls and the library's.
    """
    return compile_imported(
        import_graph(module, options.dump),
        options,
        gpu_schedules=gpu_schedules,
        own_matmuls=own_matmuls,
        records=records,
        module=module,
    )


def compile_imported(
    imported: Importer,
    options: _options.Options,
    *,
    gpu_schedules: bool = False,
    own_matmuls: bool | None = None,
    records: object = None,
    module: GraphModule | None = None,
) -> tracing.Compiled:
    """The part of `compile_aten` that can start from the disk cache.

    It needs the FX graph only if `options.inspects`.
    """
    # A backward graph is imported with its forward graph, and may be compiled much later.
    imported.graph.deterministic |= torch.are_deterministic_algorithms_enabled()
    dump = Dump(options.dump) if options.dump else None
    if dump and module:
        dump.stage("aten", module.print_readable(print_output=False, include_stride=True))
    settings: dict[str, Any] = {
        "strict": options.strict,
        "kernel_fusion": options.kernel_fusion,
        "benchmark_fusion": options.benchmark_fusion,
        "threads": torch.get_num_threads(),
        "gpu_schedules": gpu_schedules,
        "own_matmuls": own_matmuls,
        "matmul_precision": cpu_precision("matmul"),
        "convolution_precision": cpu_precision("conv"),
        # Folded weights are no inputs that the user would know.
        "frozen": imported.weights if options.freeze and not options.nan_check else None,
        "trains": imported.weights is None,
        "spare": [] if options.nan_check else imported.private,
        "nan_check": bool(options.nan_check),
        "ignore_infinity": options.nan_check == "nan",
    }
    folder = dump.folder if dump else None
    try:
        executable = _core.compile(
            imported.graph,
            imported.constants,
            imported.fallbacks,
            observe=dump.stage if dump else None,
            tuning=_cache.tuning(),
            store=_cache.store(),
            **settings,
        )
    except InternalError as error:
        add_reproducer(error, imported.graph, settings, folder)
        raise
    vars(executable)["records"] = records  # A fallback may look a launch up by its number.
    executable.cuda_graphs = options.cuda_graphs
    # Hooks may give a saved tensor back in any layout, as `save_on_cpu` does when it pins memory.
    executable.conforms_inputs = imported.is_backward
    if dump:
        dump.kernel_scripts(executable.kernels())

    # Not the importer itself, which would keep the trace alive.
    values = (imported.constants, imported.fallbacks, imported.examples)
    on_bug = partial(add_run_reproducer, imported.graph, values, settings, folder)
    run = recordable(executable, imported.is_backward, on_bug)
    if options.nan_check and module:
        run = narrowing(run, module, imported.call_names, executable.inspection.written_inputs)
    elif imported.private:
        written = set(executable.inspection.written_inputs)
        run = saved_tensors.with_sole_use(run, [i for i in imported.private if i in written])
    return aliased_outputs.with_related_outputs(
        with_folded(run, executable.folding), imported.families
    )
