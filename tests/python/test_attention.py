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


def random_case(seed):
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

    return fn, args


@pytest.mark.parametrize("seed", range(24))
def test_shapes_masks_and_groups(seed):
    fn, args = random_case(seed)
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


def gradients_of(fn):
    def gradients(given, *args):
        leaves = [x.detach().requires_grad_() for x in args[:3]]
        return torch.autograd.grad(fn(*leaves, *args[3:]), leaves, given)

    return gradients


@pytest.mark.parametrize("seed", range(100, 112))
def test_gradients(seed):
    fn, args = random_case(seed)
    if args[1].shape[2] == 1:  # That has a test of its own.
        args[1:3] = (torch.cat([x, -x], 2) for x in args[1:3])
    given = torch.randn_like(args[0])
    found = kinds(gradients_of(compile_with(fn)), gradients_of(fn), given, *args)
    assert found == ["generated"] * 2


def test_gradients_with_one_key():
    """Those of the queries and the key are sums that cancel, so eager's error is no yardstick."""
    fn = F.scaled_dot_product_attention
    given, q, k, v = (heads(2, 3, length, 5) for length in (210, 210, 1, 1))
    got = gradients_of(compile_with(fn))(given, q, k, v)
    exact = torch.zeros_like(q), torch.zeros_like(k), given.double().sum(2, keepdim=True).float()
    ulp = torch.finfo(torch.float32).eps * exact[2].abs().max().item()
    torch.testing.assert_close(got, exact, rtol=0, atol=4 * ulp)


def test_gradients_at_every_length_from_one_with_no_strides():
    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).sum()

    compiled = gradients_of(compile_with(fn, dynamic=True))
    for number, (queries, keys) in enumerate([(11, 13), (2, 40), (300, 300), (150, 7)]):
        args = heads(2, 3, queries, 16), heads(2, 3, keys, 16), heads(2, 3, keys, 16)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert set(kinds(compiled, gradients_of(fn), torch.tensor(1.0), *args)) == {"generated"}


def test_gradients_of_large_scores():
    fn = F.scaled_dot_product_attention
    given, q, k, v = (heads(1, 2, 100, 64) for _ in range(4))
    args = given, q + 4, k + 4, v
    assert_as_accurate(gradients_of(compile_with(fn))(*args), gradients_of(fn), *args)


def test_gradients_of_hidden_rows_and_of_nan():
    fn = F.scaled_dot_product_attention
    given, q, k, v = (heads(1, 2, 20, 8) for _ in range(4))
    mask = torch.zeros(20, 20)
    mask[3], q[0, 1, 5, 2] = -torch.inf, torch.nan
    got, expected = (gradients_of(f)(given, q, k, v, mask) for f in (compile_with(fn), fn))
    torch.testing.assert_close(got, expected, equal_nan=True)
    assert not got[0][:, 0, 3].any()


def test_gradients_over_some_of_the_keys_use_the_sums_of_all():
    def fn(given, q, k, v, result, sums):
        backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        return backward(given, q, k[:, :, :9], v[:, :, :9], result, sums, 0.0, False)

    given, q, k, v = (heads(1, 2, 20, 8) for _ in range(4))
    saved = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)
    assert kinds(compile_with(fn), fn, given, q, k, v, *saved) == ["generated"]


def test_gradients_of_values_that_a_nan_cannot_see():
    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    # With fewer keys than one of its vectors holds, eager loses the NaN in the forward pass.
    given, q, k, v = (heads(1, 1, 40, 4) for _ in range(4))
    q[0, 0, 2, 1] = torch.nan
    got, expected = (gradients_of(f)(given, q, k, v) for f in (compile_with(fn), fn))
    torch.testing.assert_close(got, expected, equal_nan=True)
    assert got[2][:, :, 3:].isfinite().all()


@pytest.mark.parametrize("dynamic", [None, True])
def test_lengths_and_heads_with_symbols_of_their_own(dynamic):
    def fn(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    compiled = gradients_of(compile_with(fn, dynamic=dynamic))
    for queries, keys in [(11, 13), (20, 30), (7, 250)]:
        given, q = (heads(2, 6, queries, 8) for _ in range(2))
        args = given, q, heads(2, 3, keys, 8), heads(2, 3, keys, 8), torch.randn(queries, keys)
        assert kinds(compiled, gradients_of(fn), *args) == ["generated"] * 2


def test_values_that_are_fewer_than_the_keys_raise():
    compiled = compile_with(F.scaled_dot_product_attention, dynamic=None)
    for length in (9, 12):
        compiled(*(torch.randn(1, 2, length, 8) for _ in range(3)))
    with pytest.raises(RuntimeError, match=r"differ in length|[Ee]xpected"):
        compiled(*(torch.randn(1, 2, length, 8) for length in (5, 20, 7)))
