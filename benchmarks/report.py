"""Prints results as the rows of one table."""

import platform
import statistics
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.harness import OURS, Result, Settings


def header(settings: Settings) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "triton", "transformers"))
    return (
        f"{_hardware(settings.device)}; {versions}\n"
        "Times are medians. A speed-up is the contender's time over Tilefuse's in the same round:\n"
        "its median, then its quartiles. Above 1, Tilefuse is faster.\n\n"
        f"{'benchmark':<40}{'contender':<18}{'time':>10}  speed-up"
    )


def rows(name: str, result: Result) -> str:
    lines = []
    ours = result.seconds.get(OURS)
    for contender in sorted(result.seconds, key=lambda contender: contender != OURS):
        seconds = result.seconds[contender]
        line = f"{contender:<18}{_duration(statistics.median(seconds)):>10}"
        # What a compiler adds to a baseline can be less than nothing, and then has no ratio.
        if ours and min(ours) > 0 and contender != OURS:
            line += "  " + _spread([peer / own for peer, own in zip(seconds, ours, strict=True)])
        lines.append(line)
    for contender, peak in result.peak_bytes.items():
        line = f"{contender:<18}{peak / 2**20:>6.0f} MiB"
        if OURS in result.peak_bytes and contender != OURS:
            line += f"  Tilefuse holds {result.peak_bytes[OURS] / peak:.2f}x as much"
        lines.append(line)
    for contender, reason in result.failures.items():
        # A peer's trouble gets one line, and ours all that is known.
        lines.append(f"{contender:<18}FAILED {reason if contender == OURS else _brief(reason)}")
    return "\n".join(f"{'' if i else name:<40}{line}" for i, line in enumerate(lines))


def _brief(reason: str) -> str:
    return " ".join(reason.split())[:120]


def _spread(ratios: list[float]) -> str:
    if len(ratios) == 1:
        return f"{ratios[0]:.2f}x (one round)"
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"{middle:.2f}x ({low:.2f} to {high:.2f})"


def _duration(seconds: float) -> str:
    if abs(seconds) >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if abs(seconds) >= 1e-3 else f"{seconds * 1e6:.1f} us"


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    name = models[0] if models else platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
