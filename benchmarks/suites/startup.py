"""The first call, from `torch.compile` on, each in a new process. There is one round.

`compile_*` is that call with empty caches, less the same under `aot_eager`, which is the part that
every back end shares. `cached_*` is the whole call in a second process, beside the back end
`eager`, which is Dynamo alone. `compile_depth` is the Llama at 3 layers and at 30.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import COMPILERS, EAGER, OURS, Benchmark, Contest, Result, Settings, verify
from benchmarks.workloads import WORKLOADS, llama

BASELINE = "aot_eager"
DYNAMO = "backend=eager"
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TILEFUSE_CACHE_DIR")
DEPTHS = {f"{layers} layers": layers for layers in (3, 30)}

Figures = dict[str, Any]


def most_bytes_held() -> int:
    """`getrusage` would start from what the parent process held."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def measure(call: Callable[[], object]) -> Figures:
    """Its time, and how far it raises the most memory that the process has held."""
    held = most_bytes_held()
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "bytes": most_bytes_held() - held}


def first_call(workload_name: str, contender: str, device: str) -> Figures:
    settings = Settings(torch.device(device), peers=())
    torch.manual_seed(0)
    if workload_name in DEPTHS:
        workload = llama(settings, DEPTHS[workload_name])
    else:
        workload = WORKLOADS[workload_name](settings)
    how = COMPILERS.get(contender, {"backend": contender.removeprefix("backend=")})
    contenders = {EAGER: partial(workload.step, workload.forward)}

    def compile_and_call() -> None:
        contenders[contender] = partial(workload.step, torch.compile(workload.forward, **how))
        contenders[contender]()
        settings.synchronize()

    with torch.no_grad():
        contenders[EAGER]()  # Loads the libraries that no compiler is to blame for.
        settings.synchronize()
        figures = measure(compile_and_call)
        failures = verify(Contest(contenders, workload.reference), calls=1)
    # As in the other suites, a peer that is nearly right is timed all the same.
    if failures and (contender == OURS or not failures[contender].startswith("InexactError")):
        sys.exit(failures[contender])
    return figures


@cache
def _caches(workload_name: str, contender: str, device: str) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@cache
def in_new_process(
    workload_name: str, contender: str, settings: Settings, runs: int = 1
) -> Figures:
    """The figures of the last of `runs` processes, which share caches that start empty."""
    if runs > 1:
        in_new_process(workload_name, contender, settings, runs - 1)
    arguments = workload_name, contender, str(settings.device)
    process = subprocess.run(
        [sys.executable, "-m", __name__, *arguments],
        env=os.environ | {name: os.path.join(_caches(*arguments).name, name) for name in CACHES},
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode != 0:
        _caches(*arguments).cleanup()
        raise ChildProcessError(process.stderr[-2000:])
    figures: Figures = json.loads(process.stdout.splitlines()[-1])
    return figures


def _compilers(workload_name: str, settings: Settings, runs: int, less: float) -> Result:
    result = Result()
    # CUDA graphs are recorded only after the first call, so that mode would tell nothing new.
    for contender in (OURS, *(peer for peer in settings.peers if peer != "inductor-graphs")):
        try:
            figures = in_new_process(workload_name, contender, settings, runs)
            result.seconds[contender] = [figures["seconds"] - less]
        except ChildProcessError as error:
            result.failures[contender] = str(error)
    return result


def empty(workload_name: str, settings: Settings) -> Result:
    baseline = in_new_process(workload_name, BASELINE, settings)["seconds"]
    return _compilers(workload_name, settings, runs=1, less=baseline)


def cached(workload_name: str, settings: Settings) -> Result:
    result = _compilers(workload_name, settings, runs=2, less=0)
    result.seconds[DYNAMO] = [in_new_process(workload_name, DYNAMO, settings)["seconds"]]
    return result


def depth(settings: Settings) -> Result:
    result = Result()
    for name in DEPTHS:
        figures = in_new_process(name, OURS, settings)
        result.seconds[name], result.peak_bytes[name] = [figures["seconds"]], figures["bytes"]
    return result


BENCHMARKS = [
    *(Benchmark(f"compile_{name}", partial(empty, name)) for name in WORKLOADS),
    *(Benchmark(f"cached_{name}", partial(cached, name)) for name in WORKLOADS),
    Benchmark("compile_depth", depth),
]

if __name__ == "__main__":
    print(json.dumps(first_call(*sys.argv[1:])))
