"""Turns TTIR text into cubins with Triton's CUDA back end."""

import functools
import json
import os
import pickle
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import triton
from triton import knobs
from triton._C import libtriton
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend
from triton.runtime.errors import OutOfResources, PTXASError

from tilefuse import _cache, _core
from tilefuse._errors import UnsupportedError
from tilefuse._torch_compat import gpus
from tilefuse._triton_compat import frontend

_HASHING = threading.Lock()


@dataclass(frozen=True)
class Request:
    """The fields of the core's cuda::Request."""

    ttir: str
    device: int = 0
    architecture: int = 0
    num_warps: int = 4
    num_stages: int = 1
    num_ctas: int = 1
    max_registers: int = 0
    contract: bool = False
    flush_denormals: bool = False
    cooperative: bool = False
    other_options: str = ""
    may_fail: bool = False


@dataclass(frozen=True)
class Compiled:
    """The fields of the runtime's CudaCode."""

    cubin: bytes
    entry: str
    num_warps: int
    shared_bytes: int
    num_ctas: int
    scratch_bytes: int
    cooperative: bool
    tensor_maps: Sequence[tuple[int, int, int, bool, list[int]]] = ()
    refusal: str = ""
    starts_early: bool = False


def compile_all(requests: Sequence[Request]) -> list[Compiled]:
    """Gives one result per request.

    Triton has a cache too, but a process must hash all of Triton's files before it can use it.
    """
    store, toolchain = _cache.store(), _toolchain()
    targets = {request: _target_of(request) for request in requests}
    keys: dict[Request, str] = {}
    compiled: dict[Request, Compiled] = {}
    for request, target in targets.items():
        # Other options may name files, whose contents only Triton's key covers.
        if store and toolchain and not request.other_options:
            keys[request] = f"cubin {toolchain} {target} {replace(request, device=0)}"
            if (stored := store.get(keys[request])) is not None:
                compiled[request] = pickle.loads(stored)

    missing = {request: target for request, target in targets.items() if request not in compiled}
    for request, result in _compile_side_by_side(missing).items():
        compiled[request] = result
        # The cause of a refusal may not last: ptxas may have been killed.
        if store and request in keys and not result.refusal:
            store.put(keys[request], pickle.dumps(result))
    return [compiled[request] for request in requests]


@functools.cache
def prepare() -> None:
    """Has Triton hash its own files, which takes a second, while the caller traces a graph."""
    threading.Thread(target=_hash_triton, name="tilefuse-prepare").start()


def _hash_triton() -> None:
    """The first compile in a process does this, and each thread that began one would repeat it."""
    with _HASHING:
        triton.runtime.cache.triton_key()


def _compile_side_by_side(targets: Mapping[Request, GPUTarget]) -> dict[Request, Compiled]:
    """Triton's passes and ptxas run without the GIL."""
    compiled: dict[Request, Compiled] = {}
    if not targets:
        return compiled
    with _core.Progress("compiling kernels") as progress:
        _hash_triton()
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)), "tilefuse-compile")
        try:
            results = pool.map(_compile, targets.keys(), targets.values())
            for request in targets:
                progress.count(len(compiled), len(targets))
                compiled[request] = next(results)
        finally:
            pool.shutdown(cancel_futures=True)
    return compiled


def _toolchain() -> str | None:
    """What cubins depend on beside their requests. None if Triton should see every compile."""
    compilation, runtime = knobs.compilation, knobs.runtime
    watchers = (compilation.listener, getattr(runtime, "add_stages_inspection_hook", None))
    if compilation.always_compile or compilation.override or compilation.dump_ir or any(watchers):
        return None
    settings: list[Any] = [triton.__version__, sorted(get_cache_invalidating_env_vars().items())]
    files = [libtriton.__file__, *Path(triton.__file__).parent.glob("backends/nvidia/*/ptxas*")]
    # Reading some knobs runs the program that they name, so this reads what they were set to.
    for group in (compilation, knobs.nvidia, knobs.language, knobs.proton):
        for name, knob in group.knob_descriptors.items():
            value = vars(group).get(name, os.environ.get(knob.key))
            settings.append(value)
            if isinstance(value, str) and os.path.isfile(value):
                files.append(value)
    settings.append(getattr(compilation, "instrumentation_mode", None))
    return repr([*settings, *((each.st_size, each.st_mtime_ns) for each in map(os.stat, files))])


def _target_of(request: Request) -> GPUTarget:
    if not request.architecture and not torch.cuda.is_available():
        raise UnsupportedError("the graph has CUDA tensors, but PyTorch finds no GPU")
    return frontend.cuda_target(request.architecture or gpus.architecture_of(request.device))


def _compile(request: Request, target: GPUTarget) -> Compiled:
    options = {
        "num_warps": request.num_warps,
        "num_stages": request.num_stages,
        "num_ctas": request.num_ctas,
        "maxnreg": request.max_registers or None,
        "enable_fp_fusion": request.contract,
        "enable_reflect_ftz": request.flush_denormals,
        "launch_cooperative_grid": request.cooperative,
        **json.loads(request.other_options or "{}"),
    }
    early = _core.starting_early(request.ttir, target.arch, request.cooperative)
    with tempfile.TemporaryDirectory(prefix="tilefuse-") as folder:
        path = Path(folder, "kernel.ttir")
        path.write_text(early or request.ttir, encoding="utf-8")
        _run_ttir_passes(path, target, options)
        try:
            kernel = triton.compile(str(path), target=target, options=options)
        except (OutOfResources, PTXASError) as error:
            if not request.may_fail:
                raise
            return Compiled(b"", "", 0, 0, 0, 0, False, refusal=str(error))
    metadata = kernel.metadata
    if metadata.profile_scratch_size:
        raise UnsupportedError("Tilefuse cannot launch kernels that Triton's profiler instruments")
    return Compiled(
        cubin=kernel.kernel,
        entry=metadata.name,
        num_warps=metadata.num_warps,
        shared_bytes=metadata.shared,
        num_ctas=metadata.num_ctas,
        scratch_bytes=metadata.global_scratch_size or 0,
        cooperative=request.cooperative,
        tensor_maps=[
            _tensor_map(each) for each in getattr(metadata, "tensordesc_meta", None) or ()
        ],
        starts_early=early is not None,
    )


def _tensor_map(described: dict[str, Any]) -> tuple[int, int, int, bool, list[int]]:
    """The fields of CudaCode::TensorMapType."""
    from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST

    return (
        TMA_DTYPE_DEVICE_TO_HOST[described["elem_type"]],
        described["elem_size"],
        described["swizzle"],
        bool(described["fp4_padded"]),
        list(described["block_size"]),
    )


def _run_ttir_passes(path: Path, target: GPUTarget, options: dict[str, int | None]) -> None:
    """Rewrites the file with the passes that Triton skips when it starts from a file."""
    backend = make_backend(target)
    context = frontend.context_for(backend)
    module = ir.parse_mlir_module(str(path), context)
    module.context = context
    backend.make_ttir(module, {}, backend.parse_options(dict(options)), target.arch)
    # Ops without a location get the temporary file's, which would defeat Triton's cache.
    path.write_text(str(module).replace(str(path), path.name), encoding="utf-8")
