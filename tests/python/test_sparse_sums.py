"""A large tensor plus a scatter into zeros, such as the gradient of a tied embedding."""

import pytest
import torch
import torch.nn.functional as F

import tilefuse

ROWS, WIDTH = 4096, 256
TABLE_BYTES = ROWS * WIDTH * 4


def scattered(ids, terms):
    return terms.new_zeros(ROWS, WIDTH).index_put([ids], terms, accumulate=True)


def bits(x):
    return x.contiguous().view(torch.int32)


@pytest.fixture
def operands(device):
    """The terms are whole numbers, whose sums are exact in any order."""
    dense = torch.randn(ROWS, WIDTH, device=device)
    dense[3], dense[5], dense[7], dense[9] = -0.0, 2.0**24, torch.inf, -0.0
    ids = torch.tensor([5, 7, -1, 5, 5, 5, 0, 3, ROWS - 1], device=device)
    terms = torch.randint(-9, 9, (len(ids), WIDTH), device=device).float()
    terms[ids == 5] = 1
    return dense, ids, terms


def reuses_the_terms(dense, ids, terms):
    terms = terms * 2
    table = scattered(ids, terms)
    terms[ids[:1] % 4] = 1
    return dense + table, terms


def changes_the_sum(dense, ids, terms):
    total = dense + scattered(ids, terms)
    before = total[5].clone()
    total[ids] = 1.5
    return total, before


FUNCTIONS = {
    "right": lambda dense, ids, terms: dense + scattered(ids, terms),
    "left": lambda dense, ids, terms: scattered(ids, terms) + dense * 2,
    "twice": lambda dense, ids, terms: dense + scattered(ids, terms) + scattered(ids // 2, terms),
    "both": lambda _, ids, terms: scattered(ids, terms) + scattered(ids // 2, terms),
    "broadcast": lambda dense, ids, terms: scattered(ids, terms) + dense[5],
    "transposed": lambda dense, ids, terms: dense.view(WIDTH, ROWS) + scattered(ids, terms).T,
    "flat": lambda dense, ids, terms: dense.flatten() + scattered(ids, terms).flatten(),
    "flipped": lambda dense, ids, terms: dense + scattered(ids, terms).flip(0),
    "not_zeros": lambda dense, ids, terms: (
        dense + torch.ones_like(dense).index_add(0, ids % 8, terms)
    ),
    "returned": lambda dense, ids, terms: (dense + (table := scattered(ids, terms)), table),
    "reuses_the_terms": reuses_the_terms,
    "changes_the_sum": changes_the_sum,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_bit_is_eagers(name, operands):
    fn = FUNCTIONS[name]
    got, expected = torch.compile(fn, backend="tilefuse")(*operands), fn(*operands)
    for ours, eager in zip(
        *(x if isinstance(x, tuple) else [x] for x in (got, expected)), strict=True
    ):
        assert ours.stride() == eager.stride()
        assert torch.equal(bits(ours), bits(eager))


def test_the_table_of_zeros_never_exists(operands):
    assert tilefuse.explain(FUNCTIONS["right"], *operands).peak_bytes < 1.5 * TABLE_BYTES


def test_the_gradient_of_a_tied_embedding(device):
    def loss(weight, ids):
        return (F.embedding(ids, weight).tanh() @ weight.T).logsumexp(-1).sum()

    weight = (torch.randn(ROWS, WIDTH, device=device) / 16).requires_grad_()
    ids = torch.tensor([[1, 9, 1], [4, 1, 9]], device=device)
    got, expected = (
        torch.autograd.grad(f(weight, ids), weight)
        for f in (torch.compile(loss, backend="tilefuse"), loss)
    )
    torch.testing.assert_close(got, expected)


def test_an_index_out_of_range_raises():
    fast = torch.compile(FUNCTIONS["right"], backend="tilefuse")
    with pytest.raises(IndexError, match="out of range"):
        fast(torch.ones(ROWS, WIDTH), torch.tensor([1, ROWS]), torch.ones(2, WIDTH))
