"""What the runtime promises about PyTorch's tensors, modes and threads."""

import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from own_matmuls import compile_with, run_recorded
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef

from tilefuse import _options
from tilefuse._backend import compile_aten

hooks = []


@torch.library.custom_op("runtime_test::hooked", mutates_args=())
def hooked(x: torch.Tensor) -> torch.Tensor:
    """A fallback that runs the test's hook, and returns other strides than it was traced with."""
    if hooks:
        hooks.pop()()
    return x.mT.contiguous().mT.clone()


hooked.register_fake(lambda x: x.new_empty(x.shape))


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def program_of(fn, *args):
    """`fn` as the runtime sees it, with none of Dynamo's guards in front."""
    graph = make_fx(lambda *args: list(fn(*args)), tracing_mode="fake")(*args)
    return compile_aten(graph, _options.resolve(None))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (torch.ones(2, 3).double(), "input 1 has dtype float64, .* compiled for float32"),
        (torch.ones(2, 4), r"input 1 has sizes \[2, 4\], but the graph expects \[2, 3\]"),
        (torch.ones(3, 2).t(), r"input 1 has strides \[1, 2\], but the graph expects \[3, 1\]"),
        (torch.ones(2, 3, device="meta"), "input 1 .* neither on the CPU nor on a CUDA device"),
        (torch.ones(2, 3).to_sparse(), "input 1 .* not a dense tensor"),
        (torch.ones(2, 3).cfloat(), "input 1 .* dtype"),
        (None, "input 1 must be a tensor"),
    ],
)
def test_a_wrong_input_is_named(wrong, message):
    x = torch.ones(2, 3)
    with pytest.raises(ValueError, match=message):
        program_of(lambda x, y: [x + y], x, x.clone())([x, wrong])


def test_an_input_whose_storage_was_freed_is_refused():
    x = torch.ones(4)
    run = program_of(lambda x: [x + 1], x)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory"):
        run([x])


def test_outputs_are_ordinary_tensors_that_alias():
    def views(x):
        y = x + 1
        return x, y, y, y[1:], x[1:].view(torch.int16)

    x = torch.arange(6.0)[2:]
    same, y, again, tail, halves = program_of(views, x)([x])
    assert same is x
    assert again is y
    assert torch.equal(halves, x[1:].view(torch.int16))
    assert (tail.data_ptr(), halves.data_ptr()) == (y[1:].data_ptr(), x[1:].data_ptr())
    assert y.resize_(100)[:4].tolist() == [3, 4, 5, 6]


def test_an_input_that_nobody_else_holds_is_freed_after_its_last_step():
    args = [torch.ones(3, 2)]
    run = program_of(lambda x: [hooked(x @ x.t()) + 1], *args)
    storage, freed = StorageWeakRef(args[0].untyped_storage()), []
    hooks.append(lambda: freed.append(storage.expired()))
    assert run(args)[0].tolist() == [[3] * 3] * 3
    assert (args, freed) == ([], [True])


def test_a_fallback_may_call_the_same_program_or_raise():
    def twice(x):
        return [hooked(x @ x) @ (x @ x)]

    x, y, inner = torch.randn(4, 4), torch.randn(4, 4), []
    run = program_of(twice, x)
    hooks.append(lambda: inner.extend(run([y])))
    torch.testing.assert_close([*run([x]), *inner], twice(x) + twice(y))

    hooks.append(lambda: {}["the cause"])
    with pytest.raises(KeyError, match="the cause"), torch.autocast("cpu"):
        try:
            run([x])
        finally:
            assert torch.is_grad_enabled()
            assert torch.is_autocast_enabled("cpu")


def test_autocast_and_autograd_do_not_reach_the_steps():
    def steps(x, weight):
        return F.conv1d(x, weight), x[0] @ x[1], torch.linalg.matrix_exp(x)

    args = torch.randn(2, 4, 4), torch.randn(3, 4, 2)
    run, expected = program_of(steps, *args), steps(*args)
    with torch.autocast("cpu"):
        results = run([x.requires_grad_() for x in args])
    torch.testing.assert_close(results, expected)
    assert not any(result.requires_grad for result in results)


def test_convolution_and_attention_train_as_library_steps():
    def step(x, weight, bias):
        heads = F.conv2d(x, weight, bias, padding=1)
        return F.scaled_dot_product_attention(heads, heads, heads, scale=0.1).sum()

    x, weights = torch.randn(2, 3, 8, 8), [torch.randn(4, 3, 3, 3), torch.randn(4)]
    weights = [weight.mul(0.1).requires_grad_() for weight in weights]
    fast = compile_with(step, own=False)
    loss, steps = run_recorded(fast, x, *weights)
    ours, backward = run_recorded(torch.autograd.grad, loss, weights)
    eager = torch.autograd.grad(step(x, *weights), weights)
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-4)
    kinds = [s.kind for s in steps + backward]
    assert (kinds.count("library"), kinds.count("fallback")) == (4, 0)


def test_many_threads_call_one_program():
    def layers(x):
        return [hooked((x @ x).sin()).cos() @ x]

    inputs = [torch.randn(16, 16) for _ in range(200)]
    run = program_of(layers, inputs[0])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: run([x]), inputs))
    torch.testing.assert_close(results, [layers(x) for x in inputs], rtol=1e-4, atol=1e-4)


def test_a_steady_call_touches_no_fresh_pages():
    # The product is larger than any block that malloc would keep for reuse.
    x = torch.randn(4096, 2)
    run = program_of(lambda x: [(x @ x.t()) @ x], x)
    run([x])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    run([x])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 1000


def test_the_next_call_works_after_memory_ran_out():
    outer = torch.compile(lambda x: x[:, None] * x, backend="tilefuse", dynamic=True)
    with pytest.raises(torch.OutOfMemoryError, match="out of memory for float32"):
        outer(torch.ones(1).expand(1 << 24))
    assert outer(torch.ones(1).expand(3)).sum() == 9


@pytest.mark.parametrize("cached", [False, True])
def test_a_plain_inference_call_skips_aot_autograds_wrappers(cached):
    def fn(x, total):
        total += x
        return x.sin()

    x, total = torch.randn(4), torch.zeros(4)
    for _ in range(1 + cached):
        torch.compiler.reset()
        compiled = torch.compile(fn, backend="tilefuse")
        compiled(x, total)
    called = set()
    before, version = total.clone(), total._version
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        got = compiled(x, total)
    finally:
        sys.setprofile(None)
    # PyTorch 2.11 has two guards there, and two wrappers around the graph that only pass it on.
    idle = {"top_saved_tensors_hooks", "saved_tensors_hooks_are_inlineable", "wrapper", "inner_fn"}
    found = {code.co_name for code in called if "_functorch/_aot_autograd" in code.co_filename}
    assert found <= (idle if torch.__version__ < "2.12" else set())
    torch.testing.assert_close((got, total), (x.sin(), before + x))
    # Autograd and `freeze` learn of the write from this.
    assert total._version > version
