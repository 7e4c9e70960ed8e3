"""What AOTAutograd assumes about the memory of a graph's inputs.

It takes inputs to be apart, unless they share a storage and one of them is written. Those it
merges into one input, of which they are views at the offsets that they had then. Dynamo guards
neither assumption.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
import torch._dynamo  # In PyTorch 2.11, AOTAutograd cannot be imported before it.
from torch._functorch._aot_autograd import descriptors, runtime_wrappers
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from tilefuse._torch_compat import storages
from tilefuse._torch_compat.nodes import graphs_in


@dataclass
class Assumptions:
    """Inputs go by their positions in the flattened arguments of Dynamo's graph."""

    written: frozenset[int] = frozenset()
    merged: dict[int, int] = field(default_factory=dict)
    """For each input that was merged, the first of those that it was merged with."""


@dataclass
class _Observer:
    found: Assumptions
    are_apart: Callable[[Assumptions], bool]
    until_traced: contextlib.ExitStack


_observer: ContextVar[_Observer | None] = ContextVar("tilefuse_aliasing", default=None)


@contextlib.contextmanager
def observe(are_apart: Callable[[Assumptions], bool]) -> Iterator[Assumptions]:
    """Put this around a call of AOTAutograd. Nothing is merged if `are_apart` sees no need."""
    _install()
    found = Assumptions()
    with contextlib.ExitStack() as stack:
        stack.callback(_observer.reset, _observer.set(_Observer(found, are_apart, stack)))
        yield found


@functools.cache
def _install() -> None:
    stock = runtime_wrappers.merge_view_inputs

    def merge(config: Any, inputs: Any, names: Any, facts: Any, **settings: Any) -> Any:
        observer = _observer.get()
        if observer is None or names is None:
            return stock(config, inputs, names, facts, **settings)
        _observer.set(None)  # Any other graph that is traced meanwhile is not ours.
        positions = {
            i: name.idx
            for i, name in enumerate(names)
            if isinstance(name, descriptors.PlainAOTInput)
        }
        found = observer.found
        found.written = frozenset(p for i, p in positions.items() if facts[i].mutates_data)
        with unset_fake_temporarily():
            if not found.written or observer.are_apart(found):
                return inputs, names, None
        try:
            merged = stock(config, inputs, names, facts, **settings)
        except AssertionError:
            # That is how it refuses views of another dtype, and others that it cannot rebuild.
            return inputs, names, None
        # An output that views an input would repeat, on that input, steps that start from the base.
        no_replay = torch._functorch.config.patch(view_replay_for_aliased_outputs=False)
        observer.until_traced.enter_context(no_replay)
        firsts: dict[int, int] = {}
        for i, place in enumerate(merged[2] or ()):
            if isinstance(place, tuple) and i in positions:
                found.merged[positions[i]] = firsts.setdefault(place[0], positions[i])
        return merged

    runtime_wrappers.merge_view_inputs = merge  # type: ignore[assignment]


def dense_parts(value: Any) -> Sequence[torch.Tensor]:
    """The tensors of common dtypes that hold an input's elements."""
    if not isinstance(value, torch.Tensor):
        return ()
    if is_traceable_wrapper_subclass(value):
        inner = (getattr(value, name) for name in value.__tensor_flatten__()[0])
        return [part for each in inner for part in dense_parts(each)]
    if (
        value.layout != torch.strided
        or value.is_nested
        or value.is_quantized
        or value.device.type not in ("cpu", "cuda")
        or type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    ):
        return ()
    if value.is_complex():
        return [torch.view_as_real(value.conj() if value.is_conj() else value)]
    is_rare = value.element_size() == 1 and value.dtype not in (torch.bool, torch.uint8, torch.int8)
    return [value.view(torch.uint8) if is_rare else value]


def place_of(tensor: torch.Tensor, identities: dict[int, int]) -> tuple[Any, ...]:
    """All that the code for a merged input depends on. `identities` numbers what is shared."""

    def number(key: int) -> int:
        return identities.setdefault(key, len(identities))

    base = tensor._base
    whole = (
        tensor.untyped_storage().nbytes()
        if base is None
        else (number(id(base)), base.dtype, base.requires_grad, *_geometry(base))
    )
    return number(storages.identity_of(tensor)), number(id(tensor)), whole, *_geometry(tensor)


def _geometry(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def reads_numbers_from_data(module: torch.fx.GraphModule) -> bool:
    """Whether Dynamo's graph has an `item()`, or a size that depends on a tensor's contents."""
    return any(
        node.meta.get("unbacked_bindings") or node.target == "item"
        for part in graphs_in(module)
        for node in part.graph.nodes
    )
