"""Arguments that are written, and whose memory overlaps in one call and not in the next."""

import itertools
import random

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import tilefuse
from tilefuse._core import OverlapCheck

UNCOMPILED = "runs this call uncompiled"
pytestmark = pytest.mark.filterwarnings(f"error:.*{UNCOMPILED}")


def doubles_into(x, y):
    y.copy_(x * 2)
    return x + 1


@triton.jit
def add_one_kernel(y, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at) + 1)


def launches_on(x, y):
    before = x * 2
    add_one_kernel[(1,)](y, BLOCK=64)
    return before + x


def at(*starts):
    return lambda memory: [memory[start : start + 64] for start in starts]


def separate(memory):
    return [memory[:64].clone(), memory[16:80].clone()]


def assert_as_eager(function, compiled, arrange, device):
    ours, eagers = (torch.arange(200.0, device=device) for _ in range(2))
    arguments, expected = arrange(ours), arrange(eagers)
    assert_close(compiled(*arguments), function(*expected), rtol=0, atol=0)
    assert_close([ours, *arguments], [eagers, *expected], rtol=0, atol=0)


@pytest.mark.parametrize("first", [separate, at(0, 16)], ids=["apart", "overlapping"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [doubles_into, launches_on])
def test_every_arrangement_is_compiled(function, dynamic, first, device):
    compiled = torch.compile(function, backend="tilefuse", dynamic=dynamic, fullgraph=True)
    for arrange in (first, at(0, 16), at(40, 8), at(0, 64), separate, at(0, 16)):
        assert_as_eager(function, compiled, arrange, device)


def test_outputs_that_view_arguments_that_overlap(device):
    def fn(x, y):
        y[::2] = 0
        return x.view(8, 8).t()[1:], y[3:]

    compiled = torch.compile(fn, backend="tilefuse", fullgraph=True, options={"strict": True})
    for arrange in (at(8, 24), separate, at(30, 2)):
        assert_as_eager(fn, compiled, arrange, device)


def test_gradients_through_arguments_that_begin_to_overlap(device):
    def fn(x, y):
        y.mul_(3)
        return (x * x).sum()

    def gradient(function, arrange):
        leaf = torch.arange(200.0, device=device, requires_grad=True)
        return torch.autograd.grad(function(*arrange(leaf * 1)), leaf)

    compiled = torch.compile(fn, backend="tilefuse", fullgraph=True)
    for arrange in (separate, at(0, 16)):
        assert_close(gradient(compiled, arrange), gradient(fn, arrange))


def test_views_that_interleave_share_the_first_graph(device):
    def fn(q, k):
        q.mul_(2)
        k.add_(q)

    compiled = torch.compile(fn, backend="tilefuse", dynamic=True, fullgraph=True)
    traced = torch._dynamo.utils.counters["aot_autograd"]
    before = traced["total"]
    for rows in (5, 7, 10):

        def columns(memory, rows=rows):
            return memory[: rows * 18].view(rows, 2, 9).split(3, -1)[1:]

        assert_as_eager(fn, compiled, columns, device)
    assert traced["total"] - before <= 1


def other_storages(memory):
    return [torch.from_dlpack(view) for view in at(0, 16)(memory)]


def other_dtypes(memory):
    return [memory[:64].view(torch.int32), memory[16:80]]


@pytest.mark.parametrize("arrange", [other_storages, other_dtypes])
def test_what_pytorch_cannot_trace_runs_uncompiled_with_a_warning(arrange, device):
    compiled = torch.compile(doubles_into, backend="tilefuse", fullgraph=True)
    with pytest.warns(UserWarning, match=UNCOMPILED):
        assert_as_eager(doubles_into, compiled, arrange, device)


def test_compiling_again_has_a_limit(device):
    compiled = torch.compile(launches_on, backend="tilefuse", fullgraph=True)
    for start in range(9):
        assert_as_eager(launches_on, compiled, at(0, start), device)
    with pytest.warns(UserWarning, match=UNCOMPILED):
        assert_as_eager(launches_on, compiled, at(0, 20), device)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: TwoTensor(x, x.new_ones(200).as_strided([64], [1], x.storage_offset())),
        lambda x: x.view(torch.complex64),
    ],
    ids=["subclass", "complex"],
)
def test_tensors_that_only_pytorch_understands(wrap, device):
    def call(function, arrange):
        memory = torch.arange(200.0, device=device)
        result = function(*map(wrap, arrange(memory)))
        return memory, getattr(result, "a", result)

    compiled = torch.compile(doubles_into, backend="tilefuse", fullgraph=True)
    assert_close(call(compiled, at(0, 64)), call(doubles_into, at(0, 64)))
    with pytest.warns(UserWarning, match=UNCOMPILED):
        assert_close(call(compiled, at(0, 16)), call(doubles_into, at(0, 16)))


def test_explain_shows_the_steps_of_a_later_arrangement(device):
    memory = torch.arange(200.0, device=device)
    for arrange in (separate, at(0, 16)):
        steps = tilefuse.explain(launches_on, *arrange(memory)).steps
        assert "user" in [step.kind for step in steps]


def test_views_that_share_a_byte_are_never_taken_to_be_apart():
    draw, memory = random.Random(0), torch.zeros(4096, dtype=torch.uint8)

    def view():
        typed = memory.view(draw.choice([torch.uint8, torch.int16, torch.float32]))
        rank = draw.randint(0, 3)
        sizes = [draw.randint(0, 4) for _ in range(rank)]
        strides = draw.choices([0, 1, 2, 3, 4, 6, 8, 12, 24], k=rank)
        return typed.as_strided(sizes, strides, draw.randrange(12))

    def bytes_of(x):
        places = torch.arange(1024).as_strided(x.shape, x.stride(), x.storage_offset())
        width = x.element_size()
        return {place * width + k for place in places.flatten().tolist() for k in range(width)}

    are_apart = OverlapCheck([(0, True, 0), (1, False, 1), (2, False, 2)])
    verdicts = []
    for _ in range(3000):
        views = view(), view(), view()
        written, *others = map(bytes_of, views)
        verdicts.append((are_apart(views), written.isdisjoint(itertools.chain(*others))))
    assert (True, False) not in verdicts
    assert verdicts.count((True, True)) > 5 * verdicts.count((False, True))


@pytest.mark.parametrize(
    "lazy",
    [torch._neg_view, lambda x: torch._efficientzerotensor(x.shape, device=x.device)],
    ids=["negated", "zeros"],
)
def test_lazy_tensors_are_read_as_eager_reads_them(lazy, device):
    def fn(x):
        return x.sin() * 2

    x = torch.randn(3, 5, device=device, requires_grad=True)
    weights = lazy(torch.randn_like(x))
    compiled = torch.compile(fn, backend="tilefuse", fullgraph=True)
    got, want = (torch.autograd.grad(f(x), x, weights)[0].clone() for f in (compiled, fn))
    assert_close(got, want)
    assert_close(compiled(weights), fn(weights.clone()))


@torch.library.custom_op("tilefuse_test::negate_lazily", mutates_args=())
def negate_lazily(x: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(x.clone())


negate_lazily.register_fake(lambda x: torch.empty_like(x))


def test_lazily_negated_result_of_a_custom_op(device):
    x = torch.randn(3, 5, device=device)
    assert_close(torch.compile(lambda x: negate_lazily(x) + 1, backend="tilefuse")(x), 1 - x)
