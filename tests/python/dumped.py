"""For tests that read the kernels that were generated."""

import torch


def compile_into(folder, fn, dynamic=False):
    torch.compiler.reset()
    return torch.compile(fn, backend="tilefuse", dynamic=dynamic, options={"dump": str(folder)})


def kernels_in(folder):
    return "".join(path.read_text() for path in folder.glob("*/*-kernel-*.txt"))


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return torch.randint(-9, 9, shape).float()
