"""Compiles Triton kernels for the host's processor."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from triton.backends.compiler import BaseBackend, GPUTarget, Language

from tilefuse._errors import UnsupportedError
from tilefuse._triton_compat import backends, frontend


@dataclasses.dataclass
class CpuOptions:
    """What Triton reads from a back end's options. Other GPU options are set beside these."""

    debug: bool = False
    sanitize_overflow: bool = True
    enable_fp_fusion: bool = False
    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    warp_size: int = 1
    launch_cooperative_grid: bool = False
    instrumentation_mode: str = ""
    arch: str = "cpu"
    backend_name: str = "cpu"
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4b15", "fp8e4b8", "fp8e4nv", "fp8e5", "fp8e5b16")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "ieee"
    # Each gives full precision.
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0

    def hash(self) -> str:
        return hashlib.sha256(repr(sorted(vars(self).items())).encode()).hexdigest()


def is_ignored(option: str) -> bool:
    """Whether `option` is a launch option that changes nothing on a CPU."""
    meaningful = ("debug", "sanitize_overflow", "enable_fp_fusion", "ir_override")
    return option in frontend.gpu_option_names() and option not in meaningful


@functools.cache
def _compiler_identity() -> str:
    from tilefuse import _core

    sources = [Path(path).read_bytes() for path in (frontend.__file__, __file__)]
    build = hashlib.sha256(b"".join([_core.build_id(), *sources])).hexdigest()
    return f"{_core.describe_host_cpu()} {build}"


def _compile(module: Any, metadata: dict[str, Any], contract: bool) -> bytes:
    """Returns the ELF object, then a zero byte, then JSON with the rest that `load` needs."""
    from tilefuse import _core

    ttir = str(module)
    metadata["name"], code, failures = _core.compile_triton_kernel(ttir, contract)
    metadata["shared"] = 1  # Bytes of shared memory. Occupancy formulas divide by it.
    return code + b"\0" + json.dumps([ttir, contract, failures]).encode()


def load(binary: bytes) -> Any:
    from tilefuse import _core

    code, _, rest = binary.rpartition(b"\0")
    ttir, contract, failures = json.loads(rest)
    return _core.TritonKernel(ttir, contract, code, failures)


@backends.concrete
class CpuBackend(BaseBackend):  # type: ignore[misc]
    binary_ext = "o"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        """Triton wants exactly one compiler for a target, so this one gives way to any other."""
        return bool(target.backend == frontend.CPU_TARGET.backend) and not backends.obstacle()

    def hash(self) -> str:
        return _compiler_identity()

    def parse_options(self, options: dict[str, Any]) -> CpuOptions:
        parsed = CpuOptions()
        for name in sorted(frontend.gpu_option_names()):
            given = options.get(name)
            setattr(parsed, name, getattr(parsed, name, None) if given is None else given)
        # It means nothing here, but a test on a CPU should fail where a GPU's launch would.
        if parsed.num_warps <= 0 or parsed.num_warps & (parsed.num_warps - 1):
            raise AssertionError("num_warps must be a power of 2")  # The type that Triton raises.
        parsed.enable_fp_fusion = frontend.fuses_multiply_add(options.get("enable_fp_fusion"))
        return parsed

    def add_stages(
        self, stages: dict[str, Any], options: CpuOptions, language: Language = Language.TRITON
    ) -> None:
        if language != Language.TRITON:
            raise UnsupportedError(
                "Gluon kernels describe a GPU's layouts, and cannot run on a CPU"
            )
        stages["ttir"] = lambda module, metadata: frontend.simplify_for_cpu(module)
        stages[self.binary_ext] = functools.partial(_compile, contract=options.enable_fp_fusion)

    def load_dialects(self, context: Any) -> None:
        """The back end reads text, and has no dialect of its own."""

    def get_module_map(self) -> dict[str, ModuleType]:
        return frontend.libdevice_map()

    def get_codegen_implementation(self, options: CpuOptions) -> dict[str, Callable[..., Any]]:
        from tilefuse._triton_compat.fp8 import convert_fp8e4b15

        return {"min_dot_size": lambda a, b: (1, 1, 1), "convert_custom_types": convert_fp8e4b15}

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()
