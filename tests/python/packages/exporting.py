"""Kernels, models and checks that the tests of packages share."""

import copy

import torch
import triton
import triton.language as tl
from op_check import difference
from torch.utils._pytree import tree_leaves, tree_map_only

import tilefuse


@triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 256, 1024)], key=["n"])
@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


def add(x, y):
    out, n = torch.empty_like(x), x.numel()
    add_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, out, n)
    return out


class Tiny(torch.nn.Module):
    """One of each thing that a package can hold. Its weights are the same on every machine."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(8 * 6.0).reshape(8, 6) % 7 / 4 - 0.75)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x, ids, total):
        self.calls += 1
        total += x.sum(0)
        hidden = add(x @ self.weight.T, self.weight.T[ids]).relu()
        return {"scores": hidden.softmax(-1), "calls": self.calls * 1, "rows": x.shape[0]}

    @staticmethod
    def inputs(rows, device="cpu"):
        x = torch.arange(rows * 6.0, device=device).reshape(rows, 6).sin()
        return x, torch.arange(rows, device=device) % 6, torch.ones(6, device=device)

    def export(self, path, **options):
        rows = torch.export.Dim("rows", max=1000)
        examples = self.inputs(5, self.weight.device)
        shapes = {"x": {0: rows}, "ids": {0: rows}, "total": None}
        tilefuse.export(self, examples, path, dynamic_shapes=shapes, options=options)
        return path


def exported(path, model, *args, **settings):
    tilefuse.export(model, args, path, **settings)
    return tilefuse.load(path)


def assert_matches(got, model, *args):
    """As accurate as eager, judged against float64."""

    def widened(x):
        return x.double() if x.is_floating_point() else x

    with torch.no_grad():
        wide = copy.deepcopy(model).double() if isinstance(model, torch.nn.Module) else model
        results = got, model(*args), wide(*tree_map_only(torch.Tensor, widened, args))
    for i, (ours, eager, exact) in enumerate(zip(*map(tree_leaves, results), strict=True)):
        assert (ours.shape, ours.dtype, ours.device) == (eager.shape, eager.dtype, eager.device), i
        assert ours.is_contiguous()
        problem = difference(ours, eager, exact)
        assert problem is None, f"output {i}: {problem}"
