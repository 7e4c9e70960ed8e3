"""Networks of convolutions keep channels-last inside, and eager's strides outside."""

import pytest
import torch
import torch.nn.functional as F
from library_convolutions import compile_for_gpu, convolved_images
from own_matmuls import compile_with
from torch import nn

from tilefuse._torch_compat import saved_layouts


@pytest.fixture(autouse=True)
def without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def convolution_layouts(fn):
    """For each convolution that the library runs, whether its image is channels-last."""
    return [image.strides[1] == 1 for image in convolved_images(fn)]


class Network(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, padding=1)
        self.second = nn.Conv2d(8, 8, 3, padding=1, groups=2)
        self.last = nn.ConvTranspose2d(8, 4, 2, stride=2)
        self.between = between

    def forward(self, x):
        x = self.between(self.first(x))
        y = (self.second(x) + x).relu()
        return self.last(y), y, y.flatten(1) * 2, y.mean((2, 3))


BETWEEN = {
    "pool": lambda x: F.max_pool2d(x.relu(), 3, 2, 1),
    "group_norm": lambda x: F.silu(F.group_norm(x, 2)),
    "upsample": lambda x: F.interpolate(x, scale_factor=2),
    "shuffle": lambda x: x.unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2),
    "cat": lambda x: torch.cat([x[:, 5:], x[:, :5].sin()], 1),
    "fallback": lambda x: torch.linalg.matrix_exp(x / 8),
    "matmul": lambda x: x @ x / 8,
    "update": lambda x: x.index_fill(1, torch.tensor([2], device=x.device), 1.0),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_inference(device, between):
    model, x = Network(BETWEEN[between]).to(device), torch.randn(2, 3, 10, 10, device=device)
    compiled = compile_for_gpu(model)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), model(x), check_stride=True)
        assert convolution_layouts(lambda: compiled(x)) == [True] * 3


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "turns"),
    [(3, 16, 1, False), (10, 16, 2, False), (4, 16, 4, False), (4, 16, 1, True), (7, 7, 7, True)],
)
def test_an_infinity_stays_in_its_windows_on_a_cpu(channels, filters, groups, turns, taps):
    def fn(x, first, second):
        y = F.conv2d(x, first, groups=groups)
        return y, F.conv2d(y, second)

    shapes = (2, channels, 8, 8), (filters, channels // groups, taps, taps), (8, filters, 1, 1)
    args = [torch.ones(shape, dtype=torch.bfloat16) for shape in shapes]
    args[0][1, 0, 4, 4] = torch.inf
    compiled = compile_with(fn)
    torch.testing.assert_close(compiled(*args), fn(*args), equal_nan=True)
    assert convolution_layouts(lambda: compiled(*args))[0] == turns


def test_an_infinity_survives_a_transposed_depthwise_convolution_on_a_cpu():
    def fn(x, first, second):
        y = F.conv_transpose3d(x, first, groups=8)
        return y, F.conv3d(y, second)

    shapes = (2, 8, 6, 6, 6), (8, 1, 3, 3, 3), (8, 8, 1, 1, 1)
    args = [torch.ones(shape, dtype=torch.bfloat16) for shape in shapes]
    args[0][1, 0, 3, 3, 3] = torch.inf
    torch.testing.assert_close(compile_with(fn)(*args), fn(*args), equal_nan=True)


def test_dynamic_sizes(device):
    model = Network(BETWEEN["pool"]).to(device)
    compiled = compile_for_gpu(model, dynamic=True)
    with torch.no_grad():
        for sizes in [(2, 3, 10, 12), (4, 3, 7, 19)]:
            x = torch.randn(sizes, device=device)
            torch.testing.assert_close(compiled(x), model(x), check_stride=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_training(device, dynamic, monkeypatch):
    monkeypatch.setattr(saved_layouts, "_is_on_gpu", lambda _: True)
    model = Network(nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))).to(device)
    x = torch.randn(2, 3, 10, 10, device=device, requires_grad=True)

    def gradients(fn):
        loss = sum(each.square().mean() for each in fn(x))
        return torch.autograd.grad(loss, [x, *model.parameters()])

    compiled = compile_for_gpu(model, dynamic=dynamic)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        compiled(x)
    first_results = [t for t in saved if t.shape == (2, 8, 10, 10)]
    assert {t.stride(1) for t in first_results} == {1}
    torch.testing.assert_close(gradients(compiled), gradients(model), check_stride=True)
    assert convolution_layouts(lambda: gradients(compiled)) == [True] * 6
