"""Convolutions that run on the CPU's own matmul, and those that are left to the library."""

import random

import pytest
import torch
import torch.nn.functional as F
from own_matmuls import assert_as_accurate, compile_with, run_recorded

CONVOLUTION = "aten.convolution.default"


def kinds(fn, *args, freeze=False):
    got, steps = run_recorded(compile_with(fn, freeze=freeze), *args)
    assert_as_accurate(got, fn, *args)
    assert got.stride() == fn(*args).stride()
    return [step.kind for step in steps if CONVOLUTION in step.ops]


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize(
    ("axes", "layout", "seed"),
    [(2, layout, seed) for layout in ("planar", "channels_last") for seed in range(30)]
    + [(1, "planar", seed) for seed in range(12)]
    + [(3, ("planar", "channels_last")[seed % 2], seed) for seed in range(16)],
)
def test_windows(axes, layout, seed):
    rng = random.Random(seed)
    taps, stride, padding, dilation = (
        [rng.choice(options) for _ in range(axes)]
        for options in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [0, 0, 1, 4], [1, 1, 2, 3])
    )
    spare = {1: [0, 1, 50, 700, 2000], 2: [0, 1, 6, 19, 50], 3: [0, 1, 2, 9, 30]}[axes]
    sizes = [
        max((t - 1) * d + 1 - 2 * p, 1) + rng.choice(spare)
        for t, d, p in zip(taps, dilation, padding, strict=True)
    ]
    channels, filters = rng.choice([1, 3, 30]), rng.choice([1, 5, 16, 50])
    # The image is cut out of NaNs, which padding must not read.
    whole = torch.full((rng.choice([1, 2]), channels, *(n + 2 for n in sizes)), torch.nan)
    if layout == "channels_last":
        whole = channels_last(whole)
    args = [whole[:, :, *[slice(1, -1)] * axes].normal_(), torch.randn(filters, channels, *taps)]
    args += [torch.randn(filters)] * (seed % 2)

    def fn(x, w, b=None):
        return getattr(F, f"conv{axes}d")(x, w, b, stride, padding, dilation)

    if layout == "channels_last" and seed % 3:
        args[1] = torch.nn.Parameter(args[1], requires_grad=False)
    assert set(kinds(fn, *args, freeze=True)) == {"generated"}


@pytest.mark.parametrize(("channels", "taps"), [(70, 3), (500, 1)])
def test_many_filters_on_a_small_image(channels, taps):
    def fn(x, w):
        return F.conv2d(x, w, padding=taps // 2).relu()

    args = torch.randn(2, channels, 5, 7), torch.randn(300, channels, taps, taps)
    assert kinds(fn, *args) == ["generated"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pointwise(layout):
    x = torch.randn(2, 20, 9, 11).to(memory_format=layout)
    assert kinds(F.conv2d, x, torch.randn(30, 20, 1, 1), torch.randn(30)) == ["generated"]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: F.conv2d(x, w[:, :2], groups=2),
        lambda x, w: F.conv_transpose2d(x, w),
    ],
)
def test_others_are_library_steps(fn):
    assert kinds(fn, torch.randn(2, 4, 8, 8), torch.randn(4, 4, 3, 3)) == ["library"]


@pytest.mark.parametrize("freeze", [False, True])
def test_many_small_images_are_left_to_the_library(freeze):
    x, w = torch.randn(40, 4, 4, 4), torch.nn.Parameter(torch.randn(8, 4, 3, 3), False)
    got, steps = run_recorded(compile_with(F.conv2d, own=None, freeze=freeze), x, w)
    torch.testing.assert_close(got, F.conv2d(x, w))
    assert [step.kind for step in steps] == ["library"]


def test_infinity_reaches_only_the_windows_that_cover_it():
    def fn(x, w):
        return F.conv2d(x, w, stride=2, padding=1)

    x, w = torch.randn(1, 3, 12, 12), torch.randn(8, 3, 3, 3)
    x[0, 1, 4, 11], x[0, 2, 11, 0] = torch.inf, torch.nan
    torch.testing.assert_close(compile_with(fn)(x, w), fn(x, w), equal_nan=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_frozen_network_is_one_kernel_for_each_convolution(dynamic):
    first, second = torch.nn.Conv2d(8, 40, 3, 2, 1), torch.nn.Conv2d(40, 40, 3, padding=1)
    last = torch.nn.Conv2d(40, 70, 1)

    def network(x):
        y = first(x).relu()
        return last((second(y) + y).relu()).mean((2, 3))

    compiled = compile_with(network, dynamic=dynamic, freeze=True)
    for sizes in [(2, 8, 20, 26), (3, 8, 45, 131), (2, 8, 4, 700)][: 3 if dynamic else 1]:
        x = torch.randn(sizes)
        with torch.no_grad():
            got, steps = run_recorded(compiled, x)
            torch.testing.assert_close(got, network(x))
        # The others turn the input, and take the mean.
        assert [step.kind for step in steps] == ["generated"] * 5


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (torch.nn.Conv1d, [(2, 6, 900), (3, 6, 17)]),
        (torch.nn.Conv3d, [(2, 6, 5, 40, 33), (3, 6, 9, 4, 7)]),
    ],
)
def test_networks_of_signals_and_volumes(layer, shapes, dynamic, freeze):
    network = torch.nn.Sequential(
        layer(6, 20, 3, padding=1), torch.nn.GELU(), layer(20, 9, 3, 2), layer(9, 5, 1)
    )
    compiled = compile_with(network, dynamic=dynamic, freeze=freeze)
    for shape in shapes[: 2 if dynamic else 1]:
        x = torch.randn(shape)
        with torch.no_grad():
            got, steps = run_recorded(compiled, x)
            torch.testing.assert_close(got, network(x), check_stride=True)
        assert {step.kind for step in steps} == {"generated"}


@pytest.mark.parametrize("dynamic", [False, True])
def test_batch_norm_residual_and_activation_are_fused(dynamic):
    conv, norm = torch.nn.Conv2d(6, 6, 3, padding=1), torch.nn.BatchNorm2d(6).eval()
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.detach().uniform_(0.5, 2)

    def block(x):
        return (norm(conv(x)) + x).relu()

    compiled = compile_with(block, dynamic=dynamic)
    for sizes in [(2, 6, 10, 13), (3, 6, 45, 31), (2, 6, 2, 700)][: 3 if dynamic else 1]:
        x = torch.randn(sizes)
        with torch.no_grad():
            got, steps = run_recorded(compiled, x)
            torch.testing.assert_close(got, block(x))
        assert {CONVOLUTION, "aten.relu.default"} <= set(steps[-1].ops)
