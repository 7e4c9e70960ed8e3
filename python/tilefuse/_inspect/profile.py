"""Times the steps of a report."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tilefuse._inspect import limits, text
from tilefuse._inspect.recording import GraphCall, StepFacts
from tilefuse._inspect.rerun import unseen_rerun

_FEWEST_RUNS, _MOST_RUNS = 3, 25
_SECONDS_PER_GRAPH = 0.5
_TICK = 1e-9


@dataclass(frozen=True)
class Timing:
    """What one step takes by itself."""

    name: str
    seconds: float
    bytes: int
    """What it must read and write, with each element counted once."""
    flops: int
    """For a matmul, a convolution or an attention. Else 0."""
    share: float
    """Of the machine's measured limit: bandwidth or arithmetic, whichever it comes closer to."""

    def rate(self) -> str:
        """In GFLOP/s if it multiplies matrices, and else in GB/s."""
        amount, unit = (self.flops, "GFLOP/s") if self.flops else (self.bytes, "GB/s")
        rate = amount / self.seconds / 1e9
        return f"{rate:.{0 if rate >= 100 else 1}f} {unit}"


@dataclass(frozen=True, repr=False)
class Profile:
    """One Timing for each of a report's steps."""

    steps: list[Timing]
    backward: list[Timing]
    limits: dict[str, float]
    """What was measured, such as "GB/s on cpu" and "GFLOP/s of float32 on cpu"."""

    def __repr__(self) -> str:
        lines = _table(self.steps)
        if self.backward:
            lines += ["", "backward:", *_table(self.backward)]
        measured = ", ".join(f"{value:.0f} {name}" for name, value in self.limits.items())
        return "\n".join([*lines, f"limits: {measured}"] if measured else lines)


def _table(timings: Sequence[Timing]) -> list[str]:
    rows = [("#", "name", "time", "moved", "rate", "of limit")]
    for number, each in enumerate(timings):
        figures = text.duration(each.seconds), text.size(each.bytes), each.rate()
        rows.append((str(number), each.name, *figures, f"{each.share:.0%}"))
    total = text.duration(sum(each.seconds for each in timings))
    return [*text.table(rows, right={0, 2, 3, 4, 5}), f"{total} in all"]


def _time_steps(call: GraphCall) -> list[float]:
    """The median of several runs of the whole graph, so that each step sees its real operands."""
    # The graph runs on the caller's own tensors, since a kernel may hold their addresses.
    written = {position: call.inputs[position].data for position in call.overwritten}
    afterwards = {position: tensor.clone() for position, tensor in written.items()}

    @torch.inference_mode()  # Only there can a tensor that was made there be written.
    def restore(contents: dict[int, torch.Tensor]) -> None:
        for position, tensor in written.items():
            tensor.copy_(contents[position])

    def run() -> list[float]:
        restore(call.overwritten)
        return call.executable.time_steps(call.inputs.copy())

    try:
        run()
        runs: list[list[float]] = []
        end = time.perf_counter() + _SECONDS_PER_GRAPH
        # All processes must make the same number of collective calls.
        most = _FEWEST_RUNS if communicates(call) else _MOST_RUNS
        while len(runs) < _FEWEST_RUNS or (len(runs) < most and time.perf_counter() < end):
            runs.append(run())
    finally:
        restore(afterwards)
    return [max(statistics.median(each[step.index] for each in runs), _TICK) for step in call.steps]


def communicates(call: GraphCall) -> bool:
    return any("c10d" in op for step in call.steps for op in step.ops)


def _limits(timed: Sequence[tuple[StepFacts, float]]) -> dict[str, float]:
    found = {}
    for step, seconds in timed:
        found[_bandwidth_name(step)] = limits.bandwidth(step.device) / 1e9
        if step.flops:
            name = _arithmetic_name(step)
            # A matmul does all the work that is counted, so its rate shows what is possible.
            is_matmul = any("mm." in op for op in step.ops)
            own = step.flops / seconds if is_matmul else 0
            rate = max(limits.arithmetic(step.device, step.dtype), own) / 1e9
            found[name] = max(found.get(name, 0), rate)
    return found


def _bandwidth_name(step: StepFacts) -> str:
    return f"GB/s on {step.device}"


def _arithmetic_name(step: StepFacts) -> str:
    return f"GFLOP/s of {step.dtype} on {step.device}"


def profile(forward: Sequence[GraphCall], backward: Sequence[GraphCall]) -> Profile:
    calls = [*forward, *backward]
    with unseen_rerun(value for call in calls for value in call.inputs):
        timed = [pair for call in calls for pair in zip(call.steps, _time_steps(call), strict=True)]
        measured = _limits(timed)

    timings = []
    for step, seconds in timed:
        least = step.bytes / measured[_bandwidth_name(step)]
        if step.flops:
            least = max(least, step.flops / measured[_arithmetic_name(step)])
        timings.append(Timing(step.name, seconds, step.bytes, step.flops, least / 1e9 / seconds))
    count = sum(len(call.steps) for call in forward)
    return Profile(timings[:count], timings[count:], measured)
