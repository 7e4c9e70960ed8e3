"""Each feature of `triton.language`, on CPU tensors, against PyTorch."""

from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.tools.tensor_descriptor import TensorDescriptor

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@triton.jit
def tile(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def multiply_add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(x + i, i < n - 3, other=2)
    tl.store(out + i, a * tl.load(y + i, i < n) + a, i < n)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_masked_arithmetic(dtype):
    x, y = torch.randint(0, 11, (2, 300)).to(dtype)
    out = torch.ones(310, dtype=dtype)
    multiply_add[(3,)](x, y, out, 300, BLOCK=128)
    x[-3:] = 2
    assert_equal(out, torch.cat([x * y + x, torch.ones(10, dtype=dtype)]))


@triton.jit
def convert(x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.load(x + i).to(out.dtype.element_ty))


FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


@pytest.mark.parametrize("dtype", FP8, ids=str)
def test_every_fp8_value_and_every_tie(dtype):
    values = torch.arange(256, dtype=torch.uint8).view(dtype)
    wide = torch.empty(256)
    convert[(1,)](values, wide, 256)
    assert_equal(wide, values.float())

    finite = wide.nan_to_num(0, 0, 0).sort().values
    ties = torch.cat([finite, (finite + finite.roll(1)) / 2])
    narrow = torch.empty(512, dtype=dtype)
    convert[(1,)](ties, narrow, 512)
    assert_equal(narrow.float(), ties.to(dtype).float())


def test_fp8_with_bias_15():
    bits = torch.tensor([0x00, 0x01, 0x78, 0x7E, 0xF8, 0x70, 0x08, 0x80], dtype=torch.uint8)
    wide = torch.empty(8)
    convert[(1,)](triton.reinterpret(bits, tl.float8e4b15), wide, 8)
    assert_equal(wide, torch.tensor([0, 2.0**-17, 1, 1.75, -1, 0.5, 2.0**-14, -0.0]))
    back = torch.empty_like(bits)
    convert[(1,)](wide * 1.01, triton.reinterpret(back, tl.float8e4b15), 8)
    assert_equal(back, bits)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (torch.float32, torch.bfloat16),
        (torch.float64, torch.float16),
        (torch.bfloat16, torch.int32),
        (torch.uint64, torch.float32),
        (torch.uint16, torch.int64),
        (torch.float32, torch.bool),
        (torch.bool, torch.float16),
    ],
    ids=str,
)
def test_casts(source, target):
    x = (torch.rand(64) * 1000 * (torch.arange(64) % 3)).to(source)
    out = torch.empty(64, dtype=target)
    convert[(1,)](x, out, 64)
    assert_equal(out, x.to(target))


