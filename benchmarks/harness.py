"""Checks and times contenders that compute the same thing."""

import gc
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

OURS = "tilefuse"
EAGER = "eager"

# What torch.compile is given for each contender.
COMPILERS: dict[str, dict[str, Any]] = {
    OURS: {"backend": "tilefuse"},
    "inductor": {"backend": "inductor"},
    "inductor-graphs": {"backend": "inductor", "mode": "reduce-overhead"},
}

Call = Callable[[], object]


class InexactError(ValueError):
    """A result's error is over its limit, but within four times that."""


@dataclass(frozen=True)
class Settings:
    device: torch.device
    peers: tuple[str, ...]
    rounds: int = 11
    seconds_per_sample: float = 0.05

    @property
    def dtype(self) -> torch.dtype:
        """What inference is run in on this device."""
        return torch.bfloat16 if self.device.type == "cuda" else torch.float32

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


@dataclass
class Result:
    # By contender, one figure per round. Those of one round were taken side by side.
    seconds: dict[str, list[float]] = field(default_factory=dict)
    # By contender, the most memory that it held.
    peak_bytes: dict[str, int] = field(default_factory=dict)
    # By contender, why it has no figures.
    failures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Benchmark:
    name: str
    run: Callable[[Settings], Result]
    devices: tuple[str, ...] = ("cpu", "cuda")


@dataclass(frozen=True)
class Contest:
    """Calls that should give the same tensor, or the same tuple of tensors and lists of them."""

    contenders: Mapping[str, Call]
    # The right answer, where EAGER's own rounding is too coarse to be it.
    reference: Call | None = None
    # The relative error that is allowed. Unless it is 0, so is twice EAGER's.
    tolerance: float = 1e-4
    # Limits of the hardware. They are timed beside the contenders, and have no result to check.
    bounds: Mapping[str, Call] = field(default_factory=dict)


def timed(
    name: str, make: Callable[[Settings], Contest], devices: tuple[str, ...] = ("cpu", "cuda")
) -> Benchmark:
    """A benchmark of steady calls. They run without autograd, unless they turn it on."""

    def run(settings: Settings) -> Result:
        torch.compiler.reset()
        torch.manual_seed(0)
        with torch.no_grad():
            return compete(make(settings), settings)

    return Benchmark(name, run, devices)


def variants(fn: Callable[..., Any], settings: Settings) -> dict[str, Callable[..., Any]]:
    """`fn` itself, and as each chosen compiler makes it."""
    names = [name for name in (OURS, *settings.peers) if name in COMPILERS]
    return {EAGER: fn} | {name: torch.compile(fn, **COMPILERS[name]) for name in names}


def compiled(fn: Callable[..., Any], args: Sequence[torch.Tensor], settings: Settings) -> Contest:
    """The contest of a function of tensors, checked against itself on wider floats."""
    wide = [x.double() if x.is_floating_point() else x for x in args]
    return Contest(
        {name: partial(variant, *args) for name, variant in variants(fn, settings).items()},
        reference=partial(fn, *wide),
    )


def verify(contest: Contest, calls: int) -> dict[str, str]:
    """Calls each contender so many times. Gives the reason for each that failed or was wrong."""
    expected = _copy((contest.reference or contest.contenders[EAGER])())
    allowed = [contest.tolerance] * len(expected)
    if contest.reference is not None and EAGER in contest.contenders and contest.tolerance > 0:
        errors = _errors(contest.contenders[EAGER](), expected)
        allowed = [max(contest.tolerance, 2 * error) for error in errors]

    failures = {}
    for name, call in contest.contenders.items():
        try:
            for _ in range(calls):
                _check(call(), expected, allowed)
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {error}"
    return failures


def compete(contest: Contest, settings: Settings) -> Result:
    """Times the contenders that are right. They take turns, so that all meet the same noise."""
    # The first calls compile, tune and record, and the later ones take other paths.
    failures = verify(contest, calls=4)
    calls = {**contest.contenders, **contest.bounds}
    # A peer that is nearly right is still timed, with its failure beside its time.
    nearly = {n for n, why in failures.items() if n != OURS and why.startswith("InexactError")}
    repeats = {
        name: _repeats(call, settings)
        for name, call in calls.items()
        if name not in failures or name in nearly
    }
    result = Result({name: [] for name in repeats}, failures=failures)
    order = list(repeats)
    gc.collect()
    for _ in range(settings.rounds):
        for name in order:
            result.seconds[name].append(_time(calls[name], repeats[name], settings))
        order = order[1:] + order[:1]
    return result


def _repeats(call: Call, settings: Settings) -> int:
    """How many calls fill a sample. On a GPU the early ones may still be recording."""
    batches = (2, 4, 8) if settings.device.type == "cuda" else (2,)
    return math.ceil(settings.seconds_per_sample / min(_time(call, n, settings) for n in batches))


def _time(call: Call, repeats: int, settings: Settings) -> float:
    settings.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    settings.synchronize()
    return (time.perf_counter() - start) / repeats


def _groups(output: object) -> Iterator[list[torch.Tensor]]:
    for item in output if isinstance(output, tuple) else (output,):
        yield [tensor.detach() for tensor in (item if isinstance(item, list) else [item])]


def _copy(output: object) -> list[list[torch.Tensor]]:
    return [[tensor.clone() for tensor in group] for group in _groups(output)]


def _errors(output: object, expected: list[list[torch.Tensor]]) -> list[float]:
    """|output - expected| / |expected| for each item, where a list counts as one long vector."""
    errors = []
    for group, wanted in zip(_groups(output), expected, strict=True):
        difference = size = 0.0
        for got, want in zip(group, wanted, strict=True):
            if got.shape != want.shape:
                raise ValueError(f"a result has shape {got.shape}, and not {want.shape}")
            difference += float((got.double() - want.double()).square().sum())
            size += float(want.double().square().sum())
        errors.append(math.sqrt(difference / (size or 1.0)))
    return errors


def _check(output: object, expected: list[list[torch.Tensor]], allowed: list[float]) -> None:
    for index, (error, limit) in enumerate(zip(_errors(output, expected), allowed, strict=True)):
        if not error <= limit:
            kind = InexactError if error <= 4 * limit else ValueError
            raise kind(f"result {index} is wrong: relative error {error:.2g} > {limit:.2g}")
