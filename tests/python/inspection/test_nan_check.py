"""The option `nan_check` finds the first NaN, says where it comes from, and cries no wolf."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from marks import line_of
from torch import nn

import tilefuse
from benchmarks import gpu_style_kernels
from tilefuse import _options
from tilefuse._backend import compile_aten
from tilefuse._torch_compat import launches, tracing
from tilefuse._triton_compat import cubin

NAN, INF = math.nan, math.inf


def checked(fn, mode=True, dynamic=False, **options):
    options = {"nan_check": mode, **options}
    return torch.compile(fn, backend="tilefuse", options=options, dynamic=dynamic)


def scheduled(fn, dynamic=False, options=None, **settings):
    resolved = _options.resolve({"nan_check": True, **(options or {})})

    def backend(module, inputs):
        with launches.tracing():
            return tracing.trace_to_aten(
                module, inputs, lambda aten: compile_aten(aten, resolved, **settings)
            )

    torch.compiler.reset()
    return torch.compile(fn, backend=backend, dynamic=dynamic)


def message_of(fn, *args):
    with pytest.raises(tilefuse.NonFiniteError) as caught:
        fn(*args)
    return str(caught.value)


def with_values(x, places):
    for index, value in places.items():
        x[index] = value
    return x


@triton.jit
def root_kernel(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, mask=i < n, other=-1.0)
    root = tl.sqrt(value)  # root in the kernel
    tl.store(out + i, root * 2, mask=i < n)


def root(x, n=None, out=None):
    out = torch.empty_like(x) if out is None else out
    root_kernel[(triton.cdiv(x.numel(), 32),)](x, out, n or x.numel(), BLOCK=32)  # launch
    return out


def chain(x):
    y = x + 1
    y = y.log()  # log
    return (y * 2).sin()


def test_generated_kernel(device):
    x = with_values(torch.rand(5, 70, device=device), {(3, 9): -2, (2, 66): -3})
    message = message_of(checked(chain), x)
    assert message.splitlines()[0] == (
        "the step add_log_mul_sin wrote 2 NaNs to the result of aten.sin.default (float32[5, 70]),"
        " first at index [2, 66]"
    )
    assert message.endswith(
        f"the NaN is made by aten.log.default at {line_of('log')}:\n    y = y.log()  # log"
    )


@pytest.mark.parametrize("fuses", [True, False])
def test_user_kernel(device, fuses):
    x = with_values(torch.rand(3, 25, device=device), {(1, 20): -5})
    compiled = checked(lambda x: root(x + 1).relu(), kernel_fusion=fuses)
    message = message_of(compiled, x)
    assert "root_kernel wrote 1 NaN" in message
    assert "[3, 25]), first at index [1, 20]" in message
    assert f"first seen in the kernel at {line_of('root in the kernel')}\n" in message
    assert f"made by the kernel that is launched at {line_of('launch')}:" in message
    torch.testing.assert_close(compiled(x.abs()), (x.abs() + 1).sqrt() * 2)


def test_op_that_is_fused_into_a_user_kernel(device):
    def fn(x):
        return (root(x) - 1).acosh()  # epilogue

    x = with_values(torch.full((40,), 4.0, device=device), {33: 0.25})
    message = message_of(checked(fn), x)
    assert "root_kernel wrote 1 NaN to the result of aten.acosh.default" in message
    assert f"made by aten.acosh.default at {line_of('epilogue')}" in message


@triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 64)], key=[])
@triton.jit
def softmax_kernel(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + i, mask=i < n, other=-float("inf"))
    row = tl.where(i < n, tl.exp(row), row)
    shifted = row - tl.max(row)  # infinity less itself
    powers = tl.exp(shifted)
    tl.store(out + tl.program_id(0) * n + i, powers / tl.sum(powers), mask=i < n)


def test_tuning_trials_are_not_counted_and_blame_passes_reductions(device):
    def fn(x):
        out = torch.empty_like(x)
        softmax_kernel[(x.shape[0],)](x, out, x.shape[1])
        return out

    message = message_of(checked(fn), with_values(torch.rand(4, 10, device=device), {(2, 3): 1e3}))
    assert "10 NaNs to its argument out (float32[4, 10]), first at index [2, 0]" in message
    assert f"in the kernel at {line_of('infinity less itself')}\n" in message


@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (gpu_style_kernels.matmul, [(70, 50), (50, 90)]),
        (gpu_style_kernels.causal_attention, [(1, 2, 70, 32)] * 3),
    ],
    ids=["matmul", "attention"],
)
def test_kernels_with_loops_and_dots(device, kernel, shapes):
    *others, last = (torch.rand(shape, device=device) for shape in shapes)
    compiled = checked(lambda last: kernel(*others, last))
    torch.testing.assert_close(compiled(last), kernel(*others, last))
    last.view(-1)[-1] = NAN
    count = kernel(*others, last).isnan().sum()
    assert f"wrote {count} NaN" in message_of(compiled, last)


class Distance(nn.Module):
    def forward(self, x):
        return (x * x).sum(-1).sqrt()  # norm


def test_backward(device):
    model = nn.Sequential(nn.Linear(8, 8, bias=False), Distance()).to(device)
    x = with_values(torch.rand(4, 8, device=device), {2: 0})
    loss = checked(lambda x: model(x).sum())(x)
    message = message_of(loss.backward)
    assert message.startswith("in the backward pass, ")
    assert (
        f"aten.div.Tensor, in the gradient of the code at {line_of('norm')}, in model.1" in message
    )


def test_incoming_gradient(device):
    y = checked(torch.sin)(torch.rand(4, device=device, requires_grad=True))
    message = message_of(y.backward, with_values(torch.ones(4, device=device), {3: NAN}))
    assert "the incoming gradient (float32[4]) holds 1 NaN, first at index [3]" in message


def test_inputs_and_weights_have_their_names(device):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(4, 4)])

        def forward(self, features):
            return self.layers[0](features)

    model = Net().to(device)
    x = with_values(torch.rand(4, 3, device=device).t(), {(1, 2): INF, (2, 3): NAN})
    assert message_of(checked(model), x) == (
        "the input features (float32[3, 4]) holds 1 NaN and 1 infinity, first at index [1, 2]"
    )
    model.layers[0].weight.data[1, 0] = NAN
    assert message_of(checked(model), x.nan_to_num(0, 0)).startswith("the input layers.0.weight ")


def test_model_of_pytorchs_modules_alone_names_the_layer(device):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)).to(device)
    model[0].bias.data.fill_(1e30)
    model[2].weight.data.fill_(1e30)
    message = message_of(checked(model), torch.ones(3, 2, device=device))
    assert message.endswith("made by aten.addmm.default in the module 2")
    assert "\n  aten.addmm.default in the module 2\n" in message


def test_input_that_is_read_by_index_is_blamed_only_when_it_is_read(device):
    table = with_values(torch.rand(6, 4, device=device), {(5, 1): NAN})
    compiled = checked(lambda table, rows: table[rows] * 2)
    compiled(table, torch.tensor([0, 4], device=device))
    message = message_of(compiled, table, torch.tensor([0, 5], device=device))
    assert "reads from the input table (float32[6, 4]), which holds 1 NaN" in message
    assert "the NaN comes from the input table" in message


@pytest.mark.parametrize("own", [True, False])
def test_matmul_overflows(own):
    a = with_values(torch.ones(20, 30), {(7, 0): 1e30})
    b = with_values(torch.ones(30, 40), {(0, 11): 1e30})
    message = message_of(scheduled(lambda a, b: (a @ b).relu(), own_matmuls=own), a, b)
    assert "1 infinity" in message
    assert "first at index [7, 11]" in message
    assert "made by aten.mm.default" in message


@torch.library.custom_op("nan_check_tests::reciprocal", mutates_args=())
def reciprocal(x: torch.Tensor) -> torch.Tensor:
    return 1 / x


reciprocal.register_fake(torch.empty_like)


def test_fallback_and_library_call(device):
    x = torch.arange(-1.0, 3, device=device)
    message = message_of(checked(lambda x: reciprocal(x).tanh()), x)
    assert "1 infinity to the result of nan_check_tests.reciprocal.default" in message
    big = torch.full((1, 2, 4, 4), 1e30, device=device)
    assert "aten.convolution.default" in message_of(
        checked(F.conv_transpose2d), big, big.transpose(0, 1)
    )


@torch.library.custom_op("nan_check_tests::invert_", mutates_args=["x"])
def invert_(x: torch.Tensor) -> None:
    x.reciprocal_()


def test_custom_op_that_mutates_has_its_own_name(device):
    def fn(x):
        y = x + 1
        invert_(y)  # invert
        return y.tanh()

    message = message_of(checked(fn), torch.arange(-1.0, 3, device=device))
    assert message.startswith("the step invert_ wrote 1 infinity to the result of nan_check_tests.")
    assert f"made by nan_check_tests.invert_.default at {line_of('invert')}" in message


def test_only_nan_ignores_infinities(device):
    def fn(x, keep):
        masked = x.masked_fill(~keep, -INF)  # mask
        return masked, masked.softmax(-1)  # softmax

    x, keep = torch.rand(3, 4, device=device), torch.ones(3, 4, device=device).tril().bool()
    assert "6 infinities" in message_of(checked(fn), x, keep)
    torch.testing.assert_close(checked(fn, "nan")(x, keep), fn(x, keep))
    message = message_of(checked(fn, "nan"), x, with_values(keep, {1: False}))
    assert f"NaN is made by aten._softmax.default at {line_of('softmax')}" in message
    assert f"infinity is made by aten.masked_fill.Scalar at {line_of('mask')}" in message


def test_update_in_place_is_rerun_from_its_old_contents(device):
    def fn(x):
        x.sub_(1).sqrt_().add_(1)  # in place

    x = torch.tensor([2.0, 0.5], device=device)
    assert f"made by aten.sqrt.default at {line_of('in place')}" in message_of(checked(fn), x)
    torch.testing.assert_close(x, torch.tensor([2, NAN], device=device), equal_nan=True)


def test_graph_with_effects_is_not_rerun(device):
    @triton.jit(debug=True)
    def asserting(x):
        tl.device_assert(tl.load(x) < 5, "small")
        tl.store(x, tl.sqrt(tl.load(x)))

    def fn(x):
        y = x - 1
        asserting[(1,)](y)
        return y

    assert "cannot be rerun" in message_of(checked(fn), torch.zeros(1, device=device))


def test_rerun_leaves_the_random_generator_alone(device):
    def next_number(mode):
        torch.manual_seed(0)
        try:
            checked(lambda x: (F.dropout(x) - 5).log(), mode)(torch.rand(64, device=device))
        except tilefuse.NonFiniteError as error:
            assert "made by aten.log.default" in str(error)
        return torch.rand(1, device=device)

    assert next_number(True) == next_number(False)


def test_values_that_a_kernel_discards_raise_nothing(device):
    x = torch.randn(100, device=device)
    checked(lambda x: torch.where(x > 0, x.log(), 0))(x)


@pytest.fixture
def poisoned():
    """Fills new memory with NaN."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def partly_written(x):
    return root(x, 10), root(x, 10).log()[:10]


