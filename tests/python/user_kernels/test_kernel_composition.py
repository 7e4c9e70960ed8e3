"""Kernels inside the other things that PyTorch traces."""

import threading

import pytest
import torch
import triton
import triton.language as tl
from launching import (
    add,
    affine,
    compiled,
    counting,
    covering,
    kinds_of_steps,
    launched,
    tuned_add_kernel,
)
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint


class Quadruple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return affine(x, torch.empty_like(x), x.numel(), scale=4)

    @staticmethod
    def backward(ctx, grad):
        grad = grad.contiguous()
        return affine(grad, grad, grad.numel(), scale=4)


@pytest.mark.parametrize("recompute", [False, True])
def test_kernels_in_both_directions(device, recompute):
    def block(x):
        return Quadruple.apply(x.sin()).square()

    def f(x):
        return checkpoint(block, x, use_reentrant=False) if recompute else block(x)

    f = compiled(f, dynamic=True)
    for n in (70, 9):
        x = torch.randn(n, device=device, requires_grad=True)
        f(x).sum().backward()
        assert_close(x.grad, 32 * x.sin() * x.cos())


class GradientInPlace(torch.autograd.Function):
    """Leaves the gradient where its input was, as fused losses do."""

    @staticmethod
    def forward(ctx, x):
        loss = x.square().sum()
        ctx.save_for_backward(affine(x, x, x.numel(), scale=2).detach())
        return loss

    @staticmethod
    def backward(ctx, grad):
        return ctx.saved_tensors[0] * grad


def test_a_kernel_writes_to_an_input_that_needs_a_gradient(device):
    leaf = counting(5, device=device).requires_grad_()
    x = leaf + 1
    loss = compiled(lambda x: GradientInPlace.apply(x) * 3)(x)
    loss.backward()
    assert (loss.item(), x.tolist()) == (165, [2, 4, 6, 8, 10])
    assert leaf.grad.tolist() == [6, 12, 18, 24, 30]


def test_a_backward_kernel_works_in_its_gradients_memory(device):
    x = torch.ones(6, device=device, requires_grad=True)
    y = compiled(lambda x: Quadruple.apply(x * 2))(x)
    backward = torch.compiler.disable(lambda seed: y.backward(seed))
    with torch.autograd.set_multithreading_enabled(False):
        kinds = kinds_of_steps(lambda seed: backward(seed), torch.ones_like(x))
    assert kinds in (["user"], ["user", "generated"])  # The product by 2, and no copy.
    assert x.grad.tolist() == [8] * 6


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_kernel_updates_a_parameter(device, mode):
    def step(weight):
        affine(weight.data, weight.data[1:], 1, scale=10)
        return weight * 2

    weight = torch.nn.Parameter(torch.ones(3, device=device))
    with mode():
        assert (compiled(step)(weight).tolist(), weight.tolist()) == ([2, 20, 2], [1, 10, 1])


@triton.jit
def scale_rows(grad, out, row_stride, column_stride, COLUMNS: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, COLUMNS)
    value = tl.load(grad + row * row_stride + column * column_stride)
    tl.store(out + row * COLUMNS + column, value * 2)


class StridedBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        out = torch.empty(grad.shape, device=grad.device)
        scale_rows[(len(grad),)](grad, out, grad.stride(0), grad.stride(1), COLUMNS=4)
        return out


@pytest.mark.parametrize("use", ["summed", "transposed"])
def test_a_backward_kernel_is_told_the_strides_of_the_gradient_that_it_gets(device, use):
    weights = counting(4, 3, device=device)

    def f(x):
        y = StridedBackward.apply(x)
        return y.sum() if use == "summed" else (y.t() * weights).sum()

    x = torch.ones(3, 4, device=device, requires_grad=True)
    compiled(f, fullgraph=False)(x).backward()
    assert_close(x.grad, torch.full_like(x, 2) if use == "summed" else weights.t() * 2)


@torch.library.triton_op("tilefuse_tests::add", mutates_args=())
def add_op(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    torch.library.wrap_triton(tuned_add_kernel)[covering(x.numel())](x, y, out, x.numel())
    return out


add_op.register_autograd(lambda ctx, grad: (grad, add_op(grad, torch.zeros_like(grad))))


@torch.library.triton_op("tilefuse_tests::add_halves", mutates_args=("x",))
def add_halves(x: torch.Tensor) -> None:
    n = len(x) // 2
    torch.library.wrap_triton(tuned_add_kernel)[covering(n)](x, x[n:], x, n)


def test_triton_ops_are_steps_of_the_graph(device):
    def f(x, y):
        t = y * 1
        add_halves(t)
        return add_op(x, t)

    x, y = torch.zeros(4, device=device, requires_grad=True), counting(4, device=device)
    result = compiled(f, dynamic=True)(x, y)
    result.backward(y)
    assert (result.tolist(), x.grad.tolist()) == ([2, 4, 2, 3], [0, 1, 2, 3])
    assert "add_kernel" in launched(f, x, y)


def test_a_subclass_passes_its_inner_tensors_to_a_triton_op(device):
    x = TwoTensor(counting(5, device=device), torch.ones(5, device=device))
    result = compiled(lambda x: add_op(x, x) + 1)(x)
    assert_close((result.a, result.b), (x.a * 2 + 1, x.b * 2 + 1))


class AddsWithKernel(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):
        return f"AddsWithKernel({self.inner})"

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, context, sizes, strides):
        return AddsWithKernel(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        args = tree_map_only(cls, lambda t: t.inner, args)
        result = add(*args) if op is torch.ops.aten.add.Tensor else op(*args, **(kwargs or {}))
        return tree_map_only(torch.Tensor, cls, result)


def test_a_subclass_launches_kernels_itself(device):
    def f(x):
        return (x + x) * 3

    x = AddsWithKernel(counting(5, device=device))
    assert_close(compiled(f)(x).inner, x.inner * 6)
    assert launched(f, x) == ["add_kernel"]


def test_a_kernel_in_a_branch(device):
    f = compiled(lambda x: torch.cond(x.sum() > 0, lambda x: add(x, x), lambda x: x * 5, (x,)))
    x = counting(4, device=device)
    assert_close((f(x), f(-x)), (x * 2, -x * 5))


def test_a_graph_that_was_captured_for_another_back_end(device):
    def wrapped(module, inputs):
        return torch._dynamo.lookup_backend("tilefuse")(module, inputs)

    def f(x):
        t = add(x, x)
        return affine(t[:2], t[2:3], 2, shift=1), t

    x = counting(5, device=device)
    assert torch.compile(f, backend=wrapped, fullgraph=True)(x)[1].tolist() == [0, 2, 1, 3, 8]


def test_other_back_ends_and_threads_see_no_change(device):
    x = counting(5, device=device)
    compiled(add)(x, x)
    targets, results = [], []

    def collect(module, _):
        targets.extend(str(node.target) for node in module.graph.nodes)
        return module.forward

    assert_close(torch.compile(add, backend=collect, fullgraph=True)(x, x), x * 2)
    assert "triton_kernel_wrapper_mutation" in targets

    def launch_on_another_thread(module, inputs):
        from tilefuse._torch_compat import launches

        here = counting(5, device="cuda" if torch.cuda.is_available() else "cpu")
        with launches.tracing():
            thread = threading.Thread(target=lambda: results.append(add(here, here).tolist()))
            thread.start()
            thread.join()
        return module.forward

    torch.compile(lambda x: x + 1, backend=launch_on_another_thread)(x)
    assert results == [[0, 2, 4, 6, 8]]
