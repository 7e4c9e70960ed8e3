"""The report that `tilefuse.explain` returns."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilefuse._inspect import page, text
from tilefuse._inspect.profile import Profile, communicates, profile
from tilefuse._inspect.recording import GraphCall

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
class Run:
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

    def _run(self) -> Run:
        run: Run | None = vars(self).get("_kept")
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
