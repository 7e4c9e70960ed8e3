"""On a GPU, a convolution of few channels takes each row of its window as one pixel."""

import copy
import math
import random

import pytest
import torch
import torch.nn.functional as F
from library_convolutions import compile_for_gpu, convolved_images
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def without_onednn(monkeypatch):
    """The CPU only stands in for a GPU, and some of oneDNN's kernels spread NaN."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def small_integers(*sizes):
    """Their sums are exact in any order."""
    return torch.randint(-1, 2, sizes).bfloat16()


def exactly(fn, *args):
    return fn(*(x.cpu().double() for x in args)).to(args[0])


def channels_given(fn, *args):
    return [image.sizes[1] for image in convolved_images(lambda: fn(*args))]


@pytest.mark.parametrize("seed", range(24))
def test_windows(device, seed):
    rng = random.Random(seed)
    axes = rng.choice([2, 2, 3])
    taps, stride, padding, dilation = (
        [rng.choice(options) for _ in range(axes)]
        for options in ([2, 3, 4, 7], [1, 2, 4], [0, 1, 3, 8], [1, 1, 2])
    )
    sizes = [
        max((t - 1) * d + 1 - 2 * p, 1) + rng.choice([0, 1, 6, 19])
        for t, d, p in zip(taps, dilation, padding, strict=True)
    ]
    channels = rng.choice([1, 2, 3, 4, 7])
    # The image is cut out of NaNs, and its own must reach only the windows that cover them.
    whole = torch.full((rng.choice([1, 3]), channels, *(n + 2 for n in sizes)), math.nan)
    inside = ..., *[slice(1, -1)] * axes
    whole[inside] = small_integers(*whole[inside].shape)
    for value in (math.nan, math.inf):
        whole[inside][tuple(map(rng.randrange, whole[inside].shape))] = value
    if seed % 2:
        whole = whole.movedim(1, -1).contiguous().movedim(-1, 1)
    args = [whole.bfloat16().to(device)[inside], small_integers(256, channels, *taps).to(device)]
    args += [small_integers(256).to(device)] * (seed % 3 == 0)

    def fn(x, w, b=None):
        return getattr(F, f"conv{axes}d")(x, w, b, stride, padding, dilation)

    compiled = compile_for_gpu(fn)
    got = compiled(*args)
    assert_close(got, exactly(fn, *args), rtol=0, atol=0, equal_nan=True)
    assert got.stride() == fn(*args).stride()
    assert channels_given(compiled, *args) == [math.ceil(channels * taps[-1] / 8) * 8]


@pytest.mark.parametrize(
    ("image", "filters", "groups", "dtype", "channels"),
    [
        ((1, 3, 260, 260), (16, 3, 3, 2), 1, torch.bfloat16, 16),
        ((1, 3, 20, 20), (16, 3, 3, 2), 1, torch.bfloat16, 8),
        ((1, 3, 20, 20), (16, 3, 3, 3), 1, torch.float32, 3),
        ((1, 3, 20, 20), (16, 3, 3, 3), 1, torch.float16, 3),
        ((1, 3, 20, 20), (16, 3, 3, 1), 1, torch.bfloat16, 3),
        ((1, 3, 20, 20), (12, 3, 3, 3), 1, torch.bfloat16, 3),
        ((1, 4, 20, 20), (16, 2, 3, 3), 2, torch.bfloat16, 4),
        ((1, 8, 20, 20), (16, 8, 3, 3), 1, torch.bfloat16, 8),
        ((1, 7, 20, 16), (8, 7, 1, 15), 1, torch.bfloat16, 7),
    ],
    ids=[
        "large",
        "small",
        "float32",
        "float16",
        "one_tap",
        "odd_filters",
        "groups",
        "thick",
        "wide_row",
    ],
)
def test_when_it_is_done(device, image, filters, groups, dtype, channels):
    def fn(x, w):
        return F.conv2d(x, w, groups=groups)

    args = [small_integers(*sizes).to(device, dtype) for sizes in (image, filters)]
    compiled = compile_for_gpu(fn)
    assert_close(compiled(*args), exactly(fn, *args), rtol=0, atol=1e-4)
    assert channels_given(compiled, *args) == [channels]


def network(device):
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 8, 1))
    for parameter in model.parameters():
        parameter.data = small_integers(*parameter.shape)
    return model.to(device), copy.deepcopy(model).cpu().double()


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_dynamic_sizes(device, freeze):
    model, exact = network(device)
    compiled = compile_for_gpu(model, dynamic=True, freeze=freeze)
    x = small_integers(2, 3, 10, 13).to(device)
    compiled(x)
    assert channels_given(compiled, x) == [16, 16]
    for sizes in [(2, 3, 10, 13), (5, 3, 7, 20), (4, 3, 31, 4)]:
        x = small_integers(*sizes).to(device)
        assert_close(compiled(x), exactly(exact, x), rtol=0, atol=0)


def test_training(device):
    def gradients(fn, parameters, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(fn(x)[:, 0].sum(), [x, *parameters])

    (model, exact), x = network(device), small_integers(2, 3, 8, 9)
    got = gradients(compile_for_gpu(model), model.parameters(), x.to(device))
    expected = gradients(exact, exact.parameters(), x.double())
    assert_close(got, expected, rtol=0, atol=0, check_device=False, check_dtype=False)
