"""A CPU kernel finds and checks an index once for many rows that look it up."""

import math
import random
import re

import pytest
import torch
import torch.nn.functional as F
from dumped import compile_into, kernels_in, whole_numbers
from op_check import Call, check

PROGRAMS = {
    "columns": lambda x, i: x[:, i],
    "negative": lambda x, i: x[:, i - x.shape[1]] * 2,
    "two_lookups": lambda x, i: x[:, i] - x[:, i.flip(0)],
    "rows_too": lambda x, i: x[:, i] + x[0][i[:, :1]],
    "padded": lambda x, i: F.pad(x[:, i.flatten()], (3, 2, 1, 1)),
    "inner_taps": lambda x, i: x[:, i].sum(2),
    "outer_taps": lambda x, i: x[:, i.T.contiguous()].amax(1),
    "taps_and_their_weights": lambda x, i: (x[:, i] * (i % 3)).sum(2) - (i % 3).sum(1),
    "two_passes": lambda x, i: x[:, i] - x[:, i].amax(2, keepdim=True),
    "scan": lambda x, i: x[:, i].cumsum(2),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_are_eagers(name, dynamic):
    draw = random.Random(name)
    fn = PROGRAMS[name]
    compiled = torch.compile(fn, backend="tilefuse", dynamic=dynamic)
    # The first is large enough for the taps to become a loop.
    for rows, columns in ((203, 2100), (67, 301), (2, 19)):
        x = whole_numbers(rows, draw.choice([50, 777]))
        i = torch.randint(x.shape[1], (columns, draw.choice([11, 13, 21])))
        assert torch.equal(compiled(x, i), fn(x, i))


@pytest.mark.parametrize("dynamic", [False, True])
def test_resampled_images(dynamic):
    def image():
        return torch.randn(3, 37, 50, 61)

    grid = torch.rand(3, 47, 53, 2) * 2.4 - 1.2
    calls = [
        Call(F.grid_sample, (image(), grid), {"mode": mode, "align_corners": False})
        for mode in ("nearest", "bilinear", "bicubic")
    ] + [
        Call(F.interpolate, (image(), (17, 23)), {"mode": mode, "antialias": antialias})
        for mode in ("bilinear", "bicubic")
        for antialias in (False, True)
    ]
    assert [problem for _, problem in check(calls, dynamic=dynamic, random=False).mismatches] == []


@pytest.mark.parametrize("name", ["columns", "inner_taps"])
def test_an_index_is_checked_once_for_many_rows(name, tmp_path):
    x, i = whole_numbers(32 * 4 * torch.get_num_threads(), 50), torch.randint(50, (400, 13))
    compiled = compile_into(tmp_path, PROGRAMS[name])
    assert torch.equal(compiled(x, i), PROGRAMS[name](x, i))
    (kernel,) = [file.read_text() for file in tmp_path.glob("*/*-kernel-*.txt")]
    assert set(re.findall(r"tt\.assert .* tensor<(\d+)x", kernel)) == {"1"}
    assert re.findall(r"tt\.store .* tensor<(\d+)x", kernel) == ["32"]

    i[-1, -1] = 50
    with pytest.raises(IndexError, match="out of range"):
        compiled(x, i)


def test_terms_that_lie_side_by_side_stay_the_vectors(tmp_path):
    def fn(x, i, w):
        return (x[:, i, None] - w).abs().amin(-1)

    args = whole_numbers(64, 50), torch.randint(50, (400,)), whole_numbers(400, 48)
    assert torch.equal(compile_into(tmp_path, fn)(*args), fn(*args))
    assert re.search(r"tt\.load .*x48x!tt\.ptr<f32>>", kernels_in(tmp_path))


def test_each_thread_keeps_its_programs(tmp_path):
    x, i = whole_numbers(4 * torch.get_num_threads(), 50), torch.randint(50, (2048,))
    compile_into(tmp_path, PROGRAMS["columns"])(x, i)
    (program,) = tmp_path.glob("*/*-program.txt")
    grid = re.search(r"grid \[(.*?)\]", program.read_text())[1]
    assert math.prod(map(int, grid.split(","))) == len(x)
