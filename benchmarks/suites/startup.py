"""What a compiler adds to the first call, in a new process with empty caches.

The figure is the first call's time less the same under `aot_eager`, which is the part that every
back end shares. Each takes minutes, so there is one round.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import torch

from benchmarks.harness import COMPILERS, EAGER, OURS, Benchmark, Contest, Result, Settings, verify
from benchmarks.workloads import WORKLOADS

BASELINE = "aot_eager"
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TILEFUSE_CACHE_DIR")


def first_call(workload_name: str, contender: str, device: str) -> float:
    settings = Settings(torch.device(device), peers=())
    torch.manual_seed(0)
    workload = WORKLOADS[workload_name](settings)
    forward = torch.compile(workload.forward, **COMPILERS.get(contender, {"backend": contender}))
    eager, step = partial(workload.step, workload.forward), partial(workload.step, forward)
    with torch.no_grad():
        eager()  # Loads the libraries that no compiler is to blame for.
        settings.synchronize()
        start = time.perf_counter()
        step()
        settings.synchronize()
        seconds = time.perf_counter() - start
        failures = verify(Contest({EAGER: eager, contender: step}, workload.reference), calls=1)
    if failures:
        sys.exit(failures[contender])
    return seconds


def in_new_process(workload_name: str, contender: str, settings: Settings) -> float:
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.run(
            [sys.executable, "-m", __name__, workload_name, contender, str(settings.device)],
            env=os.environ | {name: os.path.join(folder, name) for name in CACHES},
            capture_output=True,
            text=True,
            check=False,
        )
    if process.returncode != 0:
        raise ChildProcessError(process.stderr[-2000:])
    return float(process.stdout.split()[-1])


def run(workload_name: str, settings: Settings) -> Result:
    result = Result()
    baseline = in_new_process(workload_name, BASELINE, settings)
    # CUDA graphs are recorded only after the first call, so that mode would tell nothing new.
    for contender in (OURS, *(peer for peer in settings.peers if peer != "inductor-graphs")):
        try:
            seconds = in_new_process(workload_name, contender, settings)
            result.seconds[contender] = [seconds - baseline]
        except ChildProcessError as error:
            result.failures[contender] = str(error)
    return result


BENCHMARKS = [Benchmark(f"compile_{name}", partial(run, name)) for name in WORKLOADS]

if __name__ == "__main__":
    print(first_call(*sys.argv[1:]))