def test_integer_division_truncates_and_never_traps():
    @triton.jit
    def divide(x, y, out, zero):
        i = tl.arange(0, 8)
        a, b = tl.load(x + i), tl.load(y + i)
        tl.store(out + i, a // b)
        tl.store(out + 8 + i, a % b)
        tl.store(out + 16, tl.load(x) // zero + tl.load(x) % zero)

    x = torch.tensor([7, -7, 7, -7, 0, 5, -(2**31), 1], dtype=torch.int32)
    y = torch.tensor([2, 2, -2, -2, 3, 0, -1, 0], dtype=torch.int32)
    out = torch.empty(17, dtype=torch.int32)
    divide[(1,)](x, y, out, 0)
    assert out[:5].tolist() == [3, -3, -3, 3, 0]
    assert out[8:13].tolist() == [1, -1, 1, -1, 0]


@triton.jit
def matmul(a, b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    product = tl.dot(tl.load(tile(a, M, K)), tl.trans(tl.load(tile(b, N, K))))
    tl.store(tile(c, M, N), product)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn, *FLOATS], ids=str)
def test_dot(dtype):
    a, b = (torch.randn(32, 64) * 30).to(dtype), (torch.randn(16, 64) * 30).to(dtype)
    out = torch.empty(32, 16, dtype=torch.float64)
    matmul[(1,)](a, b, out, 32, 16, 64)
    # Tight enough to catch a sum in the operands' own type, or in TF32.
    slack = {torch.int8: 0, torch.float64: 1e-9}.get(dtype, 0.02)
    assert_close(out, a.double() @ b.double().T, rtol=0, atol=slack)


def test_scaled_dot():
    @triton.jit
    def scaled(a, a_scale, b, b_scale, out):
        left, right = tl.load(tile(a, 16, 32)), tl.load(tile(b, 64, 16))
        scales = tl.load(tile(a_scale, 16, 2)), tl.load(tile(b_scale, 16, 2))
        tl.store(
            tile(out, 16, 16), tl.dot_scaled(left, scales[0], "e2m1", right, scales[1], "e4m3")
        )

    a = torch.randint(0, 256, (16, 32), dtype=torch.uint8)
    b = torch.randn(64, 16).to(torch.float8_e4m3fn)
    scales = torch.randint(124, 130, (2, 16, 2), dtype=torch.uint8)
    out = torch.empty(16, 16)
    scaled[(1,)](a, scales[0], b, scales[1], out)
    fp4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    left = torch.cat([fp4, -fp4])[torch.stack([a & 15, a >> 4], -1).flatten(1).long()]
    factors = (2 ** (scales.float() - 127)).repeat_interleave(32, -1)
    assert_close(out, (left * factors[0]) @ (b.float() * factors[1].T))


@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_and_scans(axis):
    @triton.jit
    def affine(scale_a, shift_a, scale_b, shift_b):
        return scale_a * scale_b, shift_a * scale_b + shift_b

    @triton.jit
    def kernel(x, y, lines, planes, AXIS: tl.constexpr):
        a, b = tl.load(tile(x, 16, 16)), tl.load(tile(y, 16, 16))
        i = tl.arange(0, 16)
        tl.store(lines + i, tl.sum(a, AXIS))
        tl.store(lines + 16 + i, tl.argmax(b, AXIS))
        tl.store(lines + 32 + i, tl.xor_sum(b, AXIS))
        tl.store(tile(planes, 16, 16), tl.cumsum(b, AXIS, reverse=True))
        tl.store(tile(planes + 256, 16, 16), tl.associative_scan((a, b), AXIS, affine)[1])

    x, y = torch.randint(-2, 3, (2, 16, 16))
    lines, planes = torch.empty(3, 16, dtype=torch.int64), torch.empty(2, 16, 16, dtype=torch.int64)
    kernel[(1,)](x, y, lines, planes, axis)
    state, parity, states = 0, 0, []
    for scale, shift in zip(x.unbind(axis), y.unbind(axis), strict=True):
        state, parity = state * scale + shift, parity ^ shift
        states.append(state)
    assert_equal(lines, torch.stack([x.sum(axis), y.argmax(axis), parity]))
    assert_equal(planes[0], y.flip(axis).cumsum(axis).flip(axis))
    assert_equal(planes[1], torch.stack(states, axis))


def test_sort_gather_and_histogram():
    @triton.jit
    def kernel(x, out, counts):
        a = tl.load(tile(x, 4, 32))
        tl.store(tile(out, 4, 32), tl.sort(a, descending=True))
        tl.store(tile(out + 128, 4, 32), tl.gather(a, a, 1))
        flat = tl.ravel(a)
        tl.store(counts + tl.arange(0, 32), tl.histogram(flat, 32, mask=flat != 3))

    x = torch.randint(0, 32, (4, 32), dtype=torch.int32)
    out, counts = torch.empty(2, 4, 32, dtype=torch.int32), torch.empty(32, dtype=torch.int64)
    kernel[(1,)](x, out, counts)
    assert_equal(out[0], x.sort(descending=True).values)
    assert_equal(out[1], x.gather(1, x.long()))
    assert_equal(counts, x[x != 3].bincount(minlength=32))


def test_shapes():
    @triton.jit
    def kernel(x, out):
        even, odd = tl.split(tl.load(tile(x, 8, 16)).reshape(4, 16, 2))
        mixed = tl.join(odd, even * 10).permute(2, 0, 1).reshape(16, 8)
        tl.store(tile(out, 8, 16), tl.flip(mixed.T, 1))

    x, out = torch.randn(8, 16), torch.empty(8, 16)
    kernel[(1,)](x, out)
    even, odd = x.view(4, 16, 2).unbind(-1)
    assert_equal(out, torch.stack([odd, even * 10]).reshape(16, 8).T.flip(1))


def test_philox_gives_the_published_answers():
    @triton.jit
    def kernel(out, seed: tl.uint64, a: tl.uint32, b: tl.uint32, c: tl.uint32, d: tl.uint32):
        words = tl.philox(seed, a, b, c, d)
        for i in tl.static_range(4):
            tl.store(out + i, words[i])

    # The known-answer vectors of Philox4x32-10.
    out = torch.empty(4, dtype=torch.int64)
    kernel[(1,)](out, 0, 0, 0, 0, 0)
    assert out.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    kernel[(1,)](out, 0x299F31D0A4093822, 0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)
    assert out.tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_control_flow():
    @triton.jit(noinline=True)
    def collatz_steps(n):
        if n == 1:
            return 0
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    @triton.jit
    def kernel(out):
        n = tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)
        if n == 0:
            return
        total = tl.zeros([4], tl.int32)
        for k in range(n, 0, -2):
            total += collatz_steps(k) * tl.arange(0, 4)
        tl.store(out + 4 * n + tl.arange(0, 4), total)

    out = torch.full((6, 4), -1, dtype=torch.int32)
    kernel[(3, 2)](out)
    assert out[:, 1].tolist() == [-1, 0, 1, 7, 3, 12]
    assert_equal(out[1:, 3], 3 * out[1:, 1])


def test_map_elementwise():
    @triton.jit
    def digits(n):
        if n < 0:
            return -1
        count = 1
        while n >= 10:
            n //= 10
            count += 1
        return count

    @triton.jit
    def kernel(x):
        i = tl.arange(0, 4)
        tl.store(x + i, tl.map_elementwise(digits, tl.load(x + i)))

    x = torch.tensor([0, 12345, -5, 99], dtype=torch.int32)
    kernel[(1,)](x)
    assert x.tolist() == [1, 5, -1, 2]


