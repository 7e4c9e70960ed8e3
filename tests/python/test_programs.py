"""Programs that are more than static tensors on one device: data, numbers, control flow."""

import math
import operator

import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import tilefuse


def compiled(fn, strict=True, **settings):
    options = {"strict": strict}
    return torch.compile(fn, backend="tilefuse", fullgraph=True, options=options, **settings)


def with_gradients(fn, *args):
    result = fn(*args)
    leaves = [arg for arg in args if arg.requires_grad]
    return result, torch.autograd.grad((result * result).sum(), leaves)


@pytest.mark.parametrize("dynamic", [False, True])
def test_sizes_from_masks(dynamic, device):
    def fn(x):
        mask = x > 0
        columns = mask[0]
        repeated = x[:, 0].repeat_interleave(mask.sum(1))
        return x.nonzero(), x[mask] * 2, x[:, columns], x.masked_select(columns), repeated

    f = compiled(fn, dynamic=dynamic)
    for x in (torch.randn(150, 131).relu(), torch.zeros(150, 131), torch.eye(150, 131)):
        assert_close(f(x.to(device)), fn(x.to(device)), rtol=0, atol=0)


def test_reading_and_writing_under_a_mask(device):
    def fn(x, w):
        chosen, y = x[:, 0] > 0, x.clone()
        y[chosen] = x[chosen] @ w
        return y

    f, w = compiled(fn), torch.randn(4, 4, device=device, requires_grad=True)
    for signs in ([1, -1, 1, 1, -1], [-1] * 5, [-1, -1, 1, -1, -1]):
        x = (torch.rand(5, 4) * torch.tensor(signs)[:, None]).to(device).requires_grad_()
        assert_close(with_gradients(f, x, w), with_gradients(fn, x, w))


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_at_places_that_depend_on_data(dynamic, device):
    def fn(x, ends):
        i, j = ends.tolist()
        return torch.cat([x[i] * 2, x[:, 1:][i:j:2].sum(0), x[:j].sum(0), x[1:, 0][i:]])

    f, x = compiled(fn, dynamic=dynamic), torch.randn(7, 3, device=device, requires_grad=True)
    for ends in ([1, 5], [-7, -2], [6, 2], [-1, 99], [0, -99], [2, 2**63 - 1], [2, -(2**63)]):
        args = x, torch.tensor(ends, device=device)
        assert_close(with_gradients(f, *args), with_gradients(fn, *args))
    for outside in (7, -8):
        with pytest.raises(IndexError, match="out of"):
            f(x, torch.tensor([outside, 0], device=device))


def test_wrong_number_of_values_under_a_mask_raises():
    f = compiled(lambda x, values: x.index_put([x > 0], values))
    with pytest.raises(RuntimeError, match="shape mismatch"):
        f(torch.tensor([1.0, 0.0, 2.0, 3.0]), torch.ones(2))


@pytest.mark.parametrize("largest", [True, False])
def test_topk_has_eagers_ties_unless_it_must_be_generated(largest, device):
    def fn(x):
        return tuple(x.topk(5, 0, largest))

    ties = torch.randint(3, (40, 7), device=device).float()
    ties[3:, 0] = math.nan
    ties[5:, 1] = -math.inf
    assert [step.kind for step in tilefuse.explain(fn, ties).steps] == ["fallback"]
    assert_close(compiled(fn, strict=False)(ties), fn(ties), equal_nan=True)
    values, indices = ties.sort(dim=0, descending=largest, stable=True)
    assert_close(compiled(fn)(ties), (values[:5], indices[:5]), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_conversions_of_8_bit_floats(dtype, device):
    def fn(x, small):
        return x.to(dtype).view(torch.uint8), small.to(torch.bfloat16), small.t().contiguous()

    # Every float16 covers all the ties, and their neighbours show a second rounding.
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).float()
    halves = halves[~halves.isnan()]
    x = torch.cat([halves, halves * (1 + 2**-20), halves * 1e30, torch.tensor([math.nan])])
    small = torch.arange(256, dtype=torch.uint8).view(16, 16).view(dtype)
    got, want = (f(x.to(device), small.to(device)) for f in (compiled(fn), fn))
    assert_close(got[:2], want[:2], rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got[2].view(torch.uint8), want[2].view(torch.uint8))


