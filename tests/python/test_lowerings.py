"""Each lowering against eager. `make ops` does the same at length."""

import math

import pytest
import torch
import torch.nn.functional as F
from lowering_cases import TOPICS, Tensors, losses, normalization, scatters
from op_check import Call, check, difference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_matches(topic, tensors, dynamic=False):
    calls = [
        Call(function, tuple(args), label=f"case {number}")
        for number, (function, *args) in enumerate(topic(tensors))
    ]
    outcome = check(calls, dynamic=dynamic, random=False)
    assert [
        f"{call.label}, {call.function}: {problem}" for call, problem in outcome.mismatches
    ] == []
    assert outcome.fallbacks == set()


@pytest.mark.parametrize("topic", TOPICS, ids=lambda topic: topic.__name__)
def test_matches_eager(topic, device):
    assert_matches(topic, Tensors(device))


@pytest.mark.parametrize("topic", [normalization, losses, scatters], ids=lambda t: t.__name__)
def test_matches_eager_in_bfloat16(topic, device):
    assert_matches(topic, Tensors(device, torch.bfloat16))


def test_the_comparison_finds_small_errors():
    exact = torch.linspace(1, 2, 9, dtype=torch.float64) / 3
    eager = exact.float()
    assert difference(eager, eager, exact) is None
    assert difference(eager * (1 + 1e-5), eager, exact) is not None
    assert difference(eager * math.nan, eager, exact) is not None
    assert difference(eager.bfloat16() * 1.05, eager.bfloat16(), exact) is not None


def compiled(function):
    return torch.compile(function, backend="tilefuse", fullgraph=True, options={"strict": True})


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x.gather(0, i),
        lambda x, i: x.scatter_add(0, i, x),
        lambda x, i: x.index_fill(0, i, 1.0),
        lambda x, i: F.nll_loss(x.expand(3, 3), i),
        lambda x, i: F.binary_cross_entropy(i.float(), x),
        lambda x, i: (torch._assert_async((i < 3).all(), "too large"), x + 1)[1],
        lambda x, i: x.repeat_interleave(i, output_size=3),
    ],
)
def test_bad_values_raise_as_in_eager(function):
    x, good, bad = torch.rand(3), torch.tensor([1, 1, 1]), torch.tensor([0, 3, 1])
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(x, bad)
    ours = compiled(function)
    with pytest.raises(expected.type):
        ours(x, bad)
    torch.testing.assert_close(ours(x, good), function(x, good))


@pytest.mark.parametrize("width", [1, 700])
def test_scattered_sums_are_made_in_eagers_order_on_the_cpu(width):
    def add(rows, values):
        return values.new_zeros(7, width).index_add(0, rows, values)

    rows = torch.randint(7, (400_000 // width,))
    values = torch.randn(len(rows), width)
    assert torch.equal(compiled(add)(rows, values), add(rows, values))
