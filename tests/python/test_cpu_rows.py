"""Work that a CPU rearranges, so that its vectors are full."""

import re

import pytest
import torch
import torch.nn.functional as F
from dumped import kernels_in
from op_check import Call, check


def image(*shape, layout="channels_last", dtype=torch.float32):
    x = torch.randn(shape, dtype=dtype)
    if layout == "channels_last":
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x.requires_grad_()


def expect_eagers(calls, dynamic):
    outcome = check([Call(fn, tuple(args)) for fn, *args in calls], dynamic=dynamic, random=False)
    assert [problem for _, problem in outcome.mismatches] == []
    assert outcome.fallbacks == set()


def last_loops(fn, x, folder):
    """The length of each kernel's innermost loop that is not reduced."""
    with torch.no_grad():
        compiled = torch.compile(fn, backend="tilefuse", dynamic=False, options={"dump": folder})
        torch.testing.assert_close(compiled(x), fn(x))
    (tasks,) = folder.glob("*/*-merge-siblings.txt")
    kernels = tasks.read_text().split("task ")[1:]
    loops = [re.findall(r"^for i\d+ < (\d+)", kernel, re.MULTILINE) for kernel in kernels]
    return [int(lengths[-1]) for lengths in loops if lengths]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_short_rows(dtype, dynamic):
    def norm(x, w, b):
        return F.group_norm(x, 6, w, b)

    def scaled(x, scale):
        scale = scale * 2
        first = x * scale[:, None, None]
        return first, x - scale[:, None, None].add(1)

    def extremes(x):
        grouped = x.unflatten(1, (-1, 5))
        return grouped.amax((2, 3, 4)), (grouped > 3).any(4).any(3).any(2), grouped.var((2, 3))

    def vector(n):
        return torch.randn(n, dtype=dtype, requires_grad=True)

    calls = [(norm, image(2, n, 31, 29, dtype=dtype), vector(n), vector(n)) for n in (12, 60, 96)]
    calls.append((scaled, image(2, 3, 70, 61, dtype=dtype), vector(3)))
    calls.append((extremes, image(2, 20, 31, 29, dtype=dtype).detach()))
    expect_eagers(calls, dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_pairs_and_triples(dynamic):
    def rotate(x, c):
        even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
        return torch.stack([even * c - odd, odd * c + even], -1).flatten(-2)

    def leaves(*shapes):
        return [torch.randn(shape, requires_grad=True) for shape in shapes]

    calls = [
        (rotate, *leaves((3, 50, 70), (50, 35))),
        (torch.linalg.cross, *leaves((1000, 3), (1000, 3))),
        (lambda x: x.repeat_interleave(4, 1).flip(1), *leaves((5, 333))),
    ]
    expect_eagers(calls, dynamic)


def test_a_norm_runs_across_the_groups_of_a_pixel(tmp_path):
    lengths = last_loops(lambda x: F.group_norm(x, 8), image(1, 40, 32, 32), tmp_path)
    # Each channel's sum, then each group's, the same for squares, and the result.
    assert lengths == [40, 8, 40, 8, 40]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", ["planar", "channels_last"])
def test_gradients_that_are_scattered(layout, dynamic):
    functions = [
        lambda x: F.interpolate(x, scale_factor=2.0),
        lambda x: F.interpolate(x, size=(23, 37), mode="bilinear"),
        lambda x: F.interpolate(x, size=(9, 8), mode="bilinear", antialias=True),
        lambda x: F.pad(x, (2, 3, 1, 0), "reflect"),
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.max_pool3d(x[None], 3, 1, 1),
        lambda x: F.adaptive_max_pool2d(x, (4, 5)),
        lambda x: F.grid_sample(x, x.detach()[:, :2].movedim(1, -1), align_corners=False),
    ]
    calls = [(fn, image(2, 19, 11, 14, layout=layout)) for fn in functions]
    expect_eagers(calls, dynamic)


def test_a_scatter_that_is_turned_still_updates_its_input_in_order():
    def add(total, index, terms):
        total.index_add_(1, index, terms)
        return total[1:]

    total, index, terms = torch.randn(20, 5), torch.randint(5, (300,)), torch.randn(20, 300)
    expected = total.clone()
    for column, place in enumerate(index):
        expected[:, place] += terms[:, column]
    view = torch.compile(add, backend="tilefuse")(total, index, terms)
    assert torch.equal(total, expected)
    assert view.data_ptr() == total[1].data_ptr()


@pytest.mark.parametrize(
    "pool",
    [lambda ids, table: table[ids].sum(1), lambda *args: F.embedding_bag(*args, mode="sum")],
    ids=["index", "bag"],
)
def test_looked_up_rows_are_summed_along_their_length(pool, tmp_path):
    args = torch.randint(50, (40, 10)), torch.randn(50, 64)
    compiled = torch.compile(pool, backend="tilefuse", options={"dump": tmp_path})
    torch.testing.assert_close(compiled(*args), pool(*args))
    assert "tensor<10x64xf32>" in kernels_in(tmp_path)
