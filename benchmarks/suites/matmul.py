"""Matmuls, convolutions and attention on a CPU, beside the hardware's limits.

The speed-up in the row of a limit is the fraction of that limit which Tilefuse reaches.
"""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.fma_peak import multiply_adds
from benchmarks.harness import Contest, Settings, compiled, timed


def at_peak(contest: Contest, count: int) -> Contest:
    return replace(contest, bounds={"FMA peak": multiply_adds(count)})


def mm(rows: int, depth: int, columns: int, settings: Settings) -> Contest:
    args = [torch.randn(rows, depth), torch.randn(depth, columns)]
    return at_peak(compiled(lambda a, b: a @ b, args, settings), rows * depth * columns)


def linear(rows: int, depth: int, columns: int, settings: Settings) -> Contest:
    args = [torch.randn(rows, depth), torch.randn(columns, depth), torch.randn(columns)]
    return at_peak(compiled(lambda *xs: F.linear(*xs), args, settings), rows * depth * columns)


def decode(tokens: int, settings: Settings) -> Contest:
    """The weight is 256 MB, so that it comes from main memory."""
    x, weight = torch.randn(tokens, 4096), torch.randn(16384, 4096)
    contest = compiled(lambda x, w: F.linear(x, w), [x, weight], settings)
    return replace(contest, bounds={"one read": weight.sum})


def convolution(channels: int, side: int, settings: Settings) -> Contest:
    args = [torch.randn(1, channels, side, side), torch.randn(channels, channels, 3, 3)]
    contest = compiled(lambda x, w: F.conv2d(x, w, padding=1).relu(), args, settings)
    return at_peak(contest, 9 * (channels * side) ** 2)


def attention(tokens: int, causal: bool, settings: Settings) -> Contest:
    args = [torch.randn(1, tokens, 12, 64).transpose(1, 2) for _ in range(3)]
    return compiled(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=causal), args, settings
    )


CASES = {
    "1024x1024x1024": partial(mm, 1024, 1024, 1024),
    "128x768x3072": partial(mm, 128, 768, 3072),
    "linear_128x768x3072": partial(linear, 128, 768, 3072),
    "decode_1": partial(decode, 1),
    "decode_4": partial(decode, 4),
    "decode_8": partial(decode, 8),
    "conv_64x56x56": partial(convolution, 64, 56),
    "conv_512x7x7": partial(convolution, 512, 7),
    "attention_128": partial(attention, 128, False),
    "attention_causal_1024": partial(attention, 1024, True),
}

BENCHMARKS = [timed(name, make, devices=("cpu",)) for name, make in CASES.items()]
