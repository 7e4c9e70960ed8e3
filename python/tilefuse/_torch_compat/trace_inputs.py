"""What AOTAutograd's trace of one of Dynamo's graphs depends on, as plain values."""

import os
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
import torch._inductor.config
import torch.fx.experimental._config
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node

from tilefuse._torch_compat import origins
from tilefuse._torch_compat.storages import identity_of
from tilefuse._torch_compat.symbols import Symbolic


class UncacheableError(Exception):
    """Says why the trace of a graph cannot be kept for another process, or taken from one."""


_PACKAGE = Path(torch.__file__).parent

# What these modules' functions do follows from their arguments, the settings and the version.
_MODULES = {
    *("builtins", "math", "operator", "_operator"),
    *("torch", "torch._tensor", "torch.functional", "torch.nn.functional", "torch._refs"),
    *("torch._C", "torch._C._nn", "torch._C._fft", "torch._C._linalg", "torch._C._special"),
    *("torch._C._autograd", "torch._C._functorch", "torch._functorch.predispatch"),
    *("torch.amp.autocast_mode", "torch.autograd.grad_mode", "torch.nn.attention"),
}
# All that these run is in their subgraphs. Others look functions up in tables of the process.
_HIGHER_ORDER = {
    *("cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention"),
    *("autograd_function_apply", "tag_activation_checkpoint", "wrap"),
}
# Dynamo's notes on a node that follow from the rest of the key, or that the trace does not read.
_IDLE_NOTES = {
    *("example_value", "val", "grapharg", "unbacked_bindings", "creation_timestamp"),
    *("nn_module_stack", "source_fn_stack", "from_node", "seq_nr"),
}
_IDLE_MODULE_NOTES = {"dynamo_flat_name_to_original_fqn", "dynamo_compile_id", "backend_id"}
_VARIABLES = ("TORCH_", "PYTORCH_", "ATEN_", "ONEDNN_", "DNNL_", "MKLDNN_", "CUDNN_")
# Those of torch._C's `_get_*` functions that can change an op's decomposition or its strides.
_SWITCHES = ("sdp", "cudnn", "mkldnn", "nnpack", "deterministic", "reduction", "preferred")
# These need arguments, or raise once the newer way to set a precision has been used.
_NOT_SWITCHES = ("reserve_space", "tf32")


def _is_covered(function: Any) -> bool:
    """Whether versions settle what it does. A function of the user's may have taken its name."""
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType):
        return function.__objclass__ is torch._C.TensorBase
    is_listed = getattr(function, "__module__", None) in _MODULES
    if isinstance(function, types.FunctionType):
        file = Path(function.__code__.co_filename)
        is_our_rewrite = file.is_relative_to(Path(__file__).parent) and not function.__closure__
        return is_our_rewrite or (is_listed and file.is_relative_to(_PACKAGE))
    is_builtin = isinstance(function, types.BuiltinFunctionType) or function in (torch.Size, slice)
    return is_listed and is_builtin


def name_of(target: Any) -> str:
    """A node's function or method, if no code of the user's can be behind it."""
    if isinstance(target, str):
        method = getattr(torch.Tensor, target, None)
        name, is_known = f"Tensor.{target}", method is None or _is_covered(method)
    elif isinstance(target, OpOverload | OpOverloadPacket):
        name, is_known = str(target), str(target).startswith(("aten.", "prims."))
    elif isinstance(target, HigherOrderOperator):
        name, is_known = f"higher_order.{target.name()}", target.name() in _HIGHER_ORDER
    else:
        parts = (getattr(target, part, "") for part in ("__module__", "__qualname__", "__name__"))
        name, is_known = " ".join(map(str, parts)), _is_covered(target)
    if not is_known:
        raise UncacheableError(f"it calls {name.split()[-1]}, whose code the key cannot cover")
    return name


def notes_of(node: Node) -> dict[str, Any]:
    notes = {name: note for name, note in node.meta.items() if name not in _IDLE_NOTES}
    return notes | {"origin": origins.origin_of(node)}


def check_module(module: GraphModule) -> None:
    if unknown := module.meta.keys() - _IDLE_MODULE_NOTES:  # Such as a checkpoint's policy.
        raise UncacheableError(f"it has a {min(unknown)}")


