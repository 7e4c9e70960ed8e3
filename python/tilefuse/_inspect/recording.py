"""Notes what compiled graphs do while a thread is in `explain`."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilefuse import _core
from tilefuse._errors import InternalError
from tilefuse._torch_compat import tracing


@dataclass(frozen=True)
class StepFacts:
    """All that the core knows of a step that ran."""

    index: int  # In its Program.
    name: str
    kind: str
    ops: list[str]
    origins: list[tuple[str, int, str]]  # For each op: a file, a line and a module's path.
    config: str
    unfused: list[str]
    notes: list[str]
    registers: int
    spills: int
    producers: list[int]  # The earlier steps of the call whose results it reads.
    device: str
    bytes: int
    flops: int
    dtype: str  # Of what is multiplied.
    loops: str
    kernel: str


@dataclass(frozen=True)
class GraphCall:
    """One call of one compiled graph, with what it takes to run it again."""

    executable: _core.Executable
    is_backward: bool
    compiled_at: float
    seconds: float
    inputs: list[Any]
    overwritten: dict[int, Any]  # What the inputs that it writes held before.
    steps: list[StepFacts]
    peak_bytes: int


class _Recording(threading.local):
    # For each step, its name, kind, ops, config and refusals. None while nothing is recorded.
    steps: list[tuple[str, str, list[str], str, list[str]]] | None = None
    # Only kept where it is asked for, since it keeps every input alive.
    calls: list[GraphCall] | None = None


recording = _Recording()


def recordable(
    executable: _core.Executable, is_backward: bool, on_bug: Callable[[InternalError], None]
) -> tracing.Compiled:
    compiled_at = time.perf_counter()

    def record(arguments: list[Any]) -> Sequence[Any]:
        start = time.perf_counter()
        inputs = [] if recording.calls is None else arguments.copy()
        written = executable.inspection.written_inputs if inputs else []
        before = {position: inputs[position].detach().clone() for position in written}
        outputs, facts = executable.run_recorded(arguments)
        steps = [StepFacts(**step) for step in facts["steps"]]
        assert recording.steps is not None
        recording.steps += [(s.name, s.kind, s.ops, s.config, s.unfused) for s in steps]
        if recording.calls is not None:
            seconds, peak = time.perf_counter() - start, facts["peak_bytes"]
            recording.calls.append(
                GraphCall(
                    executable, is_backward, compiled_at, seconds, inputs, before, steps, peak
                )
            )
        return list(outputs)

    def run(arguments: list[Any]) -> Sequence[Any]:
        try:
            return executable(arguments) if recording.steps is None else record(arguments)
        except InternalError as error:
            on_bug(error)
            raise

    return run
