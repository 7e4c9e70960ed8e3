"""The NaN check works while CUDA graphs replay, and leaves the GPU usable."""

import gc

import pytest
import torch
import triton
import triton.language as tl
from torch import nn

import tilefuse
from tilefuse import _core

CALLS = 20


@triton.jit
def root_kernel(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.sqrt(tl.load(x + i, mask=i < n)), mask=i < n)


class Net(nn.Module):
    """Each of its three knobs, at its bad value, plants a NaN somewhere else."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(4))

    def forward(self, x, knobs):
        x = self.layers[0](x).sigmoid() + knobs[0]
        y = torch.empty_like(x)
        root_kernel[(2,)](x, y, x.numel(), BLOCK=256)
        y = self.layers[1](y).sigmoid()
        y = (y + knobs[1]).log()
        y = self.layers[2](y).sigmoid()
        y = (y * knobs[2]).sqrt()
        return self.layers[3](y).sum()


def replayed_steps():
    return sum(item.replayed_steps for item in gc.get_objects() if type(item) is _core.Executable)


@pytest.mark.parametrize(
    ("knob", "value", "code"),
    [(0, -2, "root_kernel[(2,)]("), (1, -2, "(y + knobs[1]).log()"), (2, 0, "knobs[2]).sqrt()")],
    ids=["user", "generated", "backward"],
)
def test_nan_is_traced_under_replay(knob, value, code):
    torch.compiler.reset()
    model = Net().cuda()
    compiled = torch.compile(model, backend="tilefuse", options={"nan_check": True})
    x, knobs = torch.rand(10, 32, device="cuda"), torch.ones(3, device="cuda")

    def step():
        model.zero_grad()
        loss = compiled(x, knobs)
        loss.backward()
        return loss.item()

    clean = {step() for _ in range(CALLS)}
    knobs[knob] = value
    before = replayed_steps()
    with pytest.raises(tilefuse.NonFiniteError) as caught:
        step()
    assert replayed_steps() > before
    assert code in str(caught.value)
    assert str(caught.value).startswith("in the backward pass") == (knob == 2)

    knobs[knob] = 1
    assert {step()} == clean


def test_own_capture_is_refused():
    compiled = torch.compile(torch.sin, backend="tilefuse", options={"nan_check": True})
    x = torch.rand(8, device="cuda")
    compiled(x)
    refused = pytest.raises(tilefuse.UnsupportedError, match="your own CUDA graph")
    with refused, torch.cuda.graph(torch.cuda.CUDAGraph()):
        compiled(x)
    torch.testing.assert_close(compiled(x), x.sin())
