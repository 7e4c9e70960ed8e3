"""How Triton specializes a kernel for the arguments of a launch."""

import dataclasses
import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import jit
from triton.runtime.errors import OutOfResources, PTXASError

from tilefuse._torch_compat import gpus
from tilefuse._triton_compat import frontend

# The errors for which Triton's autotuner passes a config over.
UNFIT_CONFIG: tuple[type[Exception], ...] = (
    CompileTimeAssertionFailure,
    OutOfResources,
    PTXASError,
)

# Options that only Triton's CUDA back end reads, and that the core has no field for.
_OTHER_OPTIONS = ("extern_libs", "ptx_version", "ptx_options", "sched4reg", "ir_override")


def spell(value: Any) -> str:
    """Text that differs for any two compile-time values that could give different code."""
    if isinstance(value, jit.JITCallable):
        return str(value.cache_key)
    if isinstance(value, tl.constexpr):
        return f"constexpr({spell(value.value)})"
    if isinstance(value, tuple | list):
        return f"{getattr(value, '_fields', '')}({', '.join(map(spell, value))})"
    return repr(value)


def target_of(device: torch.device) -> GPUTarget:
    if device.type == "cpu":
        return frontend.CPU_TARGET
    return frontend.cuda_target(gpus.architecture_of(device))


def identity_of(kernel: Any) -> str:
    """Covers the source of the kernel and of its helpers, and the globals that they use."""
    key = f"{triton.__version__} {kernel.cache_key}"
    for (name, _), (value, scope) in kernel.used_global_vals.items():
        if name not in scope or scope[name] != value:
            raise RuntimeError(
                f"The global variable {name} has changed since Triton first read {kernel.__name__}"
            )
    return key


@dataclasses.dataclass(frozen=True)
class Address:
    """Stands for a tensor, of which Triton asks only this."""

    dtype: torch.dtype
    aligned: bool

    def data_ptr(self) -> int:
        return 0 if self.aligned else 1


@dataclasses.dataclass(frozen=True)
class Variant:
    """A kernel's TTIR for one specialization, and the options to compile it with."""

    ttir: str
    # Triton's type of each argument, with tuples nested as in the arguments.
    signature: Mapping[str, Any]
    num_warps: int
    num_stages: int
    num_ctas: int
    max_registers: int
    contract: bool
    flush_denormals: bool
    cooperative: bool
    other_options: str


def specialize(
    kernel: Any, arguments: Mapping[str, Any], options: Mapping[str, Any], target: GPUTarget
) -> Variant:
    """The variant that a launch with these arguments would run. Tensors are `Address`es."""
    known = vars(kernel).setdefault("_tilefuse_variants", {})
    if target not in known:
        backend = make_backend(target)
        binder = jit.create_function_from_signature(kernel.signature, kernel.params, backend)
        known[target] = backend, binder, {}
    backend, binder, variants = known[target]

    call = inspect.BoundArguments(kernel.signature, dict(arguments))
    bound, kinds, _ = binder(*call.args, **call.kwargs)
    options = {**options, "debug": options.get("debug", kernel.debug) or knobs.runtime.debug}
    parsed, signature, constexprs, attrs = kernel._pack_args(backend, options, bound, kinds, {})
    environment = sorted(get_cache_invalidating_env_vars().items())
    key = (identity_of(kernel), spell(kinds), spell([*vars(parsed).items(), *environment]))
    if key not in variants:
        others = {name: options[name] for name in _OTHER_OPTIONS if options.get(name) is not None}
        variants[key] = Variant(
            frontend.ttir_of(kernel, signature, constexprs, attrs, target, options),
            signature,
            parsed.num_warps,
            parsed.num_stages,
            parsed.num_ctas,
            getattr(parsed, "maxnreg", None) or 0,
            bool(parsed.enable_fp_fusion),
            bool(getattr(parsed, "enable_reflect_ftz", False)),
            bool(parsed.launch_cooperative_grid),
            json.dumps(others, sort_keys=True) if others else "",
        )
    variant: Variant = variants[key]
    return variant


def parameters(kind: Any, value: Any, target: GPUTarget) -> Iterator[tuple[Any, str]]:
    """The TTIR's parameters for an argument of Triton's type `kind`: each a leaf and its type."""
    if isinstance(kind, tuple):
        for item_kind, item in zip(kind, value, strict=True):
            yield from parameters(item_kind, item, target)
    elif kind.startswith("tensordesc"):
        rank = len(value.shape)
        if target.backend == "cuda" and target.arch >= 90:
            yield value, "tensormap"
        else:
            base, *numbers = frontend.descriptor_parameters(value)[: -2 * rank]
            yield base, "*"
            yield from ((number, "i64") for number in numbers[: 2 * rank])
            yield from ((flag, "i1") for flag in numbers[2 * rank :])
        yield from ((size, "i32") for size in value.shape)
        yield from ((stride, "i64") for stride in value.strides)
    elif kind != "constexpr":
        yield value, kind


def launch_eagerly(
    kernel: Any, grid: Sequence[int], arguments: Mapping[str, Any], options: Mapping[str, Any]
) -> None:
    # A parameter such as `num_warps` is an option too only if it is passed by name.
    positional = {name: value for name, value in arguments.items() if name not in options}
    call = inspect.BoundArguments(kernel.signature, positional)
    kernel[tuple(grid)](*call.args, **call.kwargs, **options)
