"""A backward pass writes over large saved tensors unseen, and takes whatever hooks give it."""

import re
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tilefuse import _backend, _options
from tilefuse._torch_compat import tracing

SIDE = 1031  # A square of float32 is just over the least size that is written over.


def leaves(device, rows=SIDE, columns=SIDE):
    shapes = (rows, 3), (3, columns)
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def loss_of(x, w):
    logits = x @ w
    return F.cross_entropy(logits, torch.arange(len(x), device=x.device) % 7, reduction="sum")


def check_gradients(got, fn, inputs):
    exact = torch.autograd.grad(fn(*(each.double() for each in inputs)), inputs)
    for ours, theirs in zip(got, exact, strict=True):
        assert_close(ours, theirs, rtol=0, atol=1e-5 * theirs.abs().max().item())


def overwrites(folder):
    texts = [path.read_text() for path in folder.glob("*/*-overwrite-spare-inputs.txt")]
    return sum(len(re.findall(r"overwrites t\d+", text)) for text in texts)


def largest(tensors):
    return max(tensors, key=torch.numel)


kept = []


@torch.library.custom_op("tilefuse_tests::keep", mutates_args=())
def keep(x: torch.Tensor) -> torch.Tensor:
    kept.append(x)
    return x.new_ones(())


keep.register_fake(lambda x: x.new_empty(()))


