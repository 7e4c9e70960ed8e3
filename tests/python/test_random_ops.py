"""Random ops have eager's distributions, and follow PyTorch's generator."""

from collections import Counter
from itertools import permutations

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

COUNT = 20_000


def compiled(function, **arguments):
    return torch.compile(
        function, backend="tilefuse", fullgraph=True, options={"strict": True}, **arguments
    )


def draws(x):
    return {
        "rand": torch.rand(x.shape, device=x.device),
        "rand_like": torch.rand_like(x),
        "rand in float64": torch.rand_like(x, dtype=torch.float64),
        "randn": torch.randn(x.shape, device=x.device),
        "randn_like": torch.randn_like(x, dtype=torch.float64),
        "randint": torch.randint(-3, 9, x.shape, device=x.device),
        "randint_like": torch.randint_like(x, 5),
        "bernoulli": torch.bernoulli(x * 0.3),
        "bernoulli_": x.clone().bernoulli_(0.8),
        "uniform_": x.clone().uniform_(-2, 5),
        "normal": torch.normal(x, x * 3),
        "normal_": x.clone().normal_(2, 0.5),
        "exponential_": x.clone().exponential_(3),
        "log_normal_": x.clone().log_normal_(0, 0.5),
        "geometric_": x.clone().geometric_(0.3),
        "dropout": F.dropout(x, 0.25),
    }


def distance(a, b):
    """The Kolmogorov-Smirnov statistic of two samples."""
    a, b = a.double().sort().values, b.double().sort().values
    points = torch.cat([a, b]) + 1e-6
    return (torch.searchsorted(a, points) - torch.searchsorted(b, points)).abs().max() / len(a)


def test_distributions_are_eagers_and_independent(device):
    x = torch.ones(COUNT, device=device)
    function = compiled(draws)
    ours, eager = function(x), draws(x)
    # Equal distributions are this far apart less than once in a million times.
    assert [name for name in ours if distance(ours[name], eager[name]) > 4 / COUNT**0.5] == []
    series = [*ours.values(), *function(x).values(), ours["rand"].roll(1)]
    correlations = torch.stack([each.double() for each in series]).corrcoef().triu(1)
    assert correlations.abs().max() < 6 / COUNT**0.5


def test_the_seed_decides(device):
    function = compiled(lambda x: F.dropout(x, 0.5) + torch.rand_like(x), dynamic=True)
    x = torch.ones(7, 33, device=device)
    results = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        results.append(torch.stack([function(x), function(x)]))
    assert torch.equal(results[0], results[2])
    assert not torch.equal(results[0], results[1])
    assert not torch.equal(*results[0])


def test_permutations_are_all_equally_likely(device):
    shuffle = compiled(lambda n: torch.randperm(n, device=device))
    counts = Counter(tuple(shuffle(3).tolist()) for _ in range(1200))
    assert sorted(counts) == list(permutations(range(3)))
    assert all(150 < count < 250 for count in counts.values())
    assert shuffle(1000).sort().values.tolist() == list(range(1000))


def test_narrow_floats_stay_below_one(device):
    x = torch.empty(COUNT, dtype=torch.bfloat16, device=device)
    for values in compiled(lambda x: (torch.rand_like(x), x.clone().uniform_()))(x):
        assert 0.98 < values.max() < 1


@pytest.mark.parametrize("recomputed", [False, True])
def test_the_backward_of_dropout_uses_the_forwards_mask(device, recomputed):
    def block(x):
        return F.dropout(F.dropout(x.exp(), 0.3), 0.3)

    def model(x):
        return checkpoint(block, x, use_reentrant=False) if recomputed else block(x)

    x = torch.randn(40, 50, device=device, requires_grad=True)
    function = compiled(model)
    y = function(x)
    assert not torch.equal(y, function(x))
    y.sum().backward()
    assert 0.44 < (y != 0).float().mean() < 0.54
    torch.testing.assert_close(x.grad, y)