def tensors_of(module: GraphModule) -> dict[str, torch.Tensor]:
    """Those that a graph holds itself, as an optimizer's does. They go before its inputs."""
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def describe_inputs(module: GraphModule, inputs: Sequence[Any]) -> list[Any]:
    named = [(name, tensor, tensor) for name, tensor in tensors_of(module).items()]
    for node, value in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
        source = getattr(node, "_dynamo_source", None)
        named.append((source.name if source else "", value, node.meta.get("example_value", value)))
    storages: dict[int, int] = {}
    identities: dict[int, int] = {}
    described: list[Any] = []
    for name, value, example in named:
        if isinstance(value, torch.SymInt):
            described.append(str(value))
            continue
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            raise UncacheableError(f"one of its inputs is a {type(value).__name__}")
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            raise UncacheableError("one of its inputs is not a dense tensor")
        base = value._base
        described += [
            (name, type(value).__name__, value.dtype, value.device, value.is_leaf),
            getattr(value, "grad_dtype", None) if value.is_leaf else None,
            (torch._C._dispatch_keys(value).raw_repr(), value.requires_grad),
            None if base is None else (base.dtype, base.requires_grad, base.is_leaf),
            _geometry(value, example),
            storages.setdefault(identity_of(value), len(storages)),
            identities.setdefault(id(value), len(identities)),
        ]
    return described


def _geometry(tensor: torch.Tensor, example: torch.Tensor) -> list[Any]:
    given, traced = ([*t.shape, *t.stride(), t.storage_offset()] for t in (tensor, example))
    hints = [n.node.hint if isinstance(n, torch.SymInt) else n for n in traced]
    if len(hints) != len(given) or any(
        hint not in (None, given[i]) for i, hint in enumerate(hints)
    ):
        raise UncacheableError("it changes the sizes or strides of an input")
    is_static = not any(isinstance(number, torch.SymInt) for number in traced)
    return [*traced, tensor.untyped_storage().nbytes()] if is_static else list(map(str, traced))


def settings() -> list[Any]:
    _check_nothing_intercepts_ops()
    switches = {
        name: repr(getter())
        for name, getter in vars(torch._C).items()
        if name.startswith("_get_")
        and any(word in name for word in _SWITCHES)
        and not any(word in name for word in _NOT_SWITCHES)
    }
    precisions = [
        torch._C._get_fp32_precision_getter(backend, op)
        for backend in ("cuda", "mkldnn")
        for op in ("matmul", "conv", "rnn")
    ]
    einsum = torch.backends.opt_einsum
    return [
        (str(torch.__version__), torch.version.git_version, torch.version.cuda, sys.version),
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()),
        [(torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")],
        (torch.is_autocast_cache_enabled(), torch._C._is_view_replay_enabled()),
        (torch.get_default_dtype(), torch._C._get_default_device(), torch.get_num_threads()),
        (einsum.is_available(), einsum.enabled, einsum.strategy),
        sorted((name, text) for name, text in os.environ.items() if name.startswith(_VARIABLES)),
        *(sorted(switches.items()), precisions, _configs(), _gpus()),
    ]


def _check_nothing_intercepts_ops() -> None:
    if torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack():
        raise UncacheableError("a mode of the user's is active")
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        raise UncacheableError("it is inside a transform of torch.func")
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    if any(isinstance(hook, GraphModule) for hook in hooks or ()):
        raise UncacheableError("hooks for saved tensors would be traced into it")
    for registered in torch.library._impls:
        if registered.startswith("aten/") and ("/Auto" in registered or "/Comp" in registered):
            raise UncacheableError(f"{registered} is implemented in Python")
    if torch._functorch.config._sync_decision_cross_ranks:
        raise UncacheableError("the other ranks would wait for its trace")


def _configs() -> list[Any]:
    inductor = torch._inductor.config
    tracers: list[Any] = [torch._functorch.config, torch.fx.experimental._config]
    frontends: list[Any] = [torch._dynamo.config, torch.compiler.config]
    # Dynamo's other values are paths, and sets of objects whose effect shows in the graph.
    numbers = [
        {
            name: value
            for name, value in config.get_config_copy().items()
            if isinstance(value, int | float | str | None) and "_dir" not in name
        }
        for config in frontends
    ]
    return [
        *numbers,
        *(config.get_config_copy() for config in tracers),
        (inductor.fallback_random, inductor.post_grad_fusion_options),
    ]


def _gpus() -> list[Any]:
    # A trace with CUDA tensors has begun by initializing CUDA.
    if not torch.cuda.is_initialized():
        return []
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [
        (torch.cuda.current_device(), torch.backends.cudnn.version()),
        *((gpu.name, gpu.major, gpu.minor, gpu.multi_processor_count) for gpu in gpus),
    ]


def path_of_op(value: object) -> str | None:
    """Where it is under `torch.ops`, if it is an op."""
    if isinstance(value, HigherOrderOperator):
        return f"higher_order.{value.name()}"
    return str(value) if isinstance(value, OpOverload | OpOverloadPacket) else None


def belongs_to_a_trace(value: object) -> bool:
    return isinstance(value, FakeTensor | Symbolic | Node)
