"""The two PyTorch ops that carry a launch through tracing.

`tilefuse.launch_` changes its tensors in place, as the kernel does. Functionalization turns it into
`tilefuse.launch`, which is pure. A kernel's argument is a pointer into a storage, so that op takes
whole storages, called roots, and returns the new contents of those that are written. That keeps
together what eager keeps together: views, aliases, and memory that no argument's view covers.

Each op's first argument is a number for all that does not fit in a graph.
"""

import contextlib
import dataclasses
import secrets
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from tilefuse._kernels.launch import Launch
from tilefuse._kernels.site import Operand, Site, check_devices, is_enabled
from tilefuse._torch_compat import fake_cache, functional, symbols
from tilefuse._torch_compat.nodes import graphs_in

_PURE_SCHEMA = (
    "(int site, Tensor[] roots, Tensor?[] homes, SymInt[] places, Scalar[] numbers,"
    " SymInt[] grids, Scalar[] enabled, Scalar[] key) -> Tensor[]"
)

_library = torch.library.Library("tilefuse", "FRAGMENT")
# Its schema admits to no writes, since which tensors are written is not known yet.
_library.define("launch_(int launch, Tensor[] tensors, Scalar[] numbers) -> ()")
_library.define("launch" + _PURE_SCHEMA)
# The same, for a kernel that must run even if nothing reads what it writes.
_library.define("launch.with_effects" + _PURE_SCHEMA)

MUTATING = torch.ops.tilefuse.launch_.default
PURE = (torch.ops.tilefuse.launch.default, torch.ops.tilefuse.launch.with_effects)


@dataclasses.dataclass(frozen=True)
class _Input:
    """Stands for one of the tensors or numbers of `tilefuse.launch_`."""

    is_tensor: bool
    position: int


@dataclasses.dataclass(frozen=True)
class _Placed:
    """A site, and where its pointers point.

    For each pointer, `places` has its offset from its root in its own elements, then its sizes,
    then its strides. A root's home is the graph input whose memory the kernel must run on.
    """

    site: Site
    pointers: Sequence[tuple[int, torch.dtype, int]]  # A root's position, a dtype and a rank.
    written: int  # The roots that are written come first.


# Graphs refer to these by number, which keeps nothing alive. So each needs an owner.
_records: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_unowned: dict[int, Any] = {}
_by_graph: weakref.WeakKeyDictionary[torch.fx.GraphModule, list[Any]] = weakref.WeakKeyDictionary()
_owner: ContextVar[list[Any] | None] = ContextVar("tilefuse_owner_of_records", default=None)


@contextlib.contextmanager
def owning_records(module: torch.fx.GraphModule) -> Iterator[object]:
    """Gives the owner of a graph's records, and of those that are made or adopted meanwhile.

    All that is compiled from the graph must hold it.
    """
    owner = _by_graph.setdefault(module, [])
    for number, value in records_in(module, (MUTATING, *PURE)).items():
        owner.append(value)
        _unowned.pop(number, None)
    with owning_new_records(owner):
        yield owner


@contextlib.contextmanager
def owning_new_records(owner: list[Any]) -> Iterator[None]:
    """Those that are made or adopted meanwhile last no longer than `owner`."""
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)
        if owner:  # No later call has the same number.
            fake_cache.forget((MUTATING, *PURE))


def _record(value: Launch | _Placed) -> int:
    number = secrets.randbits(62)  # The disk cache brings it to other processes.
    adopt({number: value})
    return number


def record_of(number: Any) -> Any:
    return _records[number]


def records_in(module: torch.fx.GraphModule, ops: Sequence[Any] = PURE) -> dict[int, Any]:
    """Those of the launches in an ATen graph and its subgraphs."""
    graphs = [part.graph for part in graphs_in(module)]
    nodes = [n for g in graphs for op in ops for n in g.find_nodes(op="call_function", target=op)]
    return {node.args[0]: _records[node.args[0]] for node in nodes}


def adopt(records: Mapping[int, Any]) -> None:
    """Takes in records, such as those of another process whose graphs are to run here."""
    for number, given in records.items():
        value = _records.setdefault(number, given)
        if (owner := _owner.get()) is None:
            _unowned[number] = value
        else:
            owner.append(value)


def site_of(number: int) -> tuple[Site, Sequence[tuple[int, torch.dtype, int]]]:
    """What the first argument of `tilefuse.launch` stands for."""
    placed: _Placed = _records[number]
    return placed.site, placed.pointers


def arguments_for(launch: Launch) -> tuple[int, list[torch.Tensor], list[Any]]:
    """The arguments of `tilefuse.launch_`."""
    tensors: list[torch.Tensor] = []
    numbers: list[Any] = []
    seen: dict[int, _Input] = {}

    def take(value: Any) -> Any:
        is_tensor = isinstance(value, torch.Tensor)
        if not is_tensor and not isinstance(value, symbols.Symbolic):
            return value
        if id(value) not in seen:
            inputs = tensors if is_tensor else numbers
            seen[id(value)] = _Input(is_tensor, len(inputs))
            inputs.append(value)
        return seen[id(value)]

    outline = launch.map(take)
    check_devices(launch.kernel.__name__, {tensor.device for tensor in tensors})
    return _record(outline), tensors, numbers


