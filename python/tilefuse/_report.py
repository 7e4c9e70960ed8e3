"""`tilefuse.explain` and its report."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tilefuse import _options
from tilefuse._torch_compat import tracing

_KINDS = ("generated", "user", "library", "fallback")


class _Recording(threading.local):
    """While this thread is in `explain`, the steps that have run."""

    steps: list[tuple[str, str, list[str], str, list[str]]] | None = None


recording = _Recording()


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
    """For a user's kernel, each neighbour that was not fused into it, and why."""


@dataclass(frozen=True, repr=False)
class Report:
    """What a call of a compiled function did."""

    steps: list[Step]

    def __repr__(self) -> str:
        rows = [("#", "kind", "name", "ops")]
        for number, step in enumerate(self.steps):
            name = f"{step.name} [{step.config}]" if step.config else step.name
            rows.append((str(number), step.kind, name, _summary(step.ops)))
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        lines = [
            f"{number:>{widths[0]}}  {kind:<{widths[1]}}  {name:<{widths[2]}}  {ops}".rstrip()
            for number, kind, name, ops in rows
        ]
        for number, step in reversed(list(enumerate(self.steps))):
            notes = [f"{'':>{widths[0]}}    not fused with {note}" for note in step.unfused]
            lines[number + 2 : number + 2] = notes
        counts = Counter(step.kind for step in self.steps)
        totals = ", ".join(f"{counts[kind]} {kind}" for kind in _KINDS)
        return "\n".join([*lines, f"{len(self.steps)} in all: {totals}"])


def _summary(ops: tuple[str, ...]) -> str:
    counts = Counter(op.split(".")[1] if op.startswith(("aten.", "prims.")) else op for op in ops)
    return ", ".join(op if count == 1 else f"{op} x{count}" for op, count in counts.items())


def explain(
    fn: Callable[..., Any],
    *args: Any,
    options: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
) -> Report:
    """Compiles `fn`, calls it with `args`, and reports the steps that ran.

    `options` and `dynamic` are those of `torch.compile`.
    """
    # Spelled out, so that a graph compiled under another environment is not taken for this one.
    resolved = vars(_options.resolve(options))
    compiled = torch.compile(fn, backend="tilefuse", options=resolved, dynamic=dynamic)
    outer, recording.steps = recording.steps, []
    try:
        with tracing.unlimited_recompiles():
            compiled(*args)
        steps = recording.steps
    finally:
        recording.steps = outer
    return Report(
        [Step(name, kind, tuple(ops), config, tuple(why)) for name, kind, ops, config, why in steps]
    )
