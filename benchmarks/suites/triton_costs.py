"""What a Triton kernel costs on the CPU apart from its work: launching, compiling and checking."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
import triton

import tilefuse
from benchmarks import gpu_style_kernels as kernels
from benchmarks.harness import OURS, Benchmark, Contest, Result, Settings, compete
from benchmarks.suites.triton_cpu import CASES
from tilefuse import _core


def launch(settings: Settings) -> Result:
    """One small program, beside Triton's dispatch to a launcher that does nothing."""
    x, y, out = torch.randn(3, 16).unbind()

    def call(kernel: Any) -> torch.Tensor:
        kernel[(1,)](x, y, out, 16, BLOCK=16)
        return out

    idle = triton.jit(kernels.add_kernel.fn)
    compiled = idle[(1,)](x, y, out, 16, BLOCK=16)
    compiled._run = lambda *args: None
    out.zero_()
    contenders = {OURS: partial(call, kernels.add_kernel), "dispatch alone": partial(call, idle)}
    return compete(Contest(contenders, reference=lambda: x + y, tolerance=0), settings)


def ttir_of_launch(function: Callable[..., object], sizes: list[tuple[int, ...]]) -> str:
    texts: list[str] = []
    load = _core.TritonKernel

    def record(ttir: str, *rest: Any) -> object:
        texts.append(ttir)
        return load(ttir, *rest)

    for kernel in vars(kernels).values():
        if isinstance(kernel, triton.JITFunction):
            kernel.device_caches.clear()
    with mock.patch.object(_core, "TritonKernel", record):
        function(*(torch.randn(size) for size in sizes))
    return texts[0]


def time_to_callable(texts: dict[str, str], settings: Settings) -> Result:
    result = Result({name: [] for name in texts})
    for _ in range(settings.rounds):
        for name, ttir in texts.items():
            start = time.perf_counter()
            _, code, failures = _core.compile_triton_kernel(ttir, True)
            _core.TritonKernel(ttir, True, code, failures)
            result.seconds[name].append(time.perf_counter() - start)
    return result


def compiling(name: str, settings: Settings) -> Result:
    function, _, sizes = CASES[name]
    return time_to_callable({OURS: ttir_of_launch(function, sizes)}, settings)


def compiling_by_block(settings: Settings) -> Result:
    """Softmax with a block of 128, beside the same with a block of 16,384."""
    widths = {OURS: 100, "block 16,384": 16_001}
    texts = {name: ttir_of_launch(kernels.softmax, [(2, width)]) for name, width in widths.items()}
    return time_to_callable(texts, settings)


def checking(name: str, settings: Settings) -> Result:
    function, reference, sizes = CASES[name]
    args = [torch.randn(size) for size in sizes]

    def call(setting: str) -> torch.Tensor:
        os.environ["TILEFUSE_BOUNDS_CHECK"] = setting
        return function(*args)

    contenders = {OURS: partial(call, "0"), "bounds checked": partial(call, "1")}
    with mock.patch.dict(os.environ):
        return compete(Contest(contenders, partial(reference, *args)), settings)


def on_cpu(name: str, run: Callable[[Settings], Result]) -> Benchmark:
    return Benchmark(name, tilefuse.cpu()(run), devices=("cpu",))


BENCHMARKS = [
    on_cpu("launch", launch),
    *(on_cpu(f"compile_{name}", partial(compiling, name)) for name in CASES),
    on_cpu("compile_by_block", compiling_by_block),
    *(on_cpu(f"checked_{name}", partial(checking, name)) for name in CASES),
]