def assembled(x):
    out = x.new_empty(3, 40)
    out[0], out[1, :5] = x, 2
    return out, (out * 2)[0]


@pytest.mark.parametrize("fn", [partly_written, assembled])
def test_memory_that_nothing_wrote(device, poisoned, fn):
    assert torch.empty(1, device=device).isnan()
    x = torch.rand(40, device=device)
    torch.testing.assert_close(
        checked(fn)(x)[1][:10], (x * 2 if fn is assembled else (x.sqrt() * 2).log())[:10]
    )


def into_argument(x, memory):
    root(x, 10, out=memory)


def overwritten(x, memory):
    memory.copy_(x)


def appended(x, memory):
    memory[:10] = x[:10]
    return memory[:10].sum()


def indexed(x, memory):
    memory[torch.arange(10, device=x.device)] = x[:10]


def masked_load(x, memory):
    memory[:10] = x[:10]
    return root(memory, 10)[:10]


def first_ten(x):
    return torch.arange(len(x), device=x.device) < 10


def filled_under_a_mask(x, memory):
    memory.masked_fill_(first_ten(x), 0)


def assigned_under_a_mask(x, memory):
    memory[first_ten(x)] = 2.0
    return memory[:10].sum()


def part_filled_under_a_mask(x, memory):
    memory[5:25].masked_fill_(first_ten(x)[:20], 0)


