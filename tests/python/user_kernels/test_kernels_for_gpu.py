"""What a GPU would be given for a user's kernel, as far as that can be checked without one."""

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from tilefuse import _core
from tilefuse._triton_compat import cubin, kernels, variants


@triton.jit
def copy_block(source, target, skipped, counts):
    target.store([skipped, 0], source.load([0, 0]))
    tl.atomic_add(counts, 1)


def descriptor():
    address = variants.Address(torch.bfloat16, aligned=True)
    return kernels.TensorDescriptor(address, [64, 64], [64, 1], [16, 64])


@pytest.mark.parametrize(("architecture", "maps"), [(80, 0), (90, 2)])
def test_descriptors_have_the_parameters_that_triton_compiles(architecture, maps):
    target = GPUTarget("cuda", architecture, 32)
    counts = variants.Address(torch.int32, aligned=False)
    arguments = {"source": descriptor(), "target": descriptor(), "skipped": 1, "counts": counts}
    variant = variants.specialize(copy_block, arguments, {"num_warps": 2}, target)
    names = [
        name
        for name, kind in variant.signature.items()
        for _ in variants.parameters(kind, arguments[name], target)
    ]

    effects = _core.kernel_effects(variant.ttir)
    pairs = list(zip(names, effects.params, strict=True))
    assert [name for name, param in pairs if param.written] == ["target", "counts"]
    assert not effects.follows_pointers

    request = cubin.Request(variant.ttir, architecture=architecture, num_warps=variant.num_warps)
    (compiled,) = cubin.compile_all([request])
    assert [(each[1], each[4]) for each in compiled.tensor_maps] == [(2, [16, 64])] * maps
