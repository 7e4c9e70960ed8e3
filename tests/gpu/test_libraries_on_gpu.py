"""What matmuls and attention are given on a GPU, and that their results stay eager's."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.testing import assert_close

import tilefuse


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def randn(*sizes, dtype=torch.bfloat16):
    return torch.randn(sizes, device="cuda").to(dtype)


def assert_as_accurate(fn, *args):
    """Also through CUDA graphs. NaN and infinity must be where eager has them."""
    exact = fn(*(x.double() if x.is_floating_point() else x for x in args))
    eager = fn(*args)
    finite = eager.isfinite()
    fast = torch.compile(fn, backend="tilefuse")
    for _ in range(6):
        ours = fast(*args)
        assert ours.stride() == eager.stride()
        assert_close(ours[~finite], eager[~finite], equal_nan=True)
        assert (ours - exact)[finite].norm() <= 2 * (eager - exact)[finite].norm()


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


@pytest.mark.parametrize("activation", [torch.relu, tanh_gelu])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("sizes", [(5, 24, 16), (64, 8192, 64), (512, 256, 1024), (33, 77, 35)])
def test_a_matmul_applies_an_activation_that_keeps_nan(activation, dtype, sizes):
    def layer(x, weight, bias):
        return activation(F.linear(x, weight, bias[1:]))

    rows, depth, columns = sizes
    x, bias = randn(rows, depth, dtype=dtype), randn(columns + 1, dtype=dtype)
    weight = randn(columns, depth, dtype=dtype) / depth**0.5
    x[0, 0], x[1, 0] = math.nan, math.inf
    assert_as_accurate(layer, x, weight, bias)
    first, *others = tilefuse.explain(layer, x, weight, bias).steps
    assert (len(first.ops), len(others)) == ((2, 0) if activation is tanh_gelu else (1, 1))


def test_a_product_that_is_needed_as_it_is_keeps_its_activation_apart():
    def layer(x, weight):
        product = x @ weight
        return tanh_gelu(product) - product

    assert_as_accurate(layer, randn(16, 32), randn(32, 48))


def test_an_activation_follows_a_matmul_that_is_split():
    def layer(x, weight, bias):
        return tanh_gelu(F.linear(x, weight, bias))

    assert_as_accurate(layer, randn(256, 512), randn(4099, 512), randn(4099))


@pytest.mark.parametrize(("taps", "stride", "padding"), [(7, 2, 3), (3, 1, 1), (16, 16, 0)])
def test_a_thin_convolution_keeps_nan_and_infinity(taps, stride, padding):
    x, filters = randn(6, 3, 224, 224), randn(64, 3, taps, taps)
    x[0, 1, 50, 51], x[1, 2, 0, -1], filters[5, 0, 1, 0] = math.nan, math.inf, math.inf
    assert_as_accurate(lambda x, w: F.conv2d(x, w, None, stride, padding), x, filters)


def test_independent_matmuls_side_by_side():
    def layers(x, weights):
        for a, b, c, d in weights:
            first, second, third = x @ a, x @ b, x @ c
            x = (first @ d + second * third).tanh()
        return x

    assert_as_accurate(layers, randn(64, 256), randn(4, 4, 256, 256) / 16)


@pytest.mark.parametrize("queries", [1, 48])
def test_repeated_heads_are_not_copied(queries):
    def attend(q, k, v, mask):
        k, v = (x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)

    args = randn(2, 6, queries, 64), randn(2, 2, 48, 64), randn(2, 2, 48, 64), randn(queries, 48)
    assert_as_accurate(attend, *args)
    steps = tilefuse.explain(attend, *args).steps
    if not any("efficient" in step.name for step in steps):
        assert [step.kind for step in steps] == ["library"]


def test_a_mask_of_whole_rows_keeps_attention_fused():
    def attend(q, k, seen):
        return F.scaled_dot_product_attention(q, k, k, attn_mask=seen.expand(2, 1, 32, 32))

    args = randn(2, 4, 32, 64), randn(2, 4, 32, 64), randn(2, 1, 32, 1) < 0.5
    assert_as_accurate(attend, *args)
    assert not any("bmm" in step.name for step in tilefuse.explain(attend, *args).steps)


@torch.no_grad()
def test_decoding_copies_no_cache():
    config = transformers.LlamaConfig(
        num_hidden_layers=2,
        hidden_size=256,
        intermediate_size=256,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=128,
    )
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).eval().bfloat16()
        tokens = torch.randint(128, (1, 20))
    caches = [transformers.StaticCache(config=config, max_cache_len=1 << 16) for _ in range(2)]
    for cache in caches:
        model(tokens[:, :8], past_key_values=cache)

    def decode(token, cache):
        return model(token, past_key_values=cache).logits

    fast = torch.compile(decode, backend="tilefuse", options={"cuda_graphs": False})
    for token in tokens[0, 8:]:
        expected = decode(token.view(1, 1), caches[0])
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        assert_close(fast(token.view(1, 1), caches[1]), expected, atol=0.03, rtol=0.03)
    assert torch.cuda.max_memory_allocated() - before < caches[1].layers[0].keys.nbytes
