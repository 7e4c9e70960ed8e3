"""One rank of the checks in test_distributed.py: `distributed_worker.py RANK WORLD DEVICE FILE`."""

import contextlib
import copy
import sys

import torch
import torch.distributed as dist
import triton
import triton.language as tl
from recorded import recorded_steps
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed._composable.replicate import replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.testing import assert_close

import tilefuse


@triton.jit
def multiply_kernel(a, b, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at, at < n) * tl.load(b + at, at < n), at < n)


def multiply(a, b):
    a, b = a.contiguous(), b.contiguous()
    out, n = torch.empty_like(a), a.numel()
    multiply_kernel[(triton.cdiv(n, 32),)](a, b, out, n, BLOCK=32)
    return out


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return multiply(x, x)

    @staticmethod
    def backward(ctx, grad):
        return multiply(grad, *ctx.saved_tensors) * 2


class SquaredGelu(nn.Module):
    def forward(self, x):
        return Square.apply(nn.functional.gelu(x))


def check_order(device):
    def fn(x, w):
        doubled = x * 2
        before = (w @ w).relu()
        total = collectives.all_reduce(doubled, "sum", dist.group.WORLD)
        return (before @ w).sin() + total

    x, w = torch.ones(8, 8, device=device), torch.eye(8, device=device)
    ops = [op.split(".")[1] for step in tilefuse.explain(fn, x, w).steps for op in step.ops]
    assert ops == ["mul", "all_reduce", "mm", "relu", "mm", "wait_tensor", "sin", "add"], ops
    assert_close(torch.compile(fn, backend="tilefuse")(x, w), w.sin() + 2 * dist.get_world_size())


def check_kernel_on_a_collective(device):
    """A launch reads a collective's result, and a collective a launch's."""

    def fn(x):
        total = collectives.all_reduce(multiply(x, x), "sum", dist.group.WORLD)
        return multiply(total, x + 1)

    x = torch.arange(99.0, device=device)
    compiled = torch.compile(fn, backend="tilefuse", fullgraph=True, options={"strict": True})
    for _ in range(5):  # The later calls are replayed on a GPU.
        assert_close(compiled(x), x * x * dist.get_world_size() * (x + 1))


def tensor_parallel(model, mesh):
    plan = {
        "0": SequenceParallel(sequence_dim=0),
        "1": ColwiseParallel(input_layouts=Shard(0)),
        "3": RowwiseParallel(output_layouts=Shard(0)),
    }
    return parallelize_module(model, mesh, plan)


def check_training(device):
    """Ranks share out a batch. Gradients must be those of one process with all of it."""
    world, rank = dist.get_world_size(), dist.get_rank()
    mesh = init_device_mesh(device, (world,))
    torch.manual_seed(0)
    model = nn.Sequential(nn.LayerNorm(12), nn.Linear(12, 16), SquaredGelu(), nn.Linear(16, 12)).to(
        device
    )
    batch = torch.randn(4 * world, 12, device=device)
    whole = copy.deepcopy(model)
    whole(batch).square().mean().backward()

    # With what the rank's loss is divided by (data parallelism averages, and the other sums), and
    # whether autograd is compiled too.
    wrappers = [
        (nn.parallel.DistributedDataParallel, 1, False),
        (replicate, 1, False),
        (lambda module: fully_shard(module, mesh=mesh), 1, False),
        (lambda module: tensor_parallel(module, mesh), world, False),
        (lambda module: tensor_parallel(module, mesh), world, True),
    ]
    for wrap, divisor, compiles_autograd in wrappers:
        torch._dynamo.reset()
        parallel = wrap(copy.deepcopy(model))
        compiler = torch.compile(backend="tilefuse")
        autograd = torch._dynamo.compiled_autograd._enable if compiles_autograd else None
        with recorded_steps() as steps:
            loss = compiler(parallel)(batch.chunk(world)[rank]).square().mean() / divisor
            with autograd(compiler) if autograd else contextlib.nullcontext():
                loss.backward()
        assert [step.kind for step in steps].count("user") == 2, steps
        for ours, expected in zip(parallel.parameters(), whole.parameters(), strict=True):
            gradient = ours.grad.full_tensor() if isinstance(ours.grad, DTensor) else ours.grad
            assert_close(gradient, expected.grad)


if __name__ == "__main__":
    rank, world, device, meeting_file = sys.argv[1:]
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(
        backend, f"file://{meeting_file}", rank=int(rank), world_size=int(world)
    )
    beside_gpu = device == "cpu" and torch.cuda.is_available()
    with tilefuse.cpu() if beside_gpu else contextlib.nullcontext():
        check_order(device)
        check_kernel_on_a_collective(device)
        check_training(device)
    dist.destroy_process_group()