@pytest.mark.parametrize("norm_first, activation", [(False, "relu"), (True, "gelu")])
@torch.no_grad()
def test_fast_paths_of_transformer_modules(norm_first, activation, device):
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0, activation, 1e-5, True, norm_first)
    layer = layer.to(device).eval()
    x = torch.randn(3, 5, 16, device=device)
    padding = torch.arange(5, device=device) >= torch.tensor([[5], [2], [4]], device=device)
    causal = torch.ones(5, 5, dtype=torch.bool, device=device).triu(1)

    def fn(x):
        attend = layer.self_attn
        encoded = layer(x), layer(x, causal), layer(x, src_key_padding_mask=padding)
        return encoded, attend(x, x, x, padding), attend(x, x, x, need_weights=False)

    assert_close(compiled(fn)(x), fn(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "arithmetic",
    [
        lambda n: n * n,
        lambda n: n**3 % 1000,
        lambda n: (2**63 - 1) - 2**30 + n,
        lambda n: int(n * 1e7),
    ],
)
def test_python_integers_never_wrap(arithmetic):
    def fn(x, n):
        return x + arithmetic(n)

    torch._dynamo.reset()
    f, x = compiled(fn, dynamic=True), torch.tensor([0])
    for n in (5, 2**20):
        assert f(x, n).item() == arithmetic(n)
    with pytest.raises(RuntimeError, match="does not fit in 64 bits"):
        f(x, 2**40 + 1)
    with pytest.raises(OverflowError, match="does not fit in 64 bits"):
        f(x, 2**70)


def test_python_integers_that_come_from_data_never_wrap(device):
    f = compiled(lambda x: x.float() * (x.item() * x.item()))
    assert f(torch.tensor(3, device=device)).item() == 27
    with pytest.raises(RuntimeError, match="does not fit in 64 bits"):
        f(torch.tensor(2**40, device=device))


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod, operator.truediv])
def test_python_division_by_zero_raises(divide):
    f = compiled(lambda x: x * divide(7, x.item()))
    assert f(torch.tensor(-2)).item() == -2 * divide(7, -2)
    with pytest.raises(RuntimeError, match="division by zero"):
        f(torch.tensor(0))


@pytest.mark.parametrize("rounding", [None, math.ceil])
def test_remainder_of_a_size_and_a_float(rounding, device):
    def fn(x):
        rest = len(x) % 2.75
        return x * (rest if rounding is None else rounding(rest) + rest)

    f = compiled(fn, dynamic=True)
    for length in (4, 7, 10):
        x = torch.randn(length, device=device)
        assert_close(f(x), fn(x))


def test_more_elements_than_32_bits_can_count(device):
    def fn(rows, columns):
        table = rows[:, None] + columns
        return table.argmax(), table.flatten()[-5:] * 1, table.sum(dtype=torch.int32)

    rows = torch.zeros(2**15 + 3, dtype=torch.int8, device=device)
    columns = torch.zeros(2**16, dtype=torch.int8, device=device)
    rows[-2], columns[-3] = 2, 1
    place, last, total = compiled(fn)(rows, columns)
    assert place.item() == (len(rows) - 1) * len(columns) - 3 > 2**31
    assert (last.tolist(), total.item()) == ([0, 0, 1, 0, 0], 2 * len(columns) + len(rows))


@pytest.mark.parametrize("dynamic", [False, True])
def test_offsets_past_32_bits(dynamic, device):
    def fn(x, i):
        x.add_(1)
        x[i] = x[i] * 3
        return x.sum(0), x.flip(0)

    # Its pages are never touched, but for the few that it addresses.
    memory = torch.empty(2**32 + 64, dtype=torch.int8, device=device)
    x = memory.as_strided((5, 33), (2**30, 1)).copy_(torch.randint(9, (5, 33)))
    small, i = x.clone(), torch.tensor([4, 2], device=device)
    assert_close((compiled(fn, dynamic=dynamic)(x, i), x), (fn(small, i), small))


def test_cond_with_gradients(device):
    def fn(x, w):
        y = torch.cond(x.sum() > 0, lambda z: (z @ w).sin(), lambda z: z * w[0], (x * 2,))
        return y.relu()

    f, w = compiled(fn, strict=False), torch.randn(3, 3, device=device, requires_grad=True)
    for sign in (1, -1):
        x = (torch.rand(2, 3, device=device) * sign).requires_grad_()
        assert_close(with_gradients(f, x, w), with_gradients(fn, x, w))


