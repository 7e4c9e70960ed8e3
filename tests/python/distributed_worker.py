"""One rank of the checks in test_distributed.py: `distributed_worker.py RANK WORLD DEVICE FILE`."""

import copy
import sys

import torch
import torch.distributed as dist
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
    model = nn.Sequential(nn.LayerNorm(12), nn.Linear(12, 16), nn.GELU(), nn.Linear(16, 12)).to(
        device
    )
    batch = torch.randn(4 * world, 12, device=device)
    whole = copy.deepcopy(model)
    whole(batch).square().mean().backward()

    # With what the rank's loss is divided by: data parallelism averages, and the other sums.
    wrappers = [
        (nn.parallel.DistributedDataParallel, 1),
        (replicate, 1),
        (lambda module: fully_shard(module, mesh=mesh), 1),
        (lambda module: tensor_parallel(module, mesh), world),
    ]
    for wrap, divisor in wrappers:
        torch._dynamo.reset()
        parallel = wrap(copy.deepcopy(model))
        compiled = torch.compile(parallel, backend="tilefuse")
        (compiled(batch.chunk(world)[rank]).square().mean() / divisor).backward()
        for ours, expected in zip(parallel.parameters(), whole.parameters(), strict=True):
            gradient = ours.grad.full_tensor() if isinstance(ours.grad, DTensor) else ours.grad
            assert_close(gradient, expected.grad)


if __name__ == "__main__":
    rank, world, device, meeting_file = sys.argv[1:]
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(
        backend, f"file://{meeting_file}", rank=int(rank), world_size=int(world)
    )
    check_order(device)
    check_training(device)
    dist.destroy_process_group()
