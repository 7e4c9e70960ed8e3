"""PyTorch's ambient settings, as the compiler reads them, and the runtime on each call."""

from torch import _C
from torch.autograd import profiler

from tilefuse._torch_compat.storages import copy_of

TensorBase = _C.TensorBase
autocast_is_on = _C._is_any_autocast_enabled
no_autocast = _C._DisableAutocast
in_memory = copy_of  # For a tensor that is lazily negated or lazily all zeros.
# A look-up in this dict costs each call a tenth of what asking a function would.
profiler_state = vars(profiler)
PROFILER_FLAG = "_is_profiler_enabled"

# From (reduced precision is allowed, splitting is allowed) to MatmulPrecision::Reduction.
_REDUCTIONS = {(True, True): 0, (False, True): 1, (False, False): 2, (True, False): 2}


def suspend_autocast() -> object:
    """Turns autocast off for this thread, until the result's `__exit__` is called."""
    guard = _C._DisableAutocast()
    guard.__enter__()  # type: ignore[attr-defined, unused-ignore]
    return guard


def matmul_precision() -> tuple[bool, bool, int, int]:
    """The fields of the runtime's MatmulPrecision."""
    return (
        _C._get_fp32_precision_getter("cuda", "matmul") == "tf32",
        _C._get_cublas_allow_fp16_accumulation(),
        _REDUCTIONS[_C._get_cublas_allow_fp16_reduced_precision_reduction()],
        _REDUCTIONS[_C._get_cublas_allow_bf16_reduced_precision_reduction()],
    )


def cpu_precision(op: str) -> str:
    """In what oneDNN may multiply float32, for "matmul" or "conv"."""
    return str(_C._get_fp32_precision_getter("mkldnn", op))


def library_settings() -> int:
    """Changes when convolution or attention on a GPU would choose other kernels."""
    return hash(
        (
            _C._get_cudnn_enabled(),
            _C._get_cudnn_benchmark(),
            _C._get_cudnn_deterministic(),
            _C._get_deterministic_algorithms(),
            _C._get_fp32_precision_getter("cuda", "conv"),
            _C._get_fp32_precision_getter("cuda", "matmul"),
        )
    )