@pytest.mark.parametrize("dynamic", [False, True])
def test_while_loop(dynamic, device):
    def fn(x):
        start = x.new_zeros((), dtype=torch.int64), x + 1
        count, y = torch.while_loop(lambda i, y: y.sum() < 99, lambda i, y: (i + 1, y * 2), start)
        return y - count

    f = compiled(fn, strict=False, dynamic=dynamic)
    for value, expected in ((0.0, 58.0), (9.0, 38.0), (70.0, 71.0)):
        assert f(torch.full((3,), value, device=device)).tolist() == [expected] * 3


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention(device):
    causal = create_block_mask(lambda b, h, i, j: i >= j, None, None, 20, 20, device)
    slopes = torch.tensor([0.1, 0.3], device=device)

    def fn(q, k, v):
        biased = flex_attention(q * 2, k, v, lambda s, b, h, i, j: s + slopes[h] * (j - i), causal)
        return biased + 1

    def plain(q, k, v):
        distance = torch.arange(20, device=device) - torch.arange(20, device=device)[:, None]
        scores = q * 2 @ k.mT / 4 + slopes[:, None, None] * distance
        return scores.masked_fill(distance > 0, -math.inf).softmax(-1) @ v + 1

    # PyTorch has no backward of it for the CPU.
    trains = device != "cpu"
    args = [torch.randn(2, 2, 20, 16, device=device, requires_grad=trains) for _ in range(3)]
    run = with_gradients if trains else operator.call
    assert_close(run(compiled(fn, strict=False), *args), run(plain, *args), rtol=1e-3, atol=1e-3)


def test_attention_trains_in_float64(device):
    attend = nn.functional.scaled_dot_product_attention
    args = [torch.randn(2, 2, 9, 8).to(device, torch.float64).requires_grad_() for _ in range(3)]
    assert_close(with_gradients(compiled(attend), *args), with_gradients(attend, *args))


def test_a_jagged_nested_tensor(device):
    layer = nn.Linear(4, 5, device=device)

    def fn(x):
        return layer(x).relu().values()

    fast = compiled(fn, strict=False)
    for lengths in [(2, 3), (4, 2), (3, 5, 2)]:
        items = [torch.randn(length, 4, device=device) for length in lengths]
        x = torch.nested.nested_tensor(items, layout=torch.jagged)
        results = fast(x), fn(x)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.square().sum(), layer.weight) for y in results))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("mode", "scales"),
    [
        ("nearest", (1.1, 2.1)),
        ("nearest", (2.1,)),
        ("nearest-exact", (1.1, 1.5)),
        ("linear", (1.1,)),
        ("bilinear", (1.1, 2.0)),
        ("bicubic", (1.1, 1.1)),
        ("trilinear", (2.0, 1.1, 1.0)),
    ],
)
def test_a_scale_that_leaves_a_short_axis_as_long_as_it_was(mode, scales, dynamic, device):
    def fn(x):
        return nn.functional.interpolate(x, scale_factor=scales, mode=mode)

    fast = compiled(fn, dynamic=dynamic)
    for length in (12, 7):
        x = torch.randn(2, 3, *[length] * len(scales), device=device, requires_grad=True)
        assert_close(fast(x), fn(x))
    assert_close(with_gradients(fast, x), with_gradients(fn, x))


@pytest.mark.parametrize(
    "context",
    [
        torch.autograd.graph.save_on_cpu,
        torch.inference_mode,
        lambda: FlopCounterMode(display=False),
    ],
    ids=["hooks", "inference", "dispatch"],
)
def test_a_short_axis_has_a_gradient_under_any_mode(context, device):
    def fn(x):
        return nn.functional.interpolate(x, scale_factor=(1.05, 1.5), mode="bilinear").sum()

    x = torch.randn(2, 3, 8, 9, device=device, requires_grad=True)
    loss = compiled(fn)(x)
    with context():
        got = torch.autograd.grad(loss, x)
    assert_close(got, torch.autograd.grad(fn(x), x))


def test_a_short_axis_leaves_the_other_dynamic_and_works_inside_torch_func(device):
    def fn(x):
        return nn.functional.interpolate(x, scale_factor=1.2)

    fast = compiled(fn, dynamic=True)
    with torch._dynamo.config.patch(recompile_limit=2):
        for width in range(20, 25):
            x = torch.randn(1, 2, 3, width, device=device)
            assert_close(fast(x), fn(x))
    slopes = torch.func.grad(lambda x: nn.functional.interpolate(x, scale_factor=1.5).sum())
    x = torch.randn(1, 2, 1, 8, device=device)
    assert_close(compiled(slopes, strict=False)(x), slopes(x))