def filled_and_multiplied(x, memory):
    return memory.masked_fill_(first_ten(x), 1)[None, :10] @ x.view(10, 4)


def merged(x, memory):
    memory.copy_(torch.where(first_ten(x), x, memory))


def selected(x, memory):
    return torch.where(x < 0, memory, 0)


def computed_and_selected(x, memory):
    return (memory.double() * 2).masked_fill(x >= 0, 0).sum()


@pytest.mark.parametrize(
    "fn",
    [
        into_argument,
        overwritten,
        appended,
        indexed,
        masked_load,
        filled_under_a_mask,
        assigned_under_a_mask,
        part_filled_under_a_mask,
        filled_and_multiplied,
        merged,
        selected,
        computed_and_selected,
    ],
)
def test_arguments_that_nothing_has_written_yet(device, fn):
    x = torch.rand(40, device=device)
    checked(fn)(x, torch.full_like(x, NAN))


def test_transpose_of_garbage_is_filled_under_a_mask(device):
    memory = torch.full((40, 4), NAN, device=device)
    checked(lambda memory: memory.t().masked_fill_(first_ten(memory), 0))(memory)


@pytest.mark.parametrize("gpu_schedules", [False, True])
def test_nan_that_a_mask_lets_through_is_found(gpu_schedules):
    x, garbage = with_values(torch.rand(40), {7: -1}), torch.full((40,), NAN)
    message = message_of(scheduled(selected, gpu_schedules=gpu_schedules), x, garbage)
    assert "wrote 1 NaN" in message
    assert "reads from the input memory" in message
    compiled = scheduled(lambda x, memory: merged(x.log(), memory), gpu_schedules=gpu_schedules)
    assert re.search(r"wrote 1 NaN .* first at index \[7\]", message_of(compiled, x, garbage))


