"""Every kind of argument and grid that eager Triton takes."""

import collections
import functools

import pytest
import torch
import triton
import triton.language as tl
from launching import add, add_kernel, affine, assert_as_eager, compiled, counting, launched
from torch.testing import assert_close
from triton.tools.tensor_descriptor import TensorDescriptor

OFFSET = tl.constexpr(7)
Span = collections.namedtuple("Span", ["start", "length"])


@triton.jit
def _negate(value):
    return -value


opposite = _negate


@triton.jit
def report(out, missing, flag, real, wide, huge, half: tl.float16, one, step=3):
    tl.store(out + 0, missing is None)
    tl.store(out + 1, flag)
    tl.store(out + 2, real.dtype.primitive_bitwidth)
    tl.store(out + 3, wide - (1 << 40))
    tl.store(out + 4, huge >> 62)
    tl.store(out + 5, half * 2)
    tl.store(out + 6, one + OFFSET)
    tl.store(out + 7, opposite(step))


def test_numbers_have_the_types_that_eager_gives_them(device):
    def f(out):
        report[(1,)](out, None, True, 0.1, 2**40 + 5, 2**63 + 2**62, 1.5, one=1)

    out = torch.zeros(8, dtype=torch.int32, device=device)
    compiled(f)(out)
    assert out.tolist() == [1, 1, 32, 5, 3, 3, 8, -3]


@triton.jit
def convert(
    x, out, TYPE: tl.constexpr, MODE: tl.constexpr, THEN: tl.constexpr, SHAPE: tl.constexpr
):
    at = tl.arange(0, SHAPE[0] * SHAPE[1])
    value = tl.load(x + at).to(TYPE)
    tl.store(out + at, THEN(value) if MODE == "apply" else value)


def test_constexprs_of_every_kind_are_part_of_the_key(device):
    def f(x, dtype, mode):
        out = torch.empty_like(x)
        convert[(1,)](x, out, dtype, mode, _negate, (2, 2))
        return out

    x, f = counting(4, device=device) + 0.5, compiled(f)
    assert_close(f(x, tl.int32, "apply"), -x.floor())
    assert_close(f(x, tl.float16, "apply"), -x)
    assert_close(f(x, tl.float16, "skip"), x)


