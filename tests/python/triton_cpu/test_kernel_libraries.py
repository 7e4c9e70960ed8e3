"""Kernels that others wrote for GPUs, unmodified."""

import pytest
import torch
import torch.nn.functional as F
import triton
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from torch.testing import assert_close

WIDTH = 200
ANGLES = torch.linspace(0, 9, 7 * 12).view(1, 7, 12).repeat(1, 1, 2).bfloat16()
COS, SIN = ANGLES.cos(), ANGLES.sin()
LABELS = torch.tensor([3, 199, -100, 0, 57])


def rope(x):
    first, second = x.chunk(2, -1)
    return x * COS.to(x.dtype) + torch.cat([-second, first], -1) * SIN.to(x.dtype)


# Liger's function, PyTorch's, and the shapes of the inputs.
LIGER = {
    "rms_norm": (
        lambda x, w: LigerRMSNormFunction.apply(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, (WIDTH,), w, 1e-6),
        [(3, 5, WIDTH), (WIDTH,)],
    ),
    "layer_norm": (
        lambda x, w, b: LigerLayerNormFunction.apply(x, w, b, 1e-6),
        lambda x, w, b: F.layer_norm(x, (WIDTH,), w, b, 1e-6),
        [(3, 5, WIDTH), (WIDTH,), (WIDTH,)],
    ),
    "swiglu": (LigerSiLUMulFunction.apply, lambda a, b: F.silu(a) * b, [(3, 5, WIDTH)] * 2),
    "geglu": (
        LigerGELUMulFunction.apply,
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        [(3, 5, WIDTH)] * 2,
    ),
    "rope": (
        lambda q, k: torch.cat(LigerRopeFunction.apply(q, k, COS.to(q), SIN.to(q)), 1),
        lambda q, k: torch.cat([rope(q), rope(k)], 1),
        [(2, 6, 7, 24), (2, 3, 7, 24)],
    ),
    "cross_entropy": (
        lambda x: LigerCrossEntropyFunction.apply(x, LABELS, None, -100, 0.0, 0.1)[0],
        lambda x: F.cross_entropy(x, LABELS, label_smoothing=0.1),
        [(5, WIDTH)],
    ),
}


def forward_and_backward(function, inputs, dtype):
    leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
    out = function(*(leaf.clone() for leaf in leaves))  # Liger overwrites its inputs.
    result = out.detach().clone()
    out.backward(torch.linspace(0.5, 2, out.numel()).bfloat16().view(out.shape).to(out.dtype))
    return [x.double() for x in (result, *(leaf.grad for leaf in leaves))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", LIGER)
def test_liger(name, dtype):
    liger, pytorch, shapes = LIGER[name]
    inputs = [torch.randn(shape).bfloat16() for shape in shapes]
    actual = forward_and_backward(liger, inputs, dtype)
    exact = forward_and_backward(pytorch, inputs, torch.float64)
    for got, want in zip(actual, exact, strict=True):
        assert_close(got, want, rtol=0, atol=4 * torch.finfo(dtype).eps * want.abs().max().item())


def test_inductor_with_its_triton_back_end():
    def model(x, table, ids):
        hidden = F.layer_norm(table[ids] + x.tanh(), (WIDTH,))
        return F.gelu(hidden).softmax(-1), hidden.argmax(0)

    args = torch.randn(5, WIDTH), torch.randn(9, WIDTH), torch.tensor([8, 0, -1, 3, 3])
    launched = []
    hooks = triton.knobs.runtime.launch_enter_hook
    hooks.add(launched.append)
    try:
        assert_close(torch.compile(model, options={"cpu_backend": "triton"})(*args), model(*args))
    finally:
        hooks.remove(launched.append)
    assert launched