class SineThatKeeps(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        ctx.save_for_backward(y)
        return y.sin()

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensors
        return grad * keep(y) * y.cos()


def of_product(fn):
    return lambda x, w: fn(x @ w).sum()


# A function, and how many saved tensors its backward pass writes over.
CASES = {
    "cross_entropy": (loss_of, 1),
    "pointwise": (of_product(lambda y: F.gelu(y) * y.sin()), 1),
    "rows": (of_product(lambda y: y.softmax(1).square()), 1),
    "columns": (of_product(lambda y: y.softmax(0).square()), 1),
    "transposed": (of_product(lambda y: (y * y.t().cos()).sin()), 0),
    "flipped": (of_product(lambda y: (y * y.flip(1).cos()).sin()), 0),
}


@pytest.mark.parametrize("schedules", ["own", "gpu"])
@pytest.mark.parametrize("name", CASES)
def test_a_gradient_takes_the_place_of_what_it_is_computed_from(name, schedules, device, tmp_path):
    fn, expected = CASES[name]
    options = _options.resolve({"dump": tmp_path, "strict": True})

    def compile_aten(aten):
        return _backend.compile_aten(aten, options, gpu_schedules=schedules == "gpu")

    inputs = leaves(device)
    compiled = torch.compile(
        fn, backend=lambda *traced: tracing.trace_to_aten(*traced, compile_aten)
    )
    for _ in range(4):  # A GPU may replay the later ones.
        check_gradients(torch.autograd.grad(compiled(*inputs), inputs), fn, inputs)
    assert overwrites(tmp_path) == expected


# Rows this long, or of a length that is not known, are read twice by a GPU's kernel.
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gradient_takes_the_place_of_long_rows(dynamic, device, tmp_path):
    options = _options.resolve({"dump": tmp_path, "strict": True})
    compile_aten = partial(_backend.compile_aten, options=options, gpu_schedules=True)
    inputs = leaves(device, 24, 49_152)
    torch._dynamo.reset()
    compiled = torch.compile(
        loss_of,
        backend=lambda *traced: tracing.trace_to_aten(*traced, compile_aten),
        dynamic=dynamic,
    )
    check_gradients(torch.autograd.grad(compiled(*inputs), inputs), loss_of, inputs)
    assert overwrites(tmp_path) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_logits_are_held_once(dynamic):
    torch._dynamo.reset()
    compiled = torch.compile(loss_of, backend="tilefuse", dynamic=dynamic)
    inputs = leaves("cpu", 1200, SIDE)
    compiled(*inputs).backward()
    loss = compiled(*inputs)
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        got = torch.autograd.grad(loss, inputs)
    sizes = [e.nbytes() for e in profile.kineto_results.events() if e.name() == "[memory]"]
    assert 0 < max(sizes) < 1200 * SIDE
    check_gradients(got, loss_of, inputs)


def test_a_retained_graph_runs_again(device):
    inputs = leaves(device)
    compiled = torch.compile(loss_of, backend="tilefuse")
    compiled(*inputs).backward()
    loss = compiled(*inputs)
    for retain in (True, True, False):
        check_gradients(torch.autograd.grad(loss, inputs, retain_graph=retain), loss_of, inputs)


HOLDS = {
    "tensor": (lambda y: y, lambda held: held),
    "alias": (torch.detach, lambda held: held),
    "view": (torch.t, torch.t),
    "storage": (
        torch.Tensor.untyped_storage,
        lambda held: torch.empty(0, device=held.device).set_(held),
    ),
    "capsule": (torch.utils.dlpack.to_dlpack, torch.utils.dlpack.from_dlpack),
}


@pytest.mark.parametrize("how", HOLDS)
def test_a_saved_tensor_that_somebody_holds_is_left_alone(how, device):
    hold, read = HOLDS[how]
    inputs = leaves(device)
    loss = torch.compile(loss_of, backend="tilefuse")(*inputs)
    before = largest(loss.grad_fn.saved_tensors).clone()
    held = hold(largest(loss.grad_fn.saved_tensors))
    check_gradients(torch.autograd.grad(loss, inputs), loss_of, inputs)
    assert torch.equal(read(held).view_as(before), before)


def test_memory_that_a_hook_lends_is_left_alone():
    torch._dynamo.reset()
    arrays = []

    def pack(tensor):
        arrays.append(tensor.detach().numpy().copy())
        return arrays[-1]

    inputs = leaves("cpu")
    with saved_tensors_hooks(pack, torch.from_numpy):
        loss = torch.compile(loss_of, backend="tilefuse")(*inputs)
    before = [array.copy() for array in arrays]
    check_gradients(torch.autograd.grad(loss, inputs), loss_of, inputs)
    assert all(map(np.array_equal, arrays, before))


def test_a_saved_tensor_that_an_op_keeps_is_left_alone(device):
    x, w = leaves(device)
    torch.compile(of_product(SineThatKeeps.apply), backend="tilefuse")(x, w).backward()
    assert_close(kept.pop(), x @ w)


def test_results_and_inputs_are_never_written_over(device, tmp_path):
    def fn(x, w, z):
        y = x @ w
        return y, y.sin().sum() + (z.sin() @ x).sum()

    x, w = leaves(device)
    z = torch.randn(SIDE, SIDE, device=device, requires_grad=True)
    y, loss = torch.compile(fn, backend="tilefuse", options={"dump": tmp_path})(x, w, z)
    loss.backward()
    assert_close(y, x @ w)
    assert overwrites(tmp_path) == 0


def test_checkpointing_around_the_compiled_function(device):
    inputs = leaves(device)
    loss = checkpoint(torch.compile(loss_of, backend="tilefuse"), *inputs, use_reentrant=False)
    check_gradients(torch.autograd.grad(loss, inputs), loss_of, inputs)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("hooks", ["pinned", "reversed"])
def test_a_hook_may_give_a_saved_tensor_back_in_another_layout(hooks, dynamic, device):
    def fn(x, w, v):
        return (x[:, ::2] @ w.t()).mul(v).softmax(1).sin().sum()

    def reverse(tensor):
        order = list(reversed(range(tensor.dim())))
        return tensor.permute(order).contiguous().permute(order)

    shapes = (5, 14), (9, 7), (9,)
    x, w, v = (torch.randn(shape, device=device, requires_grad=True) for shape in shapes)
    inputs = x.t().contiguous().t(), w, v.expand(5, 9)
    compiled = torch.compile(fn, backend="tilefuse", dynamic=dynamic)
    for _ in range(4):
        with save_on_cpu(True) if hooks == "pinned" else saved_tensors_hooks(reverse, torch.detach):
            loss = compiled(*inputs)
        check_gradients(torch.autograd.grad(loss, inputs), fn, inputs)
