"""Calls that compute next to nothing, so that the time is Dynamo's and the runtime's."""

from dataclasses import replace
from functools import partial, reduce

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from benchmarks.harness import OURS, Contest, Settings, compiled, timed, variants
from tilefuse._backend import compile_aten
from tilefuse._options import Options


def tiny(settings: Settings) -> Contest:
    """Beside it, the same function from a back end whose code only returns a result."""
    args = [torch.randn(8, device=settings.device) for _ in range(2)]
    results = [(args[0] * args[1] + 1).relu()]
    idle = torch.compile(lambda x, y: (x * y + 1).relu(), backend=lambda *_: lambda *_: results)
    idle(*args)
    contest = compiled(lambda x, y: (x * y + 1).relu(), args, settings)
    return replace(contest, bounds={"does nothing": partial(idle, *args)})


def parameters(count: int, settings: Settings) -> Contest:
    x = torch.randn(8, device=settings.device)
    biases = torch.nn.ParameterList(torch.randn_like(x) for _ in range(count))

    def add_all(x: torch.Tensor) -> torch.Tensor:
        for bias in biases:
            x = x + bias
        return x

    return Contest({name: partial(fn, x) for name, fn in variants(add_all, settings).items()})


def intake(count: int, settings: Settings) -> Contest:
    """The runtime alone, without Dynamo's guards: it takes in the tensors and adds them up."""
    tensors = [torch.randn(8, device=settings.device) for _ in range(count)]

    def add_all(*terms: torch.Tensor) -> list[torch.Tensor]:
        return [reduce(torch.add, terms)]

    run = compile_aten(make_fx(add_all, tracing_mode="fake")(*tensors), Options())
    return Contest({"eager": partial(add_all, *tensors), OURS: lambda: run(tensors.copy())})


BENCHMARKS = [
    timed("tiny", tiny),
    timed("300_parameters", partial(parameters, 300)),
    timed("300_inputs_runtime_only", partial(intake, 300)),
]
