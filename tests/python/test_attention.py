"""The CPU's fused attention."""

import random

import pytest
import torch
import torch.nn.functional as F
from own_matmuls import assert_as_accurate, compile_with, run_recorded


def heads(batch, count, length, features, dtype=torch.float32):
    return torch.randn(batch, length, count, features, dtype=dtype).transpose(1, 2)


def kinds(compiled, fn, *args):
    got, steps = run_recorded(compiled, *args)
    assert_as_accurate(got, fn, *args)
    return [step.kind for step in steps if any("attention" in op for op in step.ops)]


@pytest.mark.parametrize("seed", range(24))
def test_shapes_masks_and_groups(seed):
    rng = random.Random(seed)
    batch, shared, group = rng.choice([1, 2]), rng.choice([1, 2]), rng.choice([1, 3])
    queries, keys = rng.choice([1, 7, 64, 210]), rng.choice([1, 9, 64, 333])
    features, scale = rng.choice([5, 32, 80]), rng.choice([None, 0.3])
    dtype = torch.float64 if seed % 8 == 0 else torch.float32
    args = [heads(batch, shared * group, queries, features, dtype)]
    args += [heads(batch, shared, keys, features, dtype) for _ in range(2)]
    masks = [(queries, keys), (batch, 1, 1, keys), (1, shared * group, queries, keys)]
    if seed % 3 == 0:
        mask = torch.randn(rng.choice(masks), dtype=dtype)
        args.append(mask if seed % 2 else mask > -0.5)

    def fn(q, k, v, mask=None):
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=seed % 3 == 1, scale=scale, enable_gqa=group > 1
        )

    assert kinds(compile_with(fn), fn, *args) == ["generated"]


def test_one_kernel_serves_every_length():
    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    compiled = compile_with(fn, dynamic=True)
    for number, (queries, keys) in enumerate([(11, 13), (2, 40), (300, 300), (150, 7)]):
        args = heads(2, 3, queries, 16), heads(2, 3, keys, 16), heads(2, 3, keys, 16)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert kinds(compiled, fn, *args) == ["generated"]


def test_hidden_rows_give_zeros_and_nan_stays_in_its_row():
    q, k, v = (heads(1, 2, 20, 8) for _ in range(3))
    mask = torch.zeros(20, 20)
    mask[3], q[0, 1, 5, 2] = -torch.inf, torch.nan
    got = compile_with(F.scaled_dot_product_attention)(q, k, v, mask)
    torch.testing.assert_close(got, F.scaled_dot_product_attention(q, k, v, mask), equal_nan=True)
    assert not got[:, :, 3].any()
    assert got.isnan().sum() == 8


def test_the_backward_pass_gets_what_it_needs():
    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).sin()

    args = [heads(2, 3, 30, 16).requires_grad_() for _ in range(3)]
    got, expected = (torch.autograd.grad(f(*args).sum(), args) for f in (compile_with(fn), fn))
    torch.testing.assert_close(got, expected)
