"""The most memory that steady training steps hold, weights included, each in a new process.

On a GPU that is what PyTorch's allocator has reserved, since the pools of CUDA graphs count only
there. On a CPU it is what that allocator has handed out.
"""

import gc
import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.harness import COMPILERS, EAGER, OURS, Benchmark, Contest, Result, Settings, verify
from benchmarks.workloads import Workload, bert_train, training


def llama_train(settings: Settings) -> Workload:
    """8 layers of a Llama, on 2x256 tokens, or on 8x1024 on a GPU."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    config = LlamaConfig(
        num_hidden_layers=8, num_attention_heads=9, num_key_value_heads=3, use_cache=False, **sizes
    )
    with settings.device:
        shape = (8, 1024) if settings.device.type == "cuda" else (2, 256)
        tokens = torch.randint(config.vocab_size, shape)
        return training(settings, LlamaForCausalLM(config), tokens, tokens)


def resnet_train(settings: Settings) -> Workload:
    """A ResNet of 8 bottleneck blocks on 4 images, or on 64 on a GPU."""
    from transformers import ResNetConfig, ResNetForImageClassification

    with settings.device:
        images = torch.randn(64 if settings.device.type == "cuda" else 4, 3, 224, 224)
        model = ResNetForImageClassification(ResNetConfig(depths=[2] * 4, num_labels=1000))
        return training(settings, model, images, torch.randint(1000, [len(images)]))


WORKLOADS = {make.__name__: make for make in (bert_train, llama_train, resnet_train)}


def warmed_up(name: str, contender: str, settings: Settings) -> tuple[Workload, Callable[[], Any]]:
    torch.manual_seed(0)
    workload = WORKLOADS[name](settings)
    step = partial(workload.step, torch.compile(workload.forward, **COMPILERS[contender]))
    for _ in range(4 if settings.device.type == "cuda" else 1):
        step()
    gc.collect()
    return workload, step


def peak_bytes(name: str, contender: str, device: str) -> int:
    settings = Settings(torch.device(device), peers=())
    if settings.device.type == "cuda":
        workload, step = warmed_up(name, contender, settings)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        for _ in range(4):
            step()
        peak = torch.cuda.max_memory_reserved()
    else:
        # From the start, so that what is kept between calls is counted.
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
            workload, step = warmed_up(name, contender, settings)
            start = time.time_ns()
            step()
        events = profile.kineto_results.events()
        changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
        held = itertools.accumulate(change for _, change in changes)
        peak = max(total for (at, _), total in zip(changes, held, strict=True) if at > start)

    eager = partial(workload.step, workload.forward)
    contest = Contest({EAGER: eager, contender: step}, workload.reference, tolerance=1e-2)
    if failures := verify(contest, calls=1):
        sys.exit(str(failures))
    return peak


def run(name: str, settings: Settings) -> Result:
    result = Result()
    for contender in (OURS, *settings.peers):
        command = [sys.executable, "-m", __name__, name, contender, str(settings.device)]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode == 0:
            result.peak_bytes[contender] = int(process.stdout.split()[-1])
        else:
            result.failures[contender] = process.stderr[-2000:]
    return result


BENCHMARKS = [Benchmark(f"peak_{name}", partial(run, name)) for name in WORKLOADS]

if __name__ == "__main__":
    print(peak_bytes(*sys.argv[1:]))
