"""A kernel's argument is a pointer into a storage, in a compiled graph as in eager."""

import pytest
import torch
import triton
import triton.language as tl
from launching import add, affine, assert_as_eager, compiled, counting, kinds_of_steps
from torch.testing import assert_close


@triton.jit
def running_sum(source, target, n):
    """One element at a time, so that it matters whether the two overlap."""
    for i in range(1, n):
        tl.store(target + i, tl.load(source + i - 1) + tl.load(target + i))


def test_a_clone_is_other_memory_and_an_alias_is_not(device):
    def f(x, y):
        running_sum[(1,)](x.clone(), x, 5, num_warps=1)
        running_sum[(1,)](y.detach(), y, 5, num_warps=1)

    x, y = torch.ones(5, device=device), torch.ones(5, device=device)
    compiled(f)(x, y)
    assert (x.tolist(), y.tolist()) == ([1, 2, 2, 2, 2], [1, 2, 3, 4, 5])


@triton.jit
def write_twice(first, second):
    at = tl.arange(0, 4)
    tl.store(first + at, 1.0)
    tl.debug_barrier()
    tl.store(second + at, tl.load(second + at) + 2.0)


def test_written_arguments_that_overlap_see_each_other(device):
    def f(x):
        t = x * 10
        write_twice[(1,)](t[1:], t[3:], num_warps=1)
        return t

    assert compiled(f)(torch.ones(8, device=device)).tolist() == [10, 1, 1, 3, 3, 12, 12, 10]


def test_equal_fresh_tensors_stay_apart(device):
    def f(x):
        first, second = torch.zeros_like(x), torch.zeros_like(x)
        write_twice[(1,)](first, second, num_warps=1)
        return first + x, second * x

    x = torch.ones(5, device=device, requires_grad=True)
    assert [t.tolist() for t in compiled(f)(x)] == [[2, 2, 2, 2, 1], [2, 2, 2, 2, 0]]


def test_memory_outside_the_view_of_an_intermediate(device):
    def f(x):
        t, u = x + 1, x * 2
        before = u.sum()
        affine(t[2:3], u[4:5], 6, shift=100)
        return u, before

    assert_as_eager(f, counting(12, device=device))


@pytest.mark.parametrize("dynamic", [False, True])
def test_memory_outside_the_view_of_an_input(device, dynamic):
    def f(x, y):
        old = y + 0
        y.mul_(2)
        affine(x, y, 9, shift=100)
        middle = y.clone()
        y.add_(1)
        return old, middle

    x, y = counting(4, 4, device=device), counting(4, 4, device=device)
    assert_as_eager(f, x[1, :2], y[1:3, 1:3], through=compiled(f, dynamic=dynamic))


def test_inputs_that_share_a_storage(device):
    def f(x, y):
        running_sum[(1,)](x, y, 5, num_warps=1)
        return x + 1

    base = torch.ones(9, device=device)
    assert_as_eager(f, base[2:7], base[1:6])


def test_views_of_another_dtype(device):
    def f(x):
        t = x + 1
        affine(t.view(torch.int16)[2:], t.view(torch.int16)[2:], 4, shift=3)
        z = torch.complex(t, t)
        affine(t, torch.view_as_real(z)[1:], 3)
        return t, z

    assert_as_eager(f, counting(6, device=device))


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t,
        lambda t: t.masked_fill_(t > 7, 0),
        lambda t: t.cumsum_(0),
        lambda t: t.t().tril_().t(),
    ],
    ids=["as_made", "masked_fill_", "cumsum_", "tril_"],
)
def test_strides_are_eagers_after_any_update(device, change):
    def f(x):
        t = change(x.t() + 1)
        return affine(t, x.new_empty(12), 12), affine(t[1:] * 2, x.new_empty(9), 9)

    assert_as_eager(f, counting(3, 4, device=device))


def test_gaps_between_elements_keep_what_is_written_there(device):
    def f(x):
        padded = torch.empty_strided((2, 2), (4, 1), device=x.device)
        affine(x, padded, 6)
        affine(padded, padded, 6, scale=2)
        return affine(padded, torch.empty_like(x), 6), padded + 0

    assert_as_eager(f, counting(6, device=device))


def test_a_literal_is_not_taken_for_what_it_was(device):
    def f(x):
        counter = torch.tensor([1.0], device=x.device)
        return affine(x, counter, 1, shift=5) * 2

    f = compiled(f)
    assert [f(torch.full((1,), n, device=device)).item() for n in (1.0, 2.0)] == [12, 14]


def test_a_number_that_is_read_after_a_launch_is_the_new_one(device):
    def f(x):
        first = x[0]
        before = first.item()
        affine(x, x, 1, shift=5)
        return x.new_full((1,), before), x.new_full((1,), first.item())

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert [t.item() for t in compiled(f)(torch.ones(2, dtype=int, device=device))] == [1, 6]


@triton.jit
def fill_through(table, value):
    target = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(target, tl.load(target) + value)


def test_a_kernel_that_follows_pointers_is_a_barrier(device):
    def f(table, a, b):
        before = a * 1
        b.mul_(3)
        fill_through[(2,)](table, 5.0, num_warps=1)
        return before, a + b

    a, b = torch.ones(2, device=device), torch.ones(2, device=device)
    table = torch.tensor([a.data_ptr(), b.data_ptr()], device=device)
    before, after = compiled(f)(table, a, b)
    assert [t.tolist() for t in (before, after, a, b)] == [[1, 1], [14, 4], [6, 1], [8, 3]]


def test_a_barrier_runs_once_in_a_training_step(device):
    def f(table, target, weight):
        fill_through[(1,)](table, 5.0, num_warps=1)
        return (weight * target * table.bool()).square().sum()

    target, weight = torch.ones(1, device=device), torch.ones(1, device=device, requires_grad=True)
    compiled(f)(torch.tensor([target.data_ptr()], device=device), target, weight).backward()
    assert (target.item(), weight.item(), weight.grad.item()) == (6, 1, 72)


@triton.jit(debug=True)
def demand_positive(x):
    tl.device_assert(tl.load(x) > 0, "x must be positive")


def test_a_kernel_that_only_asserts_still_runs(device):
    def f(x):
        demand_positive[(1,)](x)
        return x + 1

    assert kinds_of_steps(f, torch.ones(1, device=device)) == ["user", "generated"]


def test_no_copy_is_made_that_is_not_needed(device):
    def f(x, y):
        affine(x, x, 4, scale=2)
        running_sum[(1,)](x, y[1:], 3, num_warps=1)
        total = add(x, y)
        running_sum[(1,)](total, total[1:], 3, num_warps=1)
        return total

    x, y = counting(4, device=device), counting(4, device=device)
    assert set(kinds_of_steps(f, x, y)) == {"user"}


def test_a_launch_whose_results_nobody_sees_is_dropped(device):
    def f(x):
        add(x, x)
        return x + 1

    x = counting(4, device=device)
    assert kinds_of_steps(f, x) == ["generated"]
    assert_close(compiled(f)(x), x + 1)