@pytest.mark.parametrize("own", [True, False])
def test_overflow_on_the_way_into_an_argument_is_found(own):
    def product(a, out):
        out.copy_(a @ a)

    def narrowed(a, out):
        out.copy_(chosen := torch.where(a > 0, a, out))
        return chosen[:1, :1] @ a[:1] / 1e30

    a = torch.full((8, 8), 1e19)
    for fn, out in ((product, torch.zeros(8, 8)), (narrowed, torch.zeros(8, 8).half())):
        assert "64 infinities" in message_of(scheduled(fn, own_matmuls=own), a, out)


# What a GPU's library is given in another form: the op, its name, and its operands' sizes.
REWRITTEN = {
    "thin_image": (F.conv2d, "convolution", [(4, 3, 9, 10), (16, 3, 3, 3)]),
    "bias": (F.conv2d, "convolution", [(4, 8, 9, 10), (16, 8, 3, 3), (16,)]),
    "odd_columns": (F.linear, "mm", [(264, 512), (2051, 512)]),
    "odd_depth": (F.linear, "mm", [(264, 515), (2048, 515)]),
}


@triton.jit
def clamp_kernel(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.minimum(tl.load(x + i, mask=i < n).to(tl.float32), 1.0), mask=i < n)


def clamped(x):
    out = torch.empty_like(x)
    clamp_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
    return out


@pytest.mark.parametrize("limit", [torch.tanh, clamped], ids=["tanh", "kernel"])
@pytest.mark.parametrize("case", REWRITTEN)
def test_a_rewritten_library_op_is_checked_like_any_other(device, case, limit):
    op, name, sizes = REWRITTEN[case]
    x, *weights = (torch.ones(each, dtype=torch.bfloat16, device=device) for each in sizes)
    compiled = scheduled(lambda x: limit(op(x, *weights)), gpu_schedules=True, own_matmuls=False)
    assert compiled(x).eq(1).all()
    count = op(x, *weights).numel()
    assert f"{count} infinities to the result of aten.{name}." in message_of(compiled, x * 3e38)
    x.view(-1)[2] = INF
    assert re.match(r"the input x .* holds 1 infinity, .* 2\]", message_of(compiled, x))


@triton.jit
def running_maximum_kernel(x, out, rows):
    i = tl.arange(0, 4)
    tl.store(out + i, -float("inf"))
    for row in range(rows):
        root = tl.sqrt(tl.load(x + row * 4 + i))
        best = tl.maximum(tl.load(out + i), root, propagate_nan=tl.PropagateNan.ALL)
        tl.store(out + i, best)


@triton.jit
def latest_maximum_kernel(x, out, rows):
    i = tl.arange(0, 4)
    best = tl.full([4], -float("inf"), tl.float32)
    for row in range(rows + 1):
        tl.store(out + i, best)
        root = tl.sqrt(tl.load(x + row * 4 + i, mask=row < rows))
        best = tl.maximum(best, root, propagate_nan=tl.PropagateNan.ALL)


