"""Gives eager's answer whichever way a written argument overlaps the others, from call to call."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch.fx import GraphModule

from tilefuse._core import OverlapCheck
from tilefuse._torch_compat import aliasing, trees
from tilefuse._torch_compat.aliasing import Assumptions
from tilefuse._torch_compat.tracing import turn_to_trace

Function = Callable[..., Any]
Arguments = tuple[Any, ...]

_MOST_ARRANGEMENTS = 8


def _flatten(arguments: Sequence[Any]) -> Arguments:
    """Only compiled autograd passes lists."""
    has_lists = any(isinstance(argument, list | tuple | dict) for argument in arguments)
    return tuple(trees.leaves(list(arguments)) if has_lists else arguments)


def _test_of(assumptions: Assumptions, examples: Sequence[Any]) -> Callable[[Arguments], bool]:
    """Gives the test of whether arguments are as the code for these examples assumes."""
    flat = _flatten(examples)
    parts = [(i, part) for i, value in enumerate(flat) for part in aliasing.dense_parts(value)]
    # Dynamo guards types and dtypes, so what is plain now always will be.
    is_plain = all(i < len(examples) and part is examples[i] for i, part in parts)
    are_apart = OverlapCheck(
        [
            (i if is_plain else k, i in assumptions.written, assumptions.merged.get(i, i))
            for k, (i, _) in enumerate(parts)
        ]
    )
    if is_plain and not assumptions.merged:
        return are_apart

    def places(values: Arguments) -> list[Any]:
        identities: dict[int, int] = {}
        return [aliasing.place_of(values[i], identities) for i in assumptions.merged]

    expected = places(flat)

    def holds(arguments: Arguments) -> bool:
        values = _flatten(arguments)
        if not is_plain:
            arguments = tuple(part for value in values for part in aliasing.dense_parts(value))
        return places(values) == expected and are_apart(arguments)

    return holds


def traced(trace: Callable[[], Function], inputs: Sequence[Any]) -> tuple[Function, Assumptions]:
    """Runs `trace`, which calls AOTAutograd on `inputs`, and gives also what that assumed."""
    with aliasing.observe(lambda found: _test_of(found, inputs)(tuple(inputs))) as assumptions:
        return trace(), assumptions


def guarded(
    compiled: Function,
    assumptions: Assumptions,
    module: GraphModule,
    examples: Sequence[Any],
    trace_for: Callable[[Sequence[Any]], Function],
) -> Function:
    """`compiled`, for the calls whose arguments are as it assumes. `trace_for` serves others."""
    if not assumptions.written:
        return compiled
    holds = _test_of(assumptions, examples)
    others = _OtherArrangements(module, trace_for)

    def call(*arguments: Any) -> Any:
        return compiled(*arguments) if holds(arguments) else others(arguments)

    return call


class _OtherArrangements:
    """Compiles a graph again, with static sizes, for each way in which its arguments overlap."""

    def __init__(self, module: GraphModule, trace_for: Callable[[Sequence[Any]], Function]) -> None:
        self._module = module
        self._trace_for = trace_for
        self._known: dict[Hashable, tuple[Function, Callable[[Arguments], bool]]] = {}

    def __call__(self, arguments: Arguments) -> Any:
        key = self._key(arguments)
        if self._wants(key):
            with turn_to_trace():
                if self._wants(key):
                    compiled, assumptions = traced(lambda: self._trace_for(arguments), arguments)
                    self._known[key] = compiled, _test_of(assumptions, arguments)
        if key in self._known and self._known[key][1](arguments):
            return self._known[key][0](*arguments)
        warnings.warn(
            "Tilefuse runs this call uncompiled: an argument that is written overlaps another in "
            f"a way that PyTorch cannot trace, or in more than {_MOST_ARRANGEMENTS} ways.",
            stacklevel=1,
        )
        return self._module(*arguments)

    def _wants(self, key: Hashable | None) -> bool:
        return key is not None and key not in self._known and len(self._known) < _MOST_ARRANGEMENTS

    def _key(self, arguments: Arguments) -> Hashable | None:
        """None if the graph cannot be traced without Dynamo's symbols."""
        if aliasing.reads_numbers_from_data(self._module):
            return None
        identities: dict[int, int] = {}
        key: list[Any] = []
        for value in arguments:
            if isinstance(value, int):
                key.append(value)
            elif any(part is value for part in aliasing.dense_parts(value)):
                key.append(aliasing.place_of(value, identities))
            else:
                return None
        return tuple(key)