@triton.jit
def gather_pair(pointers, span, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    source, (scale, target) = pointers
    value = tl.load(source + span.start + at, at < span.length)
    tl.store(target + at, value * scale, at < span.length)


def test_tuples_of_tensors_and_sizes(device):
    def f(x):
        out = x.new_empty(x.shape[0] - 2)
        gather_pair[(1,)]((x, (2.0, out)), Span(2, out.shape[0]), BLOCK=32)
        return out

    f = compiled(f, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for n in (9, 18, 5):
            x = counting(n, device=device)
            assert_close(f(x), x[2:] * 2)


@triton.jit
def describe_number(out, n):
    if not isinstance(n, tl.tensor):
        tl.store(out, -1)
    else:
        tl.store(out, n.dtype.primitive_bitwidth)


def test_a_size_is_specialized_when_it_is_known(device):
    def f(x):
        out = torch.empty(2, dtype=torch.int32, device=x.device)
        describe_number[(1,)](out, x.shape[0] // 4)
        describe_number[(1,)](out[1:], x.shape[0] << 28)
        return out

    through = compiled(f, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for n, expected in ((4, [-1, 32]), (9, [32, 64]), (3, [32, 32])):
            assert through(torch.empty(n, device=device)).tolist() == expected


def test_a_constexpr_size_gets_a_guard(device):
    def f(x):
        out, n = torch.empty_like(x), x.numel()
        add_kernel[(1,)](x, x, out, n, BLOCK=triton.next_power_of_2(n))
        return out

    f = compiled(f, dynamic=True)
    for n in (5, 7, 40):
        x = counting(n, device=device)
        assert_close(f(x), x * 2)


def test_numbers_that_come_from_data(device):
    def f(x, n):
        return affine(x, torch.zeros_like(x), n.item(), scale=x[1].item())

    through = compiled(f)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        for n in (3, 0, 1):
            count = torch.tensor(n, device=device)
            assert_as_eager(f, counting(5, device=device) * 2, count, through=through)


def test_floats_that_change_between_calls(device):
    f = compiled(lambda x, scale: affine(x, torch.empty_like(x), 4, scale))
    x = counting(4, device=device)
    for scale in (0.5, 1.5, 2.5):
        assert_close(f(x, scale), x * scale)


@triton.jit
def count_programs(out):
    tl.atomic_add(out, 1 + tl.program_id(1) * 100 + tl.program_id(2) * 10000)


def _grid_of(rows, meta):
    return (rows, 2)


def test_grids_of_every_form(device):
    def f(x):
        out, n = torch.zeros(6, dtype=torch.int32, device=x.device), x.shape[0]
        count_programs[(n,)](out[0:])
        count_programs[[n, 2]](out[1:])
        count_programs[lambda meta: (1, n, meta["out"].numel() // 2)](out[2:])
        count_programs[functools.partial(_grid_of, n)](out[3:])
        count_programs[(2, n - 3)](out[4:])
        count_programs.run(out[5:], grid=x.shape, warmup=False)
        return out

    through = compiled(f, dynamic=True)
    for n in (5, 3):
        assert_as_eager(f, torch.empty(n, device=device), through=through)


def test_empty_tensors_run_nothing(device):
    x = torch.empty(0, 3, device=device)
    assert compiled(add)(x, x).shape == (0, 3)


@triton.jit
def double_blocks(source, target):
    at = [tl.program_id(0) * source.block_shape[0], 0]
    target.store(at, source.load(at) * 2)


@triton.jit
def double_blocks_inside(x, out, rows):
    source = tl.make_tensor_descriptor(x, [rows, 16], [16, 1], [8, 16])
    double_blocks(source, tl.make_tensor_descriptor(out, [rows, 16], [16, 1], [8, 16]))


def _set_block_shapes(arguments):
    for name in ("source", "target"):
        arguments[name].block_shape = [arguments["ROWS"], 16]


@triton.autotune([triton.Config({"ROWS": n}, pre_hook=_set_block_shapes) for n in (8, 16)], key=[])
@triton.jit
def double_tuned_blocks(source, target, ROWS: tl.constexpr):
    double_blocks(source, target)


def test_tensor_descriptors(device):
    def f(x):
        a, b, c, rows = torch.zeros_like(x), torch.empty_like(x), torch.empty_like(x), len(x)
        fewer = TensorDescriptor(a, [rows - 2, 12], [16, 1], [8, 16])
        double_blocks[(triton.cdiv(rows, 8),)](TensorDescriptor.from_tensor(x + 1, [8, 16]), fewer)
        double_blocks_inside[(triton.cdiv(rows, 8),)](a, b, rows)
        source, target = (TensorDescriptor.from_tensor(t, [1, 1]) for t in (b, c))
        double_tuned_blocks[lambda meta: (triton.cdiv(rows, meta["ROWS"]),)](source, target)
        return c

    f = compiled(f, dynamic=True)
    for rows in (20, 35):
        x = counting(rows, 16, device=device)
        expected = torch.zeros_like(x)
        expected[:-2, :12] = (x[:-2, :12] + 1) * 8
        assert_close(f(x), expected)


def test_a_descriptor_that_is_made_outside(device):
    x, out = counting(4, 16, device=device), torch.zeros(8, 16, device=device)
    source = TensorDescriptor.from_tensor(x, [8, 16], padding="nan")
    compiled(lambda a, b: double_blocks[(1,)](a, b))(
        source, TensorDescriptor.from_tensor(out, [8, 16])
    )
    assert_close(out[:4], x * 2)
    assert out[4:].isnan().all()


def test_a_launch_that_cannot_be_recorded_breaks_the_graph(device):
    def f(x):
        out = torch.empty_like(x)
        add_kernel[(1,)](triton.reinterpret(x.view(torch.int32), tl.float32), x, out, 4, BLOCK=4)
        return out + 1

    x = counting(4, device=device)
    assert_close(compiled(f, fullgraph=False)(x), x * 2 + 1)
    assert launched(f, x) == []


def test_a_fault_in_a_kernel_is_reported_in_tritons_words(device):
    def f(x):
        add_kernel[(1,)](x, x, torch.empty_like(x), 3, BLOCK=3)

    with pytest.raises(Exception, match="power of 2"):
        compiled(f)(counting(3, device=device))
