"""Each lowering against eager. `make ops` does the same at length."""

import functools
import math
import operator

import lowering_cases as cases
import pytest
import torch
import torch.nn.functional as F
from op_check import Call, check, difference

from tilefuse import _core, _options
from tilefuse._backend import compile_aten
from tilefuse._triton_compat.cubin import Request, compile_all

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
aten = torch.ops.aten

# These need Dynamo, or are random. Their tests are below, or in the other files of this folder.
TESTED_APART = """
    _assert_async _assert_scalar _assert_tensor_metadata _local_scalar_dense sym_constrain_range
    sym_constrain_range_for_size _fused_rms_norm _fused_rms_norm_backward
    _efficientzerotensor hardshrink hardshrink_backward true_divide threshold_backward _log_softmax
    bernoulli exponential geometric log_normal native_dropout native_dropout_backward normal
    normal_functional rand rand_like randint randint_like randn randn_like seeded_dropout uniform
    masked_select nonzero
"""
LIBRARY = ("mm", "mv", "convolution", "attention")


def each_of(*topics):
    return pytest.mark.parametrize("topic", topics, ids=lambda topic: topic.__name__)


def checked_ops(topic, tensors, **settings):
    calls = [
        Call(function, tuple(args), label=f"case {number}, {function}")
        for number, (function, *args) in enumerate(topic(tensors))
    ]
    outcome = check(calls, random=False, **settings)
    assert [f"{call.label}: {problem}" for call, problem in outcome.mismatches] == []
    assert outcome.fallbacks == set()
    return outcome.ops


@functools.cache
def checked_in_float32(topic, device):
    return checked_ops(topic, cases.Tensors(device))


@each_of(*cases.TOPICS)
def test_matches_eager(topic, device):
    checked_in_float32(topic, device)


@each_of(cases.normalization, cases.losses, cases.scatters)
def test_matches_eager_in_bfloat16(topic, device):
    checked_ops(topic, cases.Tensors(device, torch.bfloat16))


@each_of(cases.dynamic)
def test_matches_eager_with_symbolic_sizes(topic, device):
    checked_ops(topic, cases.Tensors(device), dynamic=True)


@each_of(cases.unusual_on_gpus)
def test_gpu_kernels_match_eager_and_compile(topic, tmp_path):
    options = _options.resolve({"dump": tmp_path})
    as_for_gpu = functools.partial(compile_aten, options=options, gpu_schedules=True)
    checked_ops(topic, cases.Tensors("cpu"), compile_aten=as_for_gpu)
    check([Call(torch.randn_like, (torch.ones(99),))], compile_aten=as_for_gpu)
    kernels = {path.read_text() for path in tmp_path.glob("*/*-kernel-*")}
    assert any("tt.mulhiui" in text for text in kernels)
    cubins = compile_all([Request(text, architecture=90) for text in kernels])
    assert all(compiled.cubin.startswith(b"\x7fELF") for compiled in cubins)


def test_every_lowering_has_a_case():
    seen = {op for topic in cases.TOPICS for op in checked_in_float32(topic, "cpu")}
    seen |= {op.rpartition(".")[0] for op in seen}
    names = {op.split(".")[1] for op in set(_core.lowered_ops()) - seen}
    missing = {name for name in names if not any(word in name for word in LIBRARY)}
    # PyTorch 2.11 takes `softshrink` apart before any back end sees it.
    if torch._C.DispatchKey.Autograd in aten.softshrink.default.py_kernels:
        missing -= {"softshrink", "softshrink_backward"}
    assert {name for name in missing if hasattr(aten, name)} - set(TESTED_APART.split()) == set()


def run_as_one_node(op, args, expected):
    """For an op that tracing turns into others, on the CPU or in some versions of PyTorch."""
    graph = torch.fx.Graph()
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    nodes = {id(tensor): graph.placeholder(f"x{i}") for i, tensor in enumerate(tensors)}
    for tensor in tensors:
        nodes[id(tensor)].meta["val"] = tensor
    call = graph.call_function(op, tuple(nodes.get(id(arg), arg) for arg in args))
    call.meta["val"] = expected if len(expected) > 1 else expected[0]
    items = (graph.call_function(operator.getitem, (call, i)) for i in range(len(expected)))
    graph.output(list(items) if len(expected) > 1 else [call])
    return compile_aten(torch.fx.GraphModule({}, graph), _options.resolve({"strict": True}))(
        tensors
    )


