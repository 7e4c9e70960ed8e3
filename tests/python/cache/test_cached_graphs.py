"""A graph that was traced before is loaded, and one that differs in any way is not."""

import contextlib
import copy
import dataclasses
import gc
import math
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tilefuse
from tilefuse import _options


def network(device):
    layers = torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.GELU()
    return torch.nn.Sequential(*layers).to(device)


def step(model, run, x):
    model.zero_grad()
    loss = run(x).square().sum()
    loss.backward()
    return [loss, *(p.grad for p in model.parameters()), *model.buffers()]


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.sin()

    @staticmethod
    def backward(_, gradient):
        return gradient * 2


def writes_its_argument(x):
    x[1:].mul_(2)
    return x.t()


GRAPHS = {
    "fallback": lambda x: torch.sort(x * 2, dim=0).values + 1,
    "constant": lambda x: x + torch.tensor([1.0, 2, 3, 4], device=x.device),
    "views": lambda x: (x[1:], (y := x * 2).t(), y.view(-1)),
    "written": writes_its_argument,
    "cond": lambda x: torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a.cos(), (x,)),
    "function": lambda x: Doubling.apply(x) + 1,
    "checkpoint": lambda x: checkpoint(lambda a: a.sin().exp(), x, use_reentrant=False),
    "data": lambda x: x[x > 0].sum(),
    "short_axis": lambda x: F.interpolate(x[None], scale_factor=1.1, mode="linear"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_loaded_graph_does_all_that_eager_does(runs, device, name):
    def observe(function, start):
        leaf = start.clone().requires_grad_(name != "views")
        x = leaf * 1
        result = function(x)
        if isinstance(result, torch.Tensor) and result.requires_grad:
            result.sum().backward()
        results = result if isinstance(result, tuple) else [result]
        return results, x, leaf.grad, [r._base is x for r in results]

    for traces in (1, 0):
        start = torch.randn(3, 4, device=device)
        actual = observe(runs.compile(GRAPHS[name], fullgraph=True), start)
        assert_close(actual, observe(GRAPHS[name], start))
        assert runs.traces == traces


def test_training_is_loaded_though_the_first_process_ran_no_backward(runs, device):
    x = torch.randn(6, 8, device=device)
    runs.compile(network(device))(x)
    model = network(device)
    eager = copy.deepcopy(model)
    assert_close(step(model, runs.compile(model), x), step(eager, eager, x), atol=1e-4, rtol=1e-4)
    assert runs.traces == 0


def test_a_graph_can_be_retained_after_a_backward_that_did_not(runs):
    x = torch.randn(5, 5, requires_grad=True)
    for _ in range(2):
        f = runs.compile(lambda x: (x @ x).sin().sum())
        (once,) = torch.autograd.grad(f(x), x)
        loss = f(x)
        for _ in range(2):
            assert_close(torch.autograd.grad(loss, x, retain_graph=True)[0], once)
    assert runs.traces == 0


def test_compiled_autograd_works_on_a_loaded_graph(runs):
    def f(x):
        return (x.sin() * torch.tensor([1.0, 2, 3])).sum()

    x = torch.randn(3, requires_grad=True)
    runs.compile(f)(x)
    loss = runs.compile(f)(x)
    assert runs.traces == 0
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="tilefuse")):
        loss.backward()
    assert_close(x.grad, torch.autograd.grad(f(x), x)[0])


def test_an_optimizer_that_is_loaded_steps_its_own_parameters(runs, device):
    for traces in (1, 0):
        start = torch.randn(3, 3, device=device)
        ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
        ours.grad, theirs.grad = start.sin(), start.sin()
        compiled, eager = (torch.optim.AdamW([weight], lr=0.1) for weight in (ours, theirs))
        run = runs.compile(compiled.step)
        for _ in range(2):
            run()
            eager.step()
        assert_close(ours, theirs)
        assert runs.traces == traces


@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_first_calls_arguments_are_not_kept(runs, requires_grad):
    for _ in range(2):
        run = runs.compile(lambda x: x.sin())
        x = torch.ones(4, requires_grad=requires_grad)
        run(x)
        watcher = weakref.ref(x)
        del x
        gc.collect()
        assert watcher() is None


def test_frozen_weights_are_this_models_own(runs, device):
    x = torch.randn(6, 8, device=device)
    for traces in (1, 0):
        model = network(device).eval()
        with torch.no_grad():
            assert_close(runs.compile(model, options={"freeze": True})(x), model(x))
        assert runs.traces == traces


def test_dynamic_sizes_are_loaded_for_sizes_like_them(runs, device):
    for rows, traces in ((6, 1), (13, 0), (600, 1), (7, 0)):
        model = network(device).double()
        eager = copy.deepcopy(model)
        run = runs.compile(model, dynamic=True)
        for x in (torch.randn(n, 8, device=device).double() for n in (rows, rows + 3)):
            assert_close(step(model, run, x), step(eager, eager, x))
        assert runs.traces == traces


def test_the_guards_of_the_trace_are_checked_and_replayed(runs):
    # Only the backward pass asks whether there is a single window, and Dynamo does not see it.
    def f(x):
        return x.unfold(0, 2, 2).sum()

    def check(*lengths):
        run = runs.compile(f, dynamic=True)
        for length in lengths:
            x = torch.randn(length, requires_grad=True)
            assert_close(torch.autograd.grad(run(x), x), torch.autograd.grad(f(x), x))
        return runs.traces

    assert check(12) == 1
    assert check(9, 20) == 0
    assert check(9, 3) == 1
    assert check(3, 9) == 0


