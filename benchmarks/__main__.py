"""Times Tilefuse beside its peers, with every result checked."""

import argparse
import importlib
import json
import pkgutil
import sys
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

import torch

from benchmarks import report, suites
from benchmarks.harness import COMPILERS, OURS, Benchmark, Settings


def discover(device: str) -> dict[str, Benchmark]:
    """The benchmarks that run on the device, as `suite/name`."""
    found = {}
    for suite in pkgutil.iter_modules(suites.__path__):
        for benchmark in importlib.import_module(f"{suites.__name__}.{suite.name}").BENCHMARKS:
            if device in benchmark.devices:
                found[f"{suite.name}/{benchmark.name}"] = benchmark
    return found


def select(names: list[str], patterns: list[str]) -> list[str]:
    chosen: list[str] = []
    for pattern in patterns or ["*"]:
        suffix = "" if "/" in pattern else "/*"
        matches = [name for name in names if fnmatchcase(name, pattern + suffix)]
        matches = matches or [name for name in names if fnmatchcase(name, f"*/{pattern}")]
        if not matches:
            sys.exit(f"No benchmark matches {pattern!r}. There are: {', '.join(names)}")
        chosen += matches
    return list(dict.fromkeys(chosen))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", help="suites, names or suite/name; * matches any text"
    )
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=[name for name in COMPILERS if name != OURS],
        help="the compilers to run beside Tilefuse and eager (default: all for the device)",
    )
    parser.add_argument("--rounds", type=int, default=Settings.rounds)
    parser.add_argument("--json", type=Path, help="also write every sample to this file")
    parser.add_argument("--list", action="store_true", help="name the benchmarks, and run none")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    on_gpu = arguments.device.type == "cuda"
    benchmarks = discover(arguments.device.type)
    names = select(list(benchmarks), arguments.patterns)
    if arguments.list:
        print("\n".join(names))
        return 0
    if on_gpu and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")

    usual = ("inductor", "inductor-graphs") if on_gpu else ("inductor",)
    peers = usual if arguments.peers is None else tuple(arguments.peers)
    settings = Settings(arguments.device, peers, arguments.rounds)
    print(report.header(settings), flush=True)
    results = {}
    for name in names:
        results[name] = benchmarks[name].run(settings)
        print(report.rows(name, results[name]), flush=True)
        if arguments.json:
            samples = {name: asdict(result) for name, result in results.items()}
            arguments.json.write_text(json.dumps(samples, indent=1))
    return int(any(OURS in result.failures for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
