"""Calls that compute next to nothing, so that the time is Dynamo's and the runtime's."""

from functools import partial

import torch

from benchmarks.harness import Contest, Settings, compiled, timed, variants


def tiny(settings: Settings) -> Contest:
    args = [torch.randn(8, device=settings.device) for _ in range(2)]
    return compiled(lambda x, y: (x * y + 1).relu(), args, settings)


def parameters(count: int, settings: Settings) -> Contest:
    x = torch.randn(8, device=settings.device)
    biases = torch.nn.ParameterList(torch.randn_like(x) for _ in range(count))

    def add_all(x: torch.Tensor) -> torch.Tensor:
        for bias in biases:
            x = x + bias
        return x

    return Contest({name: partial(fn, x) for name, fn in variants(add_all, settings).items()})


BENCHMARKS = [timed("tiny", tiny), timed("300_parameters", partial(parameters, 300))]
