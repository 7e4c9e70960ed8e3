"""Storages as AOTAutograd's functionalization sees them.

Functionalization gives each storage a series of values, and computes every view from the latest.
It has no way to ask for a view's storage as a tensor (`_base` misses `detach()` and views of
another dtype), so we note the first tensor made on each. It also lets an op in place change the
strides of a storage's value, which a kernel would notice, so we undo that.

Both happen only inside `tracing()`, on the thread that entered it.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental import proxy_tensor

from tilefuse._torch_compat import symbols
from tilefuse._torch_compat.storages import identity_of

_is_tracing = ContextVar("tilefuse_is_tracing", default=False)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Put this around a call of AOTAutograd."""
    _install()
    token = _is_tracing.set(True)
    try:
        yield
    finally:
        _is_tracing.reset(token)


def is_tracing() -> bool:
    return _is_tracing.get()


def _storage_of(tensor: Any) -> int:
    return identity_of(tensor.elem)


def _strides(tensor: torch.Tensor) -> list[Any]:
    """Those of the axes along which they matter."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in axes if not symbols.known_equal([size], [1])]


class Root:
    """A storage, as the first tensor that was made on it."""

    def __init__(self, tensor: Any, is_given: bool) -> None:
        self.tensor = tensor
        # Its first value, if it was handed to the traced function and not made by an op.
        self._given = torch._from_functional_tensor(tensor.elem) if is_given else None

    def contents(self) -> torch.Tensor:
        value: torch.Tensor = self.tensor.from_functional()
        return torch.view_as_real(value) if value.is_complex() else value

    def update(self, value: torch.Tensor) -> None:
        self._replace(torch.view_as_complex(value) if self.tensor.is_complex() else value)

    def locate(self, view: Any) -> list[Any]:
        """A view's offset from the root in its own elements, then its sizes, then its strides."""
        root, view = self.tensor.from_functional(), view.from_functional()
        start = root.storage_offset()
        if root.element_size() != view.element_size():
            start = start * root.element_size() // view.element_size()
        return [symbols.settled(view.storage_offset() - start), *view.shape, *view.stride()]

    def home(self, is_written: bool) -> torch.Tensor | None:
        """The graph input that this storage is, if a launch must be told to run on its memory.

        An input may be a view of more memory than the graph knows of, which a kernel can reach.
        """
        if self._input_name() is None or self.tensor.is_complex():
            return None
        if self.tensor.from_functional() is self._given:
            return self._given if is_written else None
        # The backward pass may run long after, when the caller has put something else there.
        return None if _in_backward() else self._given

    def is_primal(self) -> bool:
        if proxy_tensor.get_proxy_mode() is None:
            return self._given is not None
        return not (self._input_name() or "tangents").startswith("tangents")

    def restore_strides(self) -> None:
        value = self.tensor.from_functional()
        if value.layout != torch.strided or not symbols.known_equal(value.shape, self.tensor.shape):
            return
        if not symbols.known_equal(_strides(value), _strides(self.tensor)):
            blank = value.new_empty_strided(value.shape, self.tensor.stride())
            self._replace(torch.ops.aten.copy.default(blank, value))

    def _replace(self, value: torch.Tensor) -> None:
        self.tensor.replace_(value)
        self.tensor.mark_mutation_hidden_from_autograd()
        self.tensor.commit_update()
        self.tensor.sync()

    def _input_name(self) -> str | None:
        mode = proxy_tensor.get_proxy_mode()
        if mode is None or self._given is None:
            return None
        slot: Any = proxy_tensor.get_proxy_slot(self._given, mode.tracer, None)
        node = slot and slot.proxy.node
        return str(node.name) if node and node.op == "placeholder" else None


def is_joint() -> bool:
    """Whether the graph that is being traced will be split into a forward and a backward one."""
    mode: Any = proxy_tensor.get_proxy_mode()
    inputs = mode.tracer.graph.find_nodes(op="placeholder") if mode is not None else []
    return any(node.name.startswith("tangents") for node in inputs)


def _in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


class Storages:
    """Those of one FunctionalTensorMode."""

    def __init__(self) -> None:
        self._roots: dict[int, Root] = {}
        self.depth = 0  # Of ops that are being functionalized.

    @staticmethod
    def of(mode: FunctionalTensorMode) -> "Storages":
        if "_tilefuse_storages" not in vars(mode):
            vars(mode)["_tilefuse_storages"] = Storages()
        storages: Storages = vars(mode)["_tilefuse_storages"]
        return storages

    def note(self, tensor: Any, is_given: bool = False) -> Root:
        key = _storage_of(tensor)
        if key not in self._roots:
            self._roots[key] = Root(tensor, is_given)
        return self._roots[key]

    def root_of(self, tensor: Any) -> Root:
        root = self.note(tensor if tensor._base is None else tensor._base)
        key = _storage_of(tensor)
        if _storage_of(root.tensor) != key:  # `set_` has moved one of them to other memory.
            root = self._roots[key] = Root(tensor, is_given=False)
        return root

    def inputs(self, device: torch.device) -> list[torch.Tensor]:
        """The caller's tensors on a device, other than those that nothing can be written to."""
        tensors = [root.tensor for root in self._roots.values() if root.is_primal()]
        return [
            tensor
            for tensor in tensors
            if tensor.device == device
            and not tensor.is_complex()
            and not any(symbols.known_equal([stride], [0]) for stride in _strides(tensor))
        ]


def register_rule(op: Any, rule: Callable[..., None], library: torch.library.Library) -> None:
    """`rule(storages, *args)` functionalizes `op`. The ops that it calls go to the graph."""

    def dispatch(mode: Any, _op: Any, _types: Any, args: Any, _kwargs: Any) -> None:
        number, tensors, *rest = args
        with mode:  # A constant of the graph is not functional yet.
            tensors = [
                t if isinstance(t, FunctionalTensor) else FunctionalTensor.to_functional(t)
                for t in tensors
            ]
        rule(Storages.of(mode), number, tensors, *rest)

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, dispatch, lib=library)


def _written_tensors(op: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    for position, parameter in enumerate(op._schema.arguments):
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            value = args[position] if position < len(args) else kwargs.get(parameter.name)
            values = value if isinstance(value, list | tuple) else [value]
            yield from (v for v in values if isinstance(v, FunctionalTensor))


@functools.cache
def _install() -> None:
    make = FunctionalTensor.__new__
    dispatch = FunctionalTensorMode.__torch_dispatch__

    def make_and_note(cls: Any, elem: Any, mode: Any) -> Any:
        tensor = make(cls, elem, mode)
        if _is_tracing.get() and elem.layout == torch.strided:
            storages = Storages.of(mode)
            storages.note(tensor, is_given=storages.depth == 0)
        return tensor

    def dispatch_keeping_strides(
        mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not _is_tracing.get():
            return dispatch(mode, op, types, args, kwargs)
        storages = Storages.of(mode)
        storages.depth += 1
        try:
            result = dispatch(mode, op, types, args, kwargs)
        finally:
            storages.depth -= 1
        changes_data = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if changes_data and result is not NotImplemented:
            for tensor in _written_tensors(op, args, kwargs or {}):
                if tensor.layout == torch.strided:
                    storages.root_of(tensor).restore_strides()
        return result

    FunctionalTensor.__new__ = staticmethod(make_and_note)  # type: ignore[method-assign]
    FunctionalTensorMode.__torch_dispatch__ = dispatch_keeping_strides  # type: ignore[assignment]