def test_ops_that_tracing_may_decompose():
    x, y = torch.randn(19), torch.randn(19)
    for op, args, expected in [
        (aten.hardshrink.default, (x, 0.7), F.hardshrink(x, 0.7)),
        (aten.hardshrink_backward.default, (y, x, 0.7), y * (x.abs() > 0.7)),
        (aten.threshold_backward.default, (y, x, 0.7), y * (x > 0.7)),
        (aten._log_softmax.default, (x, 0, False), x.log_softmax(0)),
        (aten.true_divide.Tensor, (x, y), x / y),
        (aten._efficientzerotensor.default, ([3],), torch.zeros(3)),
    ]:
        torch.testing.assert_close(run_as_one_node(op, args, [expected])[0], expected)


def test_fused_rms_norm():
    x, weight, grad = torch.randn(3, 4, 19), torch.randn(19), torch.randn(3, 4, 19)
    y, backward = torch.func.vjp(lambda x, w: F.rms_norm(x, [19], w, 0.1), x, weight)
    inverse = (x.square().mean(-1, keepdim=True) + 0.1).rsqrt()
    for op, args, expected in [
        (aten._fused_rms_norm, (x, [19], weight, 0.1), (y, inverse)),
        (
            aten._fused_rms_norm_backward,
            (grad, x, [19], inverse, weight, [True] * 2),
            backward(grad),
        ),
    ]:
        torch.testing.assert_close(tuple(run_as_one_node(op.default, args, expected)), expected)


def test_the_comparison_finds_small_errors():
    exact = torch.linspace(1, 2, 9, dtype=torch.float64) / 3
    eager = exact.float()
    assert difference(eager, eager, exact) is None
    assert difference(eager * (1 + 1e-5), eager, exact) is not None
    assert difference(eager * math.nan, eager, exact) is not None
    assert difference(eager.bfloat16() * 1.05, eager.bfloat16(), exact) is not None


def compiled(function):
    return torch.compile(function, backend="tilefuse", fullgraph=True, options={"strict": True})


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x.gather(0, i),
        lambda x, i: x.scatter_add(0, i, x),
        lambda x, i: x.index_fill(0, i, 1.0),
        lambda x, i: F.nll_loss(x.expand(3, 3), i),
        lambda x, i: F.binary_cross_entropy(i.float(), x),
        lambda x, i: (torch._assert_async((i < 3).all(), "too large"), x + 1)[1],
        lambda x, i: x.repeat_interleave(i, output_size=3),
    ],
)
def test_bad_values_raise_as_in_eager(function):
    x, good, bad = torch.rand(3), torch.tensor([1, 1, 1]), torch.tensor([0, 3, 1])
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(x, bad)
    ours = compiled(function)
    with pytest.raises(expected.type):
        ours(x, bad)
    torch.testing.assert_close(ours(x, good), function(x, good))


@pytest.mark.parametrize("width", [1, 700])
def test_scattered_sums_are_made_in_eagers_order_on_the_cpu(width):
    def add(rows, values):
        return values.new_zeros(7, width).index_add(0, rows, values)

    rows = torch.randint(7, (400_000 // width,))
    values = torch.randn(len(rows), width)
    assert torch.equal(compiled(add)(rows, values), add(rows, values))


def test_a_fallback_with_an_effect_runs_and_raises():
    def fn(x):
        return torch.linalg.inv(x + 1) * 2

    def error_of(function):
        with pytest.raises(torch.linalg.LinAlgError) as caught:
            function(torch.zeros(3, 3))
        return str(caught.value)

    invert = torch.compile(fn, backend="tilefuse")
    x = (torch.eye(3) * 2).requires_grad_()
    torch.testing.assert_close(invert(x), torch.linalg.inv(x + 1) * 2)
    invert(x).sum().backward()
    assert error_of(invert) == error_of(fn)
