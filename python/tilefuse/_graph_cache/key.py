"""Writes down all that the trace of a graph depends on, and refuses what it does not know."""

import dataclasses
import enum
import hashlib
import operator
import struct
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import torch
import triton
import triton.language as tl
from torch.fx import GraphModule, Node

from tilefuse import _core
from tilefuse._kernels import ops as kernel_ops
from tilefuse._torch_compat import trace_inputs
from tilefuse._torch_compat.guards import Guards
from tilefuse._torch_compat.trace_inputs import UncacheableError
from tilefuse._triton_compat import kernels as triton_kernels

# Equal text means an equal value, for these.
_LITERALS = {
    *(bool, int, str, bytes, type(None), type(...), range),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
}


class Key:
    """Raises an UncacheableError for a graph whose trace may depend on anything else."""

    def __init__(
        self, module: GraphModule, inputs: Sequence[Any], guards: Guards, options: object
    ) -> None:
        self.borrowed: list[object] = []
        """The user's objects that the key names. An entry refers to them by their positions."""
        self._digest = hashlib.sha256()
        self._targets: dict[Any, str] = {}
        self._held = set(map(id, trace_inputs.tensors_of(module).values()))
        self._add(options)
        self._add([triton.__version__, _core.describe_host_cpu(), trace_inputs.settings()])
        self._add(guards.known)
        self._add(trace_inputs.describe_inputs(module, inputs))
        self._add_graph(module)
        self.text = f"graph {self._digest.hexdigest()}"

    def _add(self, value: object) -> None:
        self._digest.update(self._spell(value).encode(errors="surrogatepass"))

    def _add_graph(self, module: object) -> None:
        if not isinstance(module, GraphModule):
            raise UncacheableError(f"it refers to a {type(module).__name__}")
        trace_inputs.check_module(module)
        for node in module.graph.nodes:
            target, args = node.target, node.args
            if node.op in ("get_attr", "call_module"):
                attribute = operator.attrgetter(str(target))(module)
                if id(attribute) not in self._held:
                    self._add_graph(attribute)
            elif target is kernel_ops.MUTATING:
                args = (kernel_ops.record_of(args[0]), *args[1:])
            elif node.op in ("call_function", "call_method"):
                if target not in self._targets:
                    self._targets[target] = trace_inputs.name_of(target)
                target = self._targets[target]
            notes = trace_inputs.notes_of(node)
            self._add([node.name, node.op, str(target), args, node.kwargs, notes])

    def _spell(self, value: Any) -> str:
        kind = type(value)
        if kind is Node:
            return f"%{value.name}"
        if kind in _LITERALS:
            return repr(value)
        if kind is float or kind is complex:  # Text would lose the sign of a NaN.
            return kind.__name__ + struct.pack("dd", value.real, value.imag).hex()
        if isinstance(value, tuple | list):
            if hasattr(value, "_fields"):
                self.borrowed.append(kind)
            items = ",".join(map(self._spell, value))
            return f"{kind.__qualname__}{getattr(value, '_fields', '')}({items})"
        if isinstance(value, dict):
            return f"dict{self._spell(list(value.items()))}"
        if isinstance(value, set | frozenset) and all(type(item) is str for item in value):
            return f"set{sorted(value)}"
        if kind is slice:
            return f"slice{self._spell((value.start, value.stop, value.step))}"
        if isinstance(value, PurePath):
            return repr(value)
        return self._spell_object(value)

    def _spell_object(self, value: Any) -> str:
        kind = type(value)
        is_ours = dataclasses.is_dataclass(kind) and kind.__module__.startswith("tilefuse.")
        if is_ours or kind is triton_kernels.TensorDescriptor:
            return f"{kind.__qualname__}{self._spell(vars(value))}"
        self.borrowed.append(value)
        if isinstance(value, enum.Enum):
            return f"{kind.__qualname__}.{value.name}={self._spell(value.value)}"
        if isinstance(value, tl.constexpr):
            return f"constexpr({self._spell(value.value)})"
        if kind is tl.dtype:
            return repr(value)
        if (described := triton_kernels.describe_function(value)) is not None:
            return self._spell(described)
        raise UncacheableError(f"it refers to a {kind.__qualname__}")