@pytest.mark.parametrize("is_callers", [False, True])
@pytest.mark.parametrize("kernel", [running_maximum_kernel, latest_maximum_kernel])
def test_only_what_a_kernel_leaves_in_memory_counts(device, kernel, is_callers):
    def fn(x, out):
        out = out if is_callers else torch.zeros_like(out)
        kernel[(1,)](x, out[1], len(x))
        return out[1] * 2

    x, out = torch.rand(3, 4, device=device), torch.zeros(2, 4, device=device)
    compiled = checked(fn)
    torch.testing.assert_close(compiled(x, out), x.sqrt().amax(0) * 2)
    message = message_of(compiled, with_values(x, {(0, 2): -1}), out)
    assert "wrote 1 NaN to its argument out (float32[4]), first at index [2]" in message
    assert "first seen in the kernel at" in message


def test_garbage_beside_what_a_loop_stores_raises_nothing(device):
    def fn(x, out):
        copy_rows_kernel[(1,)](x, out, len(x))

    checked(fn)(torch.rand(3, 4, device=device), torch.full((5, 4), NAN, device=device))


@triton.jit
def copy_rows_kernel(x, out, rows):
    for row in range(rows):
        i = row * 4 + tl.arange(0, 4)
        tl.store(out + i, tl.load(x + i))


def test_nan_that_replaces_garbage_is_found(device):
    x = with_values(torch.rand(40, device=device), {7: -1})
    message = message_of(checked(into_argument), x, torch.full_like(x, NAN))
    assert "1 NaN to its argument out (float32[40]), first at index [7]" in message


def test_value_that_is_assigned_beside_garbage_is_found(device):
    def fn(x, memory):
        memory[1, 5:15] = x * 1e30

    x = with_values(torch.rand(10, device=device), {2: 1e30})
    message = message_of(checked(fn), x, torch.full((2, 40), NAN, device=device))
    assert "wrote 1 infinity to" in message
    assert "first at index [1, 7]" in message
    assert "made by aten.mul.Tensor" in message