def _launch_from(number: int, tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> Launch:
    def give(value: Any) -> Any:
        if not isinstance(value, _Input):
            return value
        return (tensors if value.is_tensor else numbers)[value.position]

    outline: Launch = _records[number]
    return outline.map(give)


def _schedule(launch: Launch, site: Site) -> tuple[list[Any], list[Any]]:
    """The grids of the site's configs, and whether each may run."""
    configs = [launch.configs[position] for position in site.kept]
    return [size for c in configs for size in c.grid], [is_enabled(c) for c in configs]


def _functionalize(storages: functional.Storages, *arguments: Any) -> None:
    launch = _launch_from(*arguments)
    values: dict[Operand, Any] = {}
    site = Site(launch, values)
    if site.is_barrier:
        for tensor in storages.inputs(site.device):
            values[site.add_unseen_pointer(tensor.dtype)] = tensor
        for operand in site.operands:
            operand.read = operand.written = operand.is_pointer

    pointers = [operand for operand in site.operands if operand.is_pointer]
    root_of = {pointer: storages.root_of(values[pointer]) for pointer in pointers}
    written = list(dict.fromkeys(root_of[pointer] for pointer in pointers if pointer.written))
    roots = list(dict.fromkeys([*written, *root_of.values()]))
    views = [root_of[pointer].locate(values[pointer]) for pointer in pointers]

    described = [(roots.index(root_of[p]), p.example, values[p].dim()) for p in pointers]
    # An op with effects lands in both halves of a joint graph, where it could write an input twice.
    must_stay = site.has_effect and not (written and functional.is_joint())
    results = PURE[must_stay](
        _record(_Placed(site, described, len(written))),
        [root.contents() for root in roots],
        [root.home(is_written=root in written) for root in roots],
        [number for view in views for number in view],
        [_passable(values[operand], operand) for operand in site.operands[len(pointers) :]],
        *_schedule(launch, site),
        [value for value in launch.key if isinstance(value, symbols.Symbolic)],
    )
    for root, result in zip(written, results, strict=True):
        root.update(result)


def _passable(number: Any, operand: Operand) -> Any:
    if operand.is_real:
        return torch.sym_float(number)
    # The same bits, for an unsigned number that fits no graph.
    return number - 2**64 if type(number) is int and number >= 2**63 else number


def _run_in_place(*arguments: Any) -> None:
    launch = _launch_from(*arguments)
    values: dict[Operand, Any] = {}
    site = Site(launch, values)
    site.run([values[operand] for operand in site.operands], *_schedule(launch, site))


def _like(root: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(root.shape, root.stride(), dtype=root.dtype, device=root.device)


def _views(where: _Placed, roots: Sequence[torch.Tensor], places: Sequence[int]) -> Iterator[Any]:
    numbers = iter(places)
    for position, dtype, rank in where.pointers:
        root = roots[position]
        offset = next(numbers) + root.storage_offset() * root.element_size() // dtype.itemsize
        sizes, strides = ([next(numbers) for _ in range(rank)] for _ in range(2))
        yield root.new_empty(0, dtype=dtype).set_(root.untyped_storage(), offset, sizes, strides)


def _run_on_copies(number: int, roots: list[torch.Tensor], *rest: Any) -> list[torch.Tensor]:
    _, places, numbers, grids, enabled, _ = rest
    where: _Placed = _records[number]
    results = [_like(root).copy_(root) for root in roots[: where.written]]
    views = list(_views(where, [*results, *roots[where.written :]], places))
    # An unsigned number has been passed as a signed one.
    pairs = zip(where.site.operands[len(views) :], numbers, strict=True)
    numbers = [n % 2**64 if type(o.example) is int and o.example >= 2**63 else n for o, n in pairs]
    where.site.run([*views, *numbers], grids, enabled)
    return results


def _results_like(number: int, roots: list[torch.Tensor], *_: Any) -> list[torch.Tensor]:
    return [_like(root) for root in roots[: _records[number].written]]


def _register() -> None:
    _library.impl(MUTATING, _run_in_place, "CompositeExplicitAutograd")
    torch.library.register_fake(MUTATING, lambda *_: None, lib=_library)
    functional.register_rule(MUTATING, _functionalize, _library)
    for op in PURE:
        _library.impl(op, _run_on_copies, "CompositeExplicitAutograd")
        torch.library.register_fake(op, _results_like, lib=_library)
    torch.fx.node.has_side_effect(MUTATING)
    torch.fx.node.has_side_effect(PURE[True])
    # Autograd does not see a launch in eager either.
    for op in (MUTATING, *PURE):
        _library.impl(op, torch.library.fallthrough_kernel, "Autograd")


_register()