def test_a_float_that_varies_is_never_stale(runs):
    x = torch.randn(5, 4)
    for first in (0.5, 0.25, 0.5):
        run = runs.compile(lambda x, scale: F.leaky_relu(x, scale) * scale, dynamic=True)
        for scale in (first, 3.0):
            assert_close(run(x, scale), F.leaky_relu(x, scale) * scale)


@pytest.mark.parametrize(
    ("first", "second"),
    [(0.0, -0.0), (1, 1.0), (1, True), (0.1, math.nextafter(0.1, 1)), (math.nan, -math.nan)],
)
def test_numbers_that_look_alike_are_told_apart(runs, first, second):
    x = torch.ones(3, dtype=torch.int8)
    for number in (first, second):

        def f(x, number=number):
            return x.double().copysign(number) * 2, x.double() * number, (x > 0) * number

        assert_close(runs.compile(f)(x), f(x), atol=0, rtol=0, equal_nan=True)
        assert runs.traces == 1


def test_each_kind_of_input_has_its_own_trace(runs):
    def f(x):
        return x.flatten() * 2

    with torch.inference_mode():
        inference = torch.ones(2, 2)
    inputs = [torch.ones(2, 2), torch.ones(2, 2).t(), torch.ones(3, 2)[1:], inference]
    inputs += [torch.ones(2, 2).double(), torch.ones(2, 2, requires_grad=True), torch.ones(2, 3)]
    inputs += [torch.nn.Parameter(torch.ones(2, 2)), torch.ones(2, 2)._neg_view()]
    for traces in (1, 0):
        for x in inputs:
            runs.compile(f)(x)
            assert runs.traces == traces


def test_inputs_that_overlap_do_not_get_the_trace_of_those_that_do_not(runs):
    def f(a, b):
        a.add_(1)
        return b * 2

    runs.compile(f)(torch.zeros(5)[:4], torch.zeros(5)[1:])
    for _ in range(2):
        ours, theirs = torch.zeros(5), torch.zeros(5)
        assert_close(runs.compile(f)(ours[:4], ours[1:]), f(theirs[:4], theirs[1:]))


@contextlib.contextmanager
def setting(write, value, usual):
    write(value)
    try:
        yield
    finally:
        write(usual)


SETTINGS = {
    "no grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "dtype": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "threads": lambda: setting(torch.set_num_threads, 3 + (n := torch.get_num_threads()), n),
    "deterministic": lambda: setting(torch.use_deterministic_algorithms, True, False),
    "precision": lambda: setting(
        partial(setattr, torch.backends.mkldnn.matmul, "fp32_precision"), "tf32", "none"
    ),
    "attention": lambda: sdpa_kernel(SDPBackend.MATH),
    "budget": lambda: torch._functorch.config.patch(activation_memory_budget=0.5),
    "tag": lambda: torch.compiler.config.patch(cache_key_tag="other"),
}


def test_pytorchs_settings_are_in_the_key(runs):
    def f(x):
        return F.scaled_dot_product_attention(x, x, x), torch.ones(2)

    x = torch.randn(1, 1, 4, 8)
    for name, changed in {"usual": contextlib.nullcontext, **SETTINGS}.items():
        with changed():
            assert_close(runs.compile(f)(x), f(x), atol=0.02, rtol=0.02)
        assert runs.traces == 1, name
    runs.compile(f)(x)
    assert runs.traces == 0


def test_every_option_is_in_the_key(runs):
    x = torch.ones(3)
    runs.compile(torch.sin)(x)
    for field in dataclasses.fields(_options.Options):
        if isinstance(field.default, bool):
            runs.compile(torch.sin, options={field.name: not field.default})(x)
            assert runs.traces == 1, field.name


def test_dumps_and_reports_are_whole_whatever_is_cached(runs, tmp_path):
    def f(x):
        return torch.sort(x.sin() + 1).values

    x = torch.randn(9)
    reports, dumps = [], []
    for name in ("first", "second"):
        runs.compile(f, options={"dump": tmp_path / "dump"})(x)
        dumps.append(sorted(path.name for path in tmp_path.glob("dump/*/*")))
        (tmp_path / "dump").rename(tmp_path / name)
        torch._dynamo.reset()
        reports.append(repr(tilefuse.explain(f, x)))
    assert dumps[0] == dumps[1] != []
    assert reports[0] == reports[1]


def test_the_code_of_a_custom_op_is_never_stale(runs):
    x = torch.ones(3, requires_grad=True)
    for slope in (2.0, 3.0):
        op = torch.library.custom_op("cached::f", mutates_args=(), schema="(Tensor x) -> Tensor")(
            lambda x: x.clone()
        )
        op.register_fake(torch.empty_like)
        op.register_autograd(lambda _, gradient, slope=slope: gradient * slope)
        loss = runs.compile(lambda x: torch.ops.cached.f(x).sum())(x)
        assert_close(torch.autograd.grad(loss, x)[0], torch.full((3,), slope))


def test_a_function_that_dynamo_does_not_look_into_is_never_stale(runs):
    x = torch.ones(3)
    for slope in (2.0, 3.0):

        def hidden(x, slope=slope):
            return x * slope

        hidden.__module__ = "torch.nn.functional"
        torch.compiler.allow_in_graph(hidden)
        assert_close(runs.compile(lambda x, hidden=hidden: hidden(x) + 1)(x), x * slope + 1)


def test_a_replacement_applies_to_a_graph_that_was_cached_without_it(runs):
    calls = []

    def replacement(x):
        calls.append(x)
        return x * 2

    x = torch.randn(4)
    f = lambda x: (x + x).sin()  # noqa: E731
    runs.compile(f)(x)
    with tilefuse.register_replacement(lambda x: x + x, replacement, [x]):
        for _ in range(2):
            calls.clear()
            assert_close(runs.compile(f)(x), f(x))
            assert calls
            assert runs.traces == 1
