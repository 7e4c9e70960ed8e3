"""The CPU's own matmul: its values, what is fused into it, and when the library runs instead."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from own_matmuls import assert_as_accurate, compile_with, run_recorded, steps_of

import tilefuse
from tilefuse import _core

LENGTHS = [1, 2, 3, 5, 8, 13, 16, 24, 37, 64, 97, 192, 200, 301, 600]


def matrix(rng, sizes, dtype=torch.float32):
    """Row-major or column-major, perhaps cut out of a larger one that is otherwise NaN."""
    transposed = rng.random() < 0.5
    *batch, rows, columns = (*sizes[:-2], sizes[-1], sizes[-2]) if transposed else sizes
    margin = rng.choice([0, 3])
    whole = torch.full((*batch, rows + 2 * margin, columns + 2 * margin), torch.nan, dtype=dtype)
    part = whole[..., margin : margin + rows, margin : margin + columns].normal_()
    return part.mT if transposed else part


def check(fn, *args, **settings):
    got, steps = run_recorded(compile_with(fn, **settings), *args)
    assert_as_accurate(got, fn, *args)
    assert {step.kind for step in steps} == {"generated"}
    return steps


@pytest.mark.parametrize("seed", range(40))
def test_shapes_and_layouts(seed):
    rng = random.Random(seed)
    rows, depth, columns = (rng.choice(LENGTHS) for _ in range(3))
    batch = rng.choice([(), (), (1,), (3,)])
    dtype = torch.float64 if seed % 5 == 0 else torch.float32
    a, b = matrix(rng, (*batch, rows, depth), dtype), matrix(rng, (*batch, depth, columns), dtype)
    assert len(check(torch.bmm if batch else torch.mm, a, b)) == 1


@pytest.mark.parametrize("seed", range(8))
def test_vectors(seed):
    rng = random.Random(seed)
    depth, length = rng.choice([7, 64, 2500]), rng.choice([3, 50, 4200])
    check(torch.mm, matrix(rng, (1, depth)), matrix(rng, (depth, length)))
    check(torch.mv, matrix(rng, (length, depth)), matrix(rng, (depth, 1))[:, 0])


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_one_kernel_serves_every_size(flip_a, flip_b):
    def fn(a, b):
        return ((a.mT if flip_a else a) @ (b.mT if flip_b else b)).relu()

    compiled = compile_with(fn, dynamic=True)
    rng = random.Random(0)
    cases = [(2, 11, 17, 23)] + [
        (rng.randint(2, 3), *rng.sample(LENGTHS[1:], 3)) for _ in range(20)
    ]
    for number, (batch, rows, depth, columns) in enumerate(cases):
        a = torch.randn((batch, depth, rows) if flip_a else (batch, rows, depth))
        b = torch.randn((batch, columns, depth) if flip_b else (batch, depth, columns))
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            got, steps = run_recorded(compiled, a, b)
        assert_as_accurate(got, fn, a, b)
        assert len(steps) == 1


def convolve(images, filters):
    return F.conv2d(images, filters[0], padding=1).relu()


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_blocks_for_any_number_of_threads(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check(torch.mm, torch.randn(310, 70), torch.randn(70, 650))
        for fn, shapes in (torch.bmm, [(50, 30), (30, 90)]), (convolve, [(5, 9, 9), (40, 5, 3, 3)]):
            compiled = compile_with(fn, dynamic=None)
            # The second size makes the batch dynamic, with blocks for as many as the threads.
            for batch in (17, 16, 2, 3, 7):
                args = [torch.randn(batch, *shape) for shape in shapes]
                assert_as_accurate(compiled(*args), fn, *args)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("sizes", [(0, 4, 5), (3, 0, 5), (3, 4, 0)])
def test_empty(sizes):
    rows, depth, columns = sizes
    args = torch.randn(columns), torch.randn(rows, depth), torch.randn(depth, columns)
    torch.testing.assert_close(compile_with(torch.addmm)(*args), torch.addmm(*args))


@pytest.mark.parametrize("kept", [0, 3])
def test_depth_that_depends_on_data(kept):
    def fn(a, b, mask):
        (chosen,) = mask.nonzero(as_tuple=True)
        return a[chosen].T @ b[chosen] + 1

    args = torch.randn(6, 9), torch.randn(6, 20), torch.arange(6) < kept
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        torch.testing.assert_close(compile_with(fn)(*args), fn(*args))


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("flip", [False, True])
def test_nan_and_infinity_stay_in_their_rows_and_columns(rows, flip):
    a, b = torch.randn(rows, 203), torch.randn(19, 203).T if flip else torch.randn(203, 19)
    b[202, 18], b[0, 3], b[5, 4] = torch.inf, torch.nan, -torch.inf
    a[-1, 5] = 0
    if rows > 1:
        a[2, 202] = torch.inf
    got = compile_with(torch.mm)(a, b)
    torch.testing.assert_close(got, a @ b, equal_nan=True, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sizes", [(), (21,), (10, 1), (10, 21)])
def test_addend_and_scales(sizes):
    def fn(c, a, b):
        return torch.addmm(c, a, b, beta=0.5, alpha=-3)

    assert len(check(fn, torch.randn(sizes), torch.randn(10, 30), torch.randn(30, 21))) == 1


def test_addend_is_ignored_when_beta_is_zero():
    def fn(c, a, b):
        return torch.baddbmm(c, a, b, beta=0)

    check(fn, torch.full((2, 3, 5), torch.nan), torch.randn(2, 3, 4), torch.randn(2, 4, 5))


@pytest.mark.parametrize("beta", [0, 2])
def test_product_is_ignored_when_alpha_is_zero(beta):
    def fn(c, a, b):
        return torch.addmm(c, a, b, alpha=0, beta=beta)

    check(fn, torch.randn(20, 40), torch.full((20, 30), torch.nan), torch.randn(30, 40))


def gated(x, w, b):
    return F.silu(F.linear(x, w)) * F.linear(x, w.flip(0), b)


def used_twice(x, w, b):
    y = F.linear(x, w, b)
    return y.tanh(), y


# Each with the number of its steps.
EPILOGUES = {
    "activation": (lambda x, w, b: F.gelu(F.linear(x, w, b)), 1),
    "residual": (lambda x, w, b: x + F.linear(x, w, b) * b, 1),
    "cast": (lambda x, w, b: (F.linear(x, w) > 100).long(), 1),
    "by_row": (lambda x, w, b: F.linear(x, w) * x[..., :1], 1),
    "swapped_rows": (lambda x, w, b: F.linear(x, w).transpose(0, 1).contiguous(), 1),
    "gated": (gated, 3),
    "used_twice": (used_twice, 1),
    "transposed": (lambda x, w, b: F.linear(x, w).mT.contiguous(), 2),
    "sliced": (lambda x, w, b: F.linear(x, w)[..., :20].exp(), 2),
    "read_twice": (lambda x, w, b: (y := F.linear(x, w)) + y.flip(1), 2),
    "broadcast": (lambda x, w, b: F.linear(x, w)[..., None] * b, 2),
    "reduced": (lambda x, w, b: F.linear(x, w).softmax(-1), 2),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues(name, dynamic):
    fn, count = EPILOGUES[name]
    args = torch.randn(3, 7, 40), torch.randn(40, 40) / 6, torch.randn(40)
    steps = check(fn, *args, dynamic=dynamic)
    assert len(steps) == count
    assert any({"aten.mm.default", "aten.addmm.default"} & set(step.ops) for step in steps)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: x.copy_((x @ w).relu()),
        lambda x, w: w.add_(x @ w),
        lambda x, w: (x @ w) + x.mul_(2),
    ],
)
def test_operands_that_are_overwritten(fn):
    args = [torch.randn(600, 600), torch.randn(600, 600)]
    copies = [x.clone() for x in args]
    got, expected = compile_with(fn)(*args), fn(*copies)
    torch.testing.assert_close([got, *args], [expected, *copies], atol=1e-3, rtol=1e-4)


def test_a_changed_weight_is_seen():
    layer, x = torch.nn.Linear(50, 60), torch.randn(9, 50)
    compiled = compile_with(layer)
    with torch.no_grad():
        compiled(x)
        layer.weight.detach().numpy()[:] *= 2  # No version counter notices this.
        torch.testing.assert_close(compiled(x), layer(x))


def test_gradients():
    model = torch.nn.Sequential(torch.nn.Linear(33, 70), torch.nn.Tanh(), torch.nn.Linear(70, 5))
    x = torch.randn(19, 33, requires_grad=True)
    got, expected = (
        torch.autograd.grad(fn(x).square().sum(), [x, *model.parameters()])
        for fn in (compile_with(model), model)
    )
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "own"), [(torch.bfloat16, True), (torch.float32, False)])
def test_the_library_is_reported_where_it_runs(dtype, own):
    a = torch.randn(8, 8, dtype=dtype)
    assert steps_of(compile_with(torch.mm, own=own), a, a.T) == [("library", ("aten.mm.default",))]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_matmul_is_timed_against_the_library(dynamic):
    def fn(x, w, b, total):
        total += F.linear(x, w, b).relu()
        return total @ w

    torch.compiler.reset()
    compiled = torch.compile(
        fn, backend="tilefuse", options={"benchmark_fusion": True}, dynamic=dynamic
    )
    args = torch.randn(9, 40), torch.randn(50, 40), torch.randn(50)
    ours, eager = torch.ones(9, 50), torch.ones(9, 50)
    for _ in range(2):
        torch.testing.assert_close(compiled(*args, ours), fn(*args, eager), atol=1e-3, rtol=1e-4)
        torch.testing.assert_close(ours, eager)
    report = tilefuse.explain(fn, *args, ours, options={"benchmark_fusion": True})
    notes = [note for step in report.steps for note in step.notes]
    assert sum("in the library" in note for note in notes) == 2


@pytest.mark.parametrize("op", ["matmul", "conv"])
def test_the_core_is_told_how_the_library_may_round(op, monkeypatch, request):
    told = []

    def compile_and_tell(*args, **settings):
        told.append((settings["matmul_precision"], settings["convolution_precision"]))
        return compile_(*args, **settings)

    compile_ = _core.compile
    monkeypatch.setattr(_core, "compile", compile_and_tell)
    backend = getattr(torch.backends.mkldnn, op)
    # monkeypatch cannot undo this setting.
    request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
    backend.fp32_precision = "bf16"
    a = torch.randint(-9, 9, (64, 64)).float()
    assert torch.equal(compile_with(torch.mm, own=None)(a, a.T), a @ a.T)
    assert [each == "bf16" for each in told[0]] == [op == "matmul", op == "conv"]
