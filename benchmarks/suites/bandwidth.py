"""Reductions over large inputs, beside a copy of as many bytes as each of them must move."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.harness import Contest, Settings, timed, variants

Tensor = torch.Tensor
ELEMENTS = 1 << 27


def softmax(x: Tensor, _weight: Tensor, _bias: Tensor) -> Tensor:
    return x.softmax(-1)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


def rms_norm(x: Tensor, weight: Tensor, _bias: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def column_sums(x: Tensor, _weight: Tensor, _bias: Tensor) -> Tensor:
    return x.sum(0)


def cross_entropy(x: Tensor, _weight: Tensor, _bias: Tensor) -> Tensor:
    return F.cross_entropy(x, torch.arange(len(x), device=x.device) * 7 % x.shape[1])


def contest(
    fn: Callable[..., Tensor], columns: int, backward: bool, passes: int, settings: Settings
) -> Contest:
    """`passes` is how often the matrix's bytes must be read or written."""
    with settings.device:
        sizes = [(ELEMENTS // columns, columns), (columns,), (columns,)]
        args = [torch.randn(each, dtype=settings.dtype) for each in sizes]
        grad = torch.randn_like(fn(*args))
        source = torch.randint(100, (passes * args[0].nbytes // 2,), dtype=torch.uint8)
        target = torch.empty_like(source)

    def call(form: Callable[..., Tensor], dtype: torch.dtype) -> Callable[[], object]:
        inputs = [x.to(dtype).detach().requires_grad_(backward) for x in args]
        if not backward:
            return partial(form, *inputs)
        with torch.enable_grad():
            result = form(*inputs)
        seed = grad.to(dtype)

        def gradients() -> object:
            # Handing over to autograd's own thread can take longer than the kernels do.
            with torch.autograd.set_multithreading_enabled(False):
                found = torch.autograd.grad(
                    result, inputs, seed, retain_graph=True, allow_unused=True
                )
            return tuple(each for each in found if each is not None)

        return gradients

    calls = {name: call(form, settings.dtype) for name, form in variants(fn, settings).items()}
    return Contest(calls, call(fn, torch.float32), bounds={"copy": partial(target.copy_, source)})


CONTESTS = {
    **{
        fn.__name__ + suffix: partial(contest, fn, 4096, backward, 2 + backward)
        for fn in (softmax, layer_norm, rms_norm)
        for suffix, backward in (("", False), ("_backward", True))
    },
    "cross_entropy": partial(contest, cross_entropy, 32000, False, 1),
    "cross_entropy_backward": partial(contest, cross_entropy, 32000, True, 2),
    "column_sums": partial(contest, column_sums, 4096, False, 1),
}

BENCHMARKS = [timed(name, make, ("cuda",)) for name, make in CONTESTS.items()]
