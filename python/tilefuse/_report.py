"""`tilefuse.explain` and its report."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from tilefuse import _options
from tilefuse._errors import NonFiniteError
from tilefuse._inspect import page, text
from tilefuse._inspect.profile import Profile, communicates, profile
from tilefuse._inspect.recording import GraphCall, StepFacts, recording
from tilefuse._torch_compat import autograd, tracing

_KINDS = ("generated", "user", "library", "fallback")


@dataclass(frozen=True)
class Step:
    """One kernel launch or call."""

    name: str
    kind: str
    """One of "generated", "user", "library" or "fallback"."""
    ops: tuple[str, ...]
    """The source ops in it, such as "aten.add.Tensor"."""
    config: str = ""
    """For a tuned kernel, the config that ran."""
    unfused: tuple[str, ...] = ()
    """Each neighbour that it was not fused with, and why."""
    lines: tuple[str, ...] = field(default=(), compare=False)
    """Where the user's code calls its ops, such as "model.py:12"."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What else the compiler or the runtime decided about it."""
    registers: int = field(default=0, compare=False)
    """For a GPU kernel, the registers of each thread."""
    spills: int = field(default=0, compare=False)
    """For a GPU kernel, the bytes of each thread that did not fit in registers."""


@dataclass
class _Run:
    """What a report needs to run its steps again."""

    name: str
    forward: list[GraphCall]
    backward: list[GraphCall]
    profile: Profile | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """What a call of a compiled function did."""

    steps: list[Step]
    backward: list[Step] = field(default_factory=list)
    """The steps that compute the gradients of the call's results."""
    peak_bytes: int = field(default=0, compare=False)
    """The most memory that any one graph plans for its results and what lies between."""
    compile_seconds: dict[str, float] = field(default_factory=dict, compare=False)
    """By phase."""
    backward_error: str = field(default="", compare=False)
    """Why the backward could not run, if it could not."""

    def __repr__(self) -> str:
        return self._text(_decisions)

    def details(self) -> str:
        """The table, with all that is known of each step, then memory and compile time."""
        phases = [(name, text.duration(taken)) for name, taken in self.compile_seconds.items()]
        return "\n".join(
            [
                self._text(_everything),
                "",
                f"planned memory: {text.size(self.peak_bytes)} at its peak",
                f"compile time: {text.duration(sum(self.compile_seconds.values()))}",
                *(f"  {line}" for line in text.table(phases, right={1})),
            ]
        )

    def profile(self) -> Profile:
        """Runs the graphs again, and times each step by itself."""
        run = self._run()
        run.profile = profile(run.forward, run.backward)
        return run.profile

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a page that needs no other file, with the times of the last `profile()`."""
        Path(path).write_text(self._page(), encoding="utf-8", errors="replace")

    def _repr_html_(self) -> str:
        return page.framed(self._page())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kept"}

    def _run(self) -> _Run:
        run: _Run | None = vars(self).get("_kept")
        if run is None:
            raise RuntimeError("a copy of a report has no graphs to run; call explain again")
        return run

    def _page(self) -> str:
        run = self._run()
        # Other processes may not be making a page, and would never join the collectives.
        if run.profile is None and not any(map(communicates, run.forward + run.backward)):
            self.profile()
        return page.render(run.name, run.forward, run.backward, run.profile, self.compile_seconds)

    def _text(self, remarks: Callable[[Step], list[str]]) -> str:
        lines = _table(self.steps, remarks)
        if self.backward:
            lines += ["", "backward:", *_table(self.backward, remarks)]
        if self.backward_error:
            lines += ["", f"the backward could not run: {self.backward_error}"]
        return "\n".join(lines)


def _decisions(step: Step) -> list[str]:
    refusals = [f"not fused with {note}" for note in step.unfused if step.kind == "user"]
    return [*refusals, *step.notes]


def _everything(step: Step) -> list[str]:
    numbers: dict[str, list[int]] = {}
    for file, _, line in (place.rpartition(":") for place in step.lines):
        numbers.setdefault(file, []).append(int(line))
    remarks = [f"from {file}:{', '.join(map(str, sorted(each)))}" for file, each in numbers.items()]
    if step.registers:
        remarks.append(text.registers(step.registers, step.spills))
    return [*remarks, *(f"not fused with {note}" for note in step.unfused), *step.notes]


def _table(steps: Sequence[Step], remarks: Callable[[Step], list[str]]) -> list[str]:
    rows = [("#", "kind", "name", "ops")]
    for number, step in enumerate(steps):
        name = f"{step.name} [{step.config}]" if step.config else step.name
        rows.append((str(number), step.kind, name, ", ".join(text.op_counts(step.ops))))
    heading, *body = text.table(rows, right={0})
    indent = " " * (len(rows[-1][0]) + 4)
    lines = [heading]
    for step, line in zip(steps, body, strict=True):
        lines += [line, *(indent + remark for remark in remarks(step))]
    counts = Counter(step.kind for step in steps)
    totals = ", ".join(f"{counts[kind]} {kind}" for kind in _KINDS)
    return [*lines, f"{len(steps)} in all: {totals}"]


def _step(facts: StepFacts) -> Step:
    return Step(
        facts.name,
        facts.kind,
        tuple(facts.ops),
        facts.config,
        tuple(facts.unfused),
        tuple(dict.fromkeys(f"{file}:{line}" for file, line, _ in facts.origins if file)),
        tuple(facts.notes),
        facts.registers,
        facts.spills,
    )


@contextlib.contextmanager
def _recorded(calls: list[GraphCall]) -> Iterator[None]:
    outer = recording.steps, recording.calls
    recording.steps, recording.calls = [], calls
    try:
        # A GPU's backward would otherwise run on another thread, which does not record.
        with tracing.unlimited_recompiles(), torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        recording.steps, recording.calls = outer


def _compile_seconds(calls: Sequence[GraphCall], start: float) -> dict[str, float]:
    graphs = {id(call.executable): call for call in calls}.values()
    phases: dict[str, float] = {}
    others = time.perf_counter() - start - sum(call.seconds for call in calls)
    for graph in graphs:
        for name, seconds in graph.executable.inspection.seconds:
            phases[name] = phases.get(name, 0) + seconds
            others -= seconds if graph.compiled_at > start else 0
    # Dynamo does not trace again for a graph that an earlier report compiled.
    is_fresh = any(graph.compiled_at > start for graph in graphs)
    return {"trace in PyTorch": others, **phases} if is_fresh else phases


def explain(
    fn: Callable[..., Any],
    *args: Any,
    options: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
) -> Report:
    """Compiles `fn`, calls it with `args`, and reports the steps that ran.

    If its results need gradients, their backward runs too, and no `.grad` changes. `options` and
    `dynamic` are those of `torch.compile`.
    """
    # Spelled out, so that a graph compiled under another environment is not taken for this one.
    resolved = vars(_options.resolve(options))
    compiled = torch.compile(fn, backend="tilefuse", options=resolved, dynamic=dynamic)
    run = _Run(getattr(fn, "__name__", type(fn).__name__), [], [])
    start, first_node, backward_error = time.perf_counter(), autograd.mark(), ""
    with _recorded(run.forward):
        result = compiled(*args)
    try:
        if not any(call.is_backward for call in run.forward):
            with _recorded(run.backward):
                autograd.differentiate(result, first_node)
    except NonFiniteError:
        raise
    except Exception as error:  # The caller may never want this backward.
        backward_error = f"{type(error).__name__}: {error}"

    calls = run.forward + run.backward
    report = Report(
        [_step(facts) for call in run.forward for facts in call.steps],
        [_step(facts) for call in run.backward for facts in call.steps],
        max((call.peak_bytes for call in calls), default=0),
        _compile_seconds(calls, start),
        backward_error,
    )
    vars(report)["_kept"] = run
    return report
