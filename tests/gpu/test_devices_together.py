"""CPU and GPU tensors in one graph."""

import pytest
import torch
from torch.testing import assert_close


def there_and_back(x, y):
    gpu = (x * 2).cuda().relu() + y
    return gpu.sum(0).cpu().sin() + x[0], gpu


def number_from_the_cpu(x, y):
    return y * x.sum() + x[0, 0]


def indices_from_the_cpu(x, y):
    rows = x.argmax(0)
    return y[rows] + 1, y.index_put([rows[:1]], x.amax())


def writes_across(x, y):
    y.copy_(x * 2 + 1)
    x[1:].copy_(y[:-1].cos())
    return y + 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn", [there_and_back, number_from_the_cpu, indices_from_the_cpu, writes_across]
)
def test_matches_eager_under_strict(fn, dynamic):
    torch._dynamo.reset()
    compiled = torch.compile(fn, backend="tilefuse", dynamic=dynamic, options={"strict": True})
    for _ in range(6):  # The later calls are replayed.
        ours = torch.randn(7, 5), torch.randn(7, 5, device="cuda")
        eagers = [x.clone() for x in ours]
        assert_close((compiled(*ours), ours), (fn(*eagers), eagers))


def test_gradients_cross_between_devices():
    x, y = torch.randn(7, 5, requires_grad=True), torch.randn(5, device="cuda", requires_grad=True)
    compiled = torch.compile(there_and_back, backend="tilefuse", options={"strict": True})
    got, want = (torch.autograd.grad(f(x, y)[0].sum(), (x, y)) for f in (compiled, there_and_back))
    assert_close(got, want)
