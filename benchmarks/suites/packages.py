"""Exported models beside `freeze` and AOTInductor, and how soon a new process has a result.

Each is exported for any batch of images, or any number of tokens up to 512.
"""

import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch.export import Dim, ExportedProgram

import tilefuse
from benchmarks.harness import EAGER, OURS, Benchmark, Contest, Result, Settings, compete, verify
from benchmarks.workloads import WORKLOADS, Workload

NATIVE = "tilefuse-run"
_PROGRAMS = Path(tilefuse.cmake_prefix_path, "bin")


class _Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: torch.Tensor) -> Any:
        return self.model(inputs).logits


@contextmanager
def _exported(name: str, settings: Settings) -> Iterator[tuple[Workload, ExportedProgram, Path]]:
    torch.manual_seed(0)
    workload = WORKLOADS[name](settings)
    inputs: Any = workload.step(lambda given: given)
    if inputs.is_floating_point():
        example, shapes = torch.cat([inputs, inputs])[: max(len(inputs), 2)], {0: Dim.DYNAMIC}
    else:
        example, shapes = inputs, {1: Dim("tokens", max=512)}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        program = torch.export.export(_Logits(workload.model), (example,), dynamic_shapes=[shapes])
        tilefuse.export(program, (example,), Path(folder, "model.tfp"))
        save_file({"inputs": inputs}, Path(folder, "in.safetensors"))
        yield workload, program, Path(folder)


def _run_natively(folder: Path, *flags: str) -> str:
    runner = shutil.which(NATIVE, path=_PROGRAMS) or NATIVE
    command = [runner, "model.tfp", "--inputs", "in.safetensors", *flags]
    threads = ["--threads", str(torch.get_num_threads())]
    return subprocess.check_output(command + threads, cwd=folder, text=True)


def _steady_seconds(folder: Path) -> float:
    printed = _run_natively(folder, "--bench", "--seconds", "0.3")
    return float(re.findall(r"median +(\S+) ms", printed)[0]) / 1e3


def _native_failures(workload: Workload, folder: Path, settings: Settings) -> dict[str, str]:
    def call() -> torch.Tensor:
        _run_natively(folder, "--outputs", "out.safetensors")
        return load_file(folder / "out.safetensors")["output"].to(settings.device)

    eager = partial(workload.step, workload.forward)
    return verify(Contest({EAGER: eager, NATIVE: call}, workload.reference), calls=1)


def steady(name: str, settings: Settings) -> Result:
    torch.compiler.reset()
    with _exported(name, settings) as (workload, program, folder):
        forwards: dict[str, Any] = {
            EAGER: workload.forward,
            OURS: tilefuse.load(folder / "model.tfp"),
            "freeze": torch.compile(workload.forward, backend="tilefuse", options={"freeze": True}),
        }
        if settings.peers:
            archive = torch._inductor.aoti_compile_and_package(
                program, package_path=str(folder / "peer.pt2"), inductor_configs={"freezing": True}
            )
            forwards["aotinductor"] = torch._inductor.aoti_load_package(archive)
        steps = {key: partial(workload.step, forward) for key, forward in forwards.items()}
        result = compete(Contest(steps, workload.reference), settings)
        result.failures |= _native_failures(workload, folder, settings)
        if NATIVE not in result.failures:
            result.seconds[NATIVE] = [_steady_seconds(folder) for _ in range(settings.rounds)]
    return result


def start(name: str, settings: Settings) -> Result:
    """A whole process that makes one call, exit included, less a steady call."""
    with _exported(name, settings) as (workload, _, folder):
        result = Result(failures=_native_failures(workload, folder, settings))
        for _ in range(0 if result.failures else settings.rounds):
            begun = time.perf_counter()
            _run_natively(folder)
            seconds = time.perf_counter() - begun
            result.seconds.setdefault(OURS, []).append(seconds - _steady_seconds(folder))
    return result


BENCHMARKS = [
    *(Benchmark(f"exported_{n}", partial(steady, n)) for n in ("bert", "distilgpt2", "resnet")),
    Benchmark("start_bert", partial(start, "bert")),
]