def test_atomics_from_many_programs():
    @triton.jit
    def kernel(x, sums, peak, tickets, counter):
        i = tl.program_id(0) * 64 + tl.arange(0, 64)
        tl.atomic_add(sums + i % 5, tl.load(x + i), mask=i % 2 == 0)
        tl.atomic_max(peak, tl.max(tl.load(x + i)) - 100)
        tl.store(tickets + tl.program_id(0), tl.atomic_add(counter, 1))

    programs = 4000
    x = torch.randint(0, 9, (programs * 64,)).float()
    sums, peak = torch.zeros(5), torch.tensor(-1000.0)
    tickets, counter = torch.empty(programs, dtype=torch.int64), torch.tensor(0)
    kernel[(programs,)](x, sums, peak, tickets, counter)
    assert_equal(sums, torch.zeros(5).index_add(0, torch.arange(len(x))[::2] % 5, x[::2]))
    assert peak == -92
    assert_equal(tickets.sort().values, torch.arange(programs))


def test_spin_lock():
    @triton.jit
    def kernel(lock, totals):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        i = tl.arange(0, 128)
        tl.store(totals + i, tl.load(totals + i) + 1)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)

    totals = torch.zeros(128)
    kernel[(5000,)](torch.zeros(1, dtype=torch.int32), totals)
    assert_equal(totals, torch.full((128,), 5000.0))


def test_pointers_loaded_from_memory():
    @triton.jit
    def kernel(table, out):
        row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        tl.store(out + tl.program_id(0), tl.sum(tl.load(row + tl.arange(0, 16))))

    rows = [torch.randn(16) for _ in range(3)]
    out = torch.empty(3)
    kernel[(3,)](torch.tensor([row.data_ptr() for row in rows]), out)
    assert_close(out, torch.stack(rows).sum(1))


def test_a_load_ends_before_a_later_store_begins():
    @triton.jit
    def shift(source, target):
        i = tl.arange(0, 256)
        tl.store(target + i, tl.load(source + i))

    x = torch.arange(260.0)
    shift[(1,)](x, x[4:])
    assert_equal(x[4:], torch.arange(256.0))


@pytest.mark.skipif(triton.__version__ >= "3.9", reason="Triton 3.9 has no block pointers")
def test_block_pointers():
    @triton.jit
    def kernel(x, out):
        window = tl.make_block_ptr(x, (10, 12), (12, 1), (0, 0), (8, 8), (1, 0))
        block = tl.load(tl.advance(window, (4, 8)), boundary_check=(0, 1), padding_option="nan")
        tl.store(tile(out, 8, 8), block)

    x, out = torch.randn(10, 12), torch.empty(8, 8)
    kernel[(1,)](x, out)
    assert_equal(out, torch.nn.functional.pad(x[4:, 8:], (0, 4, 0, 2), value=torch.nan))


def test_tensor_descriptors_made_on_the_host_and_in_the_kernel():
    @triton.jit
    def kernel(source, out, rows):
        target = tl.make_tensor_descriptor(out, [rows, 8], [8, 1], [8, 8])
        target.store([0, 0], source.load([4, 8]) + 1)

    x, out = torch.randn(10, 12), torch.zeros(8, 8)
    kernel[(1,)](TensorDescriptor.from_tensor(x, [8, 8]), out, 7)
    expected = torch.nn.functional.pad(x[4:, 8:], (0, 4, 0, 2)) + 1
    expected[7] = 0
    assert_equal(out, expected)


class Pair(NamedTuple):
    pointer: torch.Tensor
    scale: float


def test_kinds_of_argument():
    @triton.jit
    def kernel(out, nothing, flag, wide, half: tl.float16, exact: tl.float64, nested, x: tl.const):
        tl.static_assert(nothing is None)
        tl.store(out, flag)
        tl.store(out + 1, wide)
        tl.store(out + 2, half)
        tl.store(out + 3, exact)
        tl.store(out + 4, tl.load(nested[1].pointer + nested[0]) * nested[1].scale)
        tl.store(out + 5, tl.load(x))

    out, x = torch.empty(6, dtype=torch.float64), torch.tensor([2.0, 4.0])
    kernel[(1,)](out, None, True, -(2**40), 0.1, 0.1, (1, Pair(x, 0.1)), x)
    half, single = torch.tensor(0.1).half().item(), torch.tensor(0.1).item()
    assert out.tolist() == [1, -(2**40), half, 0.1, 4 * single, 2]


def test_device_print(capfd):
    @triton.jit
    def kernel(x):
        tl.device_print("100% x", tl.load(x + tl.arange(0, 2)))

    kernel[(1,)](torch.tensor([7, -8], dtype=torch.int32))
    assert capfd.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) 100% x: 7",
        "pid (0, 0, 0) idx (1) 100% x: -8",
    ]
