"""The upper bound of a matmul: multiply-adds in registers, built by the system C compiler."""

import ctypes
import math
import os
import platform
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

# Enough independent sums to cover the latency of every multiplier, and few enough for registers.
_SUMS = 12
_SOURCE = """
typedef float Vector __attribute__((vector_size(4 * LANES)));

float spin(long trips, float factor) {
  Vector sums[SUMS];
  for (int i = 0; i < SUMS; ++i) sums[i] = (Vector){0} + (float)i;
  const Vector x = (Vector){0} + factor;
  for (long trip = 0; trip < trips; ++trip) {
#pragma GCC unroll 16
    for (int i = 0; i < SUMS; ++i) sums[i] = sums[i] * x + x;
  }
  Vector total = {0};
  for (int i = 0; i < SUMS; ++i) total += sums[i];
  float result = 0;
  for (int lane = 0; lane < LANES; ++lane) result += total[lane];
  return result;
}
"""


def multiply_adds(count: int) -> Callable[[], None]:
    """A call that does so many in float32, on as many threads as PyTorch has."""
    lanes = {"AVX512": 16, "AVX2": 8}.get(torch.backends.cpu.get_cpu_capability(), 4)
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder) / "peak.so")
        flags = ["-O3", native, "-ffp-contract=fast", f"-DLANES={lanes}", f"-DSUMS={_SUMS}"]
        command = [
            os.environ.get("CC", "cc"),
            *flags,
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            library,
        ]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        spin = ctypes.CDLL(library).spin
    spin.argtypes, spin.restype = [ctypes.c_long, ctypes.c_float], ctypes.c_float

    threads = torch.get_num_threads()
    trips = math.ceil(count / (threads * lanes * _SUMS))
    pool = ThreadPoolExecutor(threads)

    def call() -> None:
        for future in [pool.submit(spin, trips, 0.5) for _ in range(threads)]:
            future.result()

    return call
