"""Kernels and checks that several of these tests share."""

import copy

import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import tilefuse

BLOCKS = [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 128}, num_warps=2)]


def covering(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


@triton.jit
def add_kernel(a, b, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at, at < n) + tl.load(b + at, at < n), at < n)


tuned_add_kernel = triton.autotune(BLOCKS, key=["n"])(add_kernel)


def add(x, y):
    out = torch.empty_like(x)
    torch._assert(x.device == y.device, "the operands are on different devices")
    n = out.numel()
    tuned_add_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, out, n)
    return out


@triton.jit
def affine_kernel(source, target, n, scale, shift, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < n) * scale + shift, at < n)


def affine(source, target, n, scale=1, shift=0):
    """Maps n elements of memory, whatever the sizes and strides of the two tensors."""
    affine_kernel[covering(n)](source, target, n, scale, shift, BLOCK=64)
    return target


def counting(*sizes, device):
    return torch.arange(float(torch.Size(sizes).numel()), device=device).view(sizes).clone()


def compiled(function, **settings):
    return torch.compile(function, backend="tilefuse", **{"fullgraph": True, **settings})


def memory_of(tensor):
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def assert_as_eager(function, *args, through=None):
    """Compares results, their strides, and every byte of the arguments' storages."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    actual, expected = (through or compiled(function))(*ours), function(*theirs)
    assert_close(actual, expected, check_stride=True)
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        if isinstance(a, torch.Tensor):
            assert_close(memory_of(a), memory_of(b))
    return actual


def kinds_of_steps(function, *args, **settings):
    return [step.kind for step in tilefuse.explain(function, *args, **settings).steps]


def launched(function, *args, **settings):
    """The names of the users' kernels that ran as steps."""
    steps = tilefuse.explain(function, *args, **settings).steps
    return [op for step in steps if step.kind == "user" for op in step.ops if "." not in op]