@pytest.mark.parametrize("dropout", [0, 0.5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_attention_masks_with_infinities_of_its_own(device, dtype, dropout):
    q = torch.rand(2, 2, 20, 16, device=device, dtype=dtype, requires_grad=True)
    keep = torch.ones(20, 20, device=device).tril().bool()
    attend = checked(lambda q: F.scaled_dot_product_attention(q, q, q, keep, dropout))
    attend(q).sum().backward()
    assert q.grad.isfinite().all()


def test_attention_modules_mask_with_infinities_of_their_own(device):
    layer = nn.TransformerEncoderLayer(16, 2, 16, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, 1).to(device)
    padding = with_values(torch.zeros(2, 5, dtype=torch.bool, device=device), {(1, 4): True})

    def fn(x):
        y = model(x, src_key_padding_mask=padding)
        return model.layers[0].self_attn(y, y, y, key_padding_mask=padding)[0]

    checked(fn)(torch.rand(2, 5, 16, device=device)).sum().backward()


@triton.jit
def sum_kernel(x, total):
    tl.atomic_add(total, tl.load(x + tl.program_id(0)))


@triton.jit
def bits_kernel(x, out):
    tl.store(out.to(tl.pointer_type(tl.int32)), (tl.load(x) * 2).to(tl.int32, bitcast=True))


def written_as_bits(x, total):
    out = torch.empty_like(total)
    bits_kernel[(1,)](x, out)
    return out


def added_atomically(x, total):
    sum_kernel[(2,)](x, total)


def added_by_index(x, total):
    total.index_add_(0, x.new_zeros(2, dtype=torch.int64), x)


@pytest.mark.parametrize("fn", [added_atomically, added_by_index, written_as_bits])
def test_infinity_that_no_store_of_a_float_shows(device, fn):
    x, total = torch.full((2,), 3e38, device=device), torch.zeros(1, device=device)
    assert "wrote 1 infinity" in message_of(checked(fn), x, total)


def test_partial_results_of_a_reduction_are_not_the_users(device):
    x = with_values(torch.zeros(1 << 18, device=device, dtype=torch.bool), {5: True})
    assert checked(lambda x: torch.where(x, 1.0, -INF).amax())(x) == 1


def test_input_of_a_split_reduction_is_checked(device):
    x = with_values(torch.rand(300_001, device=device), {77: -INF})
    assert message_of(checked(lambda x: x.amax()), x) == (
        "the input x (float32[300001]) holds 1 infinity, first at index [77]"
    )


def test_bert_trains_under_autocast(device):
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
    )
    model = BertForMaskedLM(config).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters())
    compiled = checked(model)
    tokens = torch.randint(99, (2, 24), device=device)
    padding = with_values(torch.ones_like(tokens), {(1, range(15, 24)): 0})
    labels = tokens.masked_fill(padding == 0, -100)
    losses = []
    for _ in range(6):
        with torch.autocast(device, torch.bfloat16):
            losses.append(compiled(tokens, attention_mask=padding, labels=labels).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[-1] < losses[0]


@pytest.fixture(scope="module", params=[False, True], ids=["cpu_schedules", "gpu_schedules"])
def logarithm(request):
    return scheduled(lambda x: x.log(), dynamic=True, gpu_schedules=request.param)


@settings(max_examples=30)
@given(st.data())
def test_count_and_first_index_are_those_of_eager(logarithm, data):
    rows, columns = data.draw(st.sampled_from([(2, 3), (7, 300), (41, 257)]))
    places = st.tuples(st.integers(0, rows - 1), st.integers(0, columns - 1))
    values = data.draw(st.dictionaries(places, st.sampled_from([-1, 0]), min_size=1))
    x = with_values(torch.ones(rows, columns, dtype=torch.bfloat16), values)
    message, eager = message_of(logarithm, x), x.log()
    for count, word in ((eager.isnan().sum(), "NaN"), (eager.isinf().sum(), "infinit")):
        assert (f" {count} {word}" in message.splitlines()[0]) == (count > 0)
    assert f"first at index {(~eager.isfinite()).nonzero()[0].tolist()}" in message


def row_sums(x):
    return x.sum(-1)


def transposed(x):
    return x.t().contiguous()


def broadcast(x):
    return x[:, None] * x.new_ones(3, 1)


def beside_a_longer_kernel(x):
    return x.tanh(), torch.arange(2 * x.numel(), device=x.device).cos()


def overwritten_first(x):
    return x.nan_to_num_().sum()


@pytest.mark.parametrize("gpu_schedules", [False, True])
@pytest.mark.parametrize(
    "fn", [chain, row_sums, transposed, broadcast, beside_a_longer_kernel, overwritten_first]
)
def test_input_is_counted_once_whichever_kernel_reads_it(fn, gpu_schedules):
    x = with_values(torch.rand(37, 50), {(20, 7): NAN, (36, 49): NAN, (30, 0): INF})
    assert message_of(scheduled(fn, gpu_schedules=gpu_schedules), x) == (
        "the input x (float32[37, 50]) holds 2 NaNs and 1 infinity, first at index [20, 7]"
    )


def test_kernel_that_reads_a_librarys_result_checks_it(device):
    def fn(x):
        return F.conv_transpose2d(x, x.new_full((2, 2, 1, 1), 1e30)).tanh()

    x = with_values(torch.ones(1, 2, 4, 4, device=device), {(0, 0, 3, 1): 1e30})
    assert message_of(checked(fn), x).startswith(
        "the step convolution wrote 2 infinities to the result of aten.convolution.default "
        "(float32[1, 2, 4, 4]), first at index [0, 0, 3, 1]"
    )
    steps = tilefuse.explain(fn, torch.ones_like(x), options={"nan_check": True}).steps
    assert [step.name for step in steps][-2:] == ["convolution", "tanh"]


def test_triton_compiles_the_checks(tmp_path):
    def fn(x, w):
        return root(x.log().softmax(-1) @ w).cumsum(0).t().contiguous()

    compiled = scheduled(fn, options={"dump": tmp_path}, gpu_schedules=True)
    with tilefuse.cpu():
        compiled(torch.rand(33, 70), torch.rand(70, 50))
    texts = [path.read_text() for path in tmp_path.glob("*/*-kernel-*.txt")]
    assert sum("tt.atomic_rmw" in text for text in texts) >= 5
    (users,) = tmp_path.glob("*/*-kernel-root_kernel.txt")
    assert "tt.atomic_rmw" in users.read_text()
    requests = [cubin.Request(text, architecture=90) for text in texts]
    assert all(code.cubin for code in cubin.compile_all(requests))


def test_it_adds_nothing_when_it_is_off():
    x = torch.rand(4)
    names = [step.name for step in tilefuse.explain(chain, x, options={"nan_check": True}).steps]
    assert names == ["nan_check", "add_log_mul_sin"]
    assert [step.name for step in tilefuse.explain(chain, x).steps] == ["add_log_mul_sin"]


def test_option_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TILEFUSE_NAN_CHECK", "NaN")
    assert _options.resolve(None).nan_check == "nan"
    with pytest.raises(ValueError, match=r"'nan_check' must be one of .*, nan, not 'inf'"):
        _options.resolve({"nan_check": "inf"})
