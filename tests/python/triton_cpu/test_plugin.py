"""Tilefuse as one of Triton's back ends: launching, tuning, and living beside a GPU's driver."""

import os
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

import tilefuse


def make_fill():
    @triton.jit
    def fill(out, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, tl.load(out + i, i < n) + i, i < n)

    return fill


def blocks(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


def run_script(folder, text):
    path = folder / "script.py"
    path.write_text(textwrap.dedent(text))
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [sys.executable, path], capture_output=True, text=True, check=False, env=no_gpu
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize(
    "module", ["_triton_cpu.driver", "_triton_compat.frontend", "_triton_compat.backends"]
)
def test_it_may_be_imported_before_triton(tmp_path, module):
    script = f"import tilefuse.{module}, triton; print('cpu' in triton.backends.backends)"
    assert run_script(tmp_path, script) == "True"


def test_gpu_options_are_accepted_and_others_are_not():
    out = torch.zeros(10)
    fill = make_fill()
    fill[(1,)](out, 10, BLOCK=16, num_warps=32, num_stages=5, maxnreg=64, waves_per_eu=2)
    assert out.tolist() == list(range(10))
    with pytest.raises(KeyError, match="num_wraps"):
        fill[(1,)](out, 10, BLOCK=16, num_wraps=4)
    with pytest.raises(AssertionError, match="power of 2"):
        fill[(1,)](out, 10, BLOCK=16, num_warps=3)


def test_grids():
    out = torch.zeros(10)
    fill = make_fill()
    fill[(0,)](out, 10, BLOCK=16)
    fill[(1, 0)](out, 10, BLOCK=16)
    assert not out.any()
    with pytest.raises(ValueError, match=r"grid \(1, -1, 1\)"):
        fill[(1, -1)](out, 10, BLOCK=16)
    with pytest.raises(TypeError):
        fill[(1.5,)](out, 10, BLOCK=16)


def test_a_tensor_that_is_not_in_memory_is_refused():
    with pytest.raises(ValueError, match="fill: argument out is on meta"):
        make_fill()[(1,)](torch.empty(10, device="meta"), 10, BLOCK=16)


def test_a_compiled_kernel_is_read_back_from_tritons_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    out = torch.zeros(10)
    make_fill()[(1,)](out, 10, BLOCK=16)
    monkeypatch.delattr(tilefuse._core, "compile_triton_kernel")
    kernel = make_fill().warmup(out, 10, BLOCK=16, grid=(1,))
    kernel[(1, 1, 1)](out, 10, 16)
    assert out.tolist() == list(range(0, 20, 2))
    assert kernel.asm["o"].startswith(b"\x7fELF")
    with pytest.raises(TypeError, match="fill: argument n cannot be passed as i32"):
        kernel[(1, 1, 1)](out, "ten", 16)
    with pytest.raises(TypeError, match="fill: expected 3 arguments, and got 1"):
        kernel[(1, 1, 1)](out)


def test_launch_hooks_run(monkeypatch):
    seen = []
    monkeypatch.setattr(triton.knobs.runtime, "launch_enter_hook", lambda m: seen.append(m.get()))
    make_fill()[(1,)](torch.zeros(10), 10, BLOCK=16)
    assert [metadata["name"] for metadata in seen] == ["fill"]


def test_autotune_with_heuristics():
    configs = [triton.Config({"BLOCK": block}) for block in (16, 64)]
    sized = triton.heuristics({"n": lambda args: len(args["out"])})(make_fill())
    tuned = triton.autotune(configs, key=[], restore_value=["out"])(sized)
    out = torch.ones(100)
    tuned[blocks(100)](out)
    assert out.tolist() == list(range(1, 101))
    assert all(0 < times[0] < float("inf") for times in tuned.configs_timings.values())


def test_configs_that_differ_in_gpu_options_are_tuned_once(tmp_path):
    # In a process of its own, because the first tuning is also what starts the back end.
    script = """
        import torch, triton, triton.language as tl

        def count(call, quantiles):
            call()
            return [1.0] * 3

        configs = [
            triton.Config({"BLOCK": block}, num_warps=warps, num_stages=stages)
            for block in (4, 8) for warps in (1, 2, 4) for stages in (2, 3)
        ]

        @triton.autotune(configs, key=["n"], do_bench=count)
        @triton.jit
        def plain(calls, n, BLOCK: tl.constexpr):
            tl.atomic_add(calls, 1)

        @triton.autotune(configs, key=["n"], do_bench=count)
        @triton.jit
        def reads_stages(calls, n, BLOCK: tl.constexpr, num_stages: tl.constexpr):
            tl.atomic_add(calls, 1)

        for kernel, n in ((plain, 2), (plain, 3), (plain, 3), (reads_stages, 2)):
            calls = torch.tensor(-1)
            kernel[(1,)](calls, n)
            print(int(calls), end=" ")
    """
    assert run_script(tmp_path, script) == "2 2 0 4"


def test_do_bench():
    out, fill = torch.zeros(100), make_fill()
    times = triton.testing.do_bench(
        lambda: fill[(1,)](out, 100, BLOCK=128), warmup=1, rep=2, return_mode="all"
    )
    assert len(times) < out[1] and min(times) > 0


def test_the_driver_gives_way_to_a_gpus(monkeypatch):
    backends = triton.backends.backends
    monkeypatch.setattr(backends["nvidia"].driver, "is_active", lambda: True)
    assert not backends["cpu"].driver.is_active()


class NoGpu(Exception):
    pass


@pytest.fixture
def gpu_driver(monkeypatch):
    """Makes the process's driver one that has a device and can do nothing on it."""

    def refuse(*args):
        raise NoGpu

    fake = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=refuse,
        get_benchmarker=refuse,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        utils=SimpleNamespace(unload_module=refuse),
    )
    monkeypatch.setattr(driver, "_active", fake)
    return fake


@pytest.mark.no_cpu_switch
def test_the_switch_is_per_thread(gpu_driver):
    seen = []
    with tilefuse.cpu():
        with tilefuse.cpu():
            pass
        thread = threading.Thread(target=lambda: seen.append(driver.active))
        thread.start()
        thread.join()
        assert driver.active.get_current_target().backend == "cpu"
    assert seen == [gpu_driver] and driver.active is gpu_driver


@pytest.mark.no_cpu_switch
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_cpu_and_gpu_share_no_kernels_and_no_tuning(gpu_driver):
    configs = [triton.Config({"BLOCK": block}) for block in (16, 64)]
    tuned = triton.autotune(configs, key=["n"], restore_value=["out"])(make_fill())
    out = torch.zeros(100)
    with tilefuse.cpu():
        tuned[blocks(100)](out, 100)
        assert len(tuned.cache) == 1
    assert out.tolist() == list(range(100))
    assert tuned.cache == {} and list(tuned.fn.device_caches) == ["cpu"]
    with pytest.raises(NoGpu):
        tuned.fn[(1,)](out, 100, BLOCK=16)
    tuned.fn.device_caches.clear()  # The GPU's driver must not be asked to unload these.


def test_many_threads_launch_one_kernel():
    fill, outs = make_fill(), torch.zeros(4, 50_000)

    def work(out):
        with tilefuse.cpu():
            for _ in range(20):
                fill[blocks(len(out))](out, len(out), BLOCK=256)

    threads = [threading.Thread(target=work, args=(out,)) for out in outs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.equal(outs, 20 * torch.arange(50_000.0).expand(4, -1))
