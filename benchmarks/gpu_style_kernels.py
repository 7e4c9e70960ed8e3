"""Triton kernels as they are written for GPUs: large blocks, masks, and no thought of a CPU."""

import math

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, out, length, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < length
    tl.store(out + i, tl.load(x + i, mask=inside) + tl.load(y + i, mask=inside), mask=inside)


def add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


@triton.jit
def softmax_kernel(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < width
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, weights / tl.sum(weights, axis=0), mask=inside)


def softmax(x: torch.Tensor) -> torch.Tensor:
    rows, width = x.shape
    out = torch.empty_like(x)
    softmax_kernel[(rows,)](x, out, width, BLOCK=triton.next_power_of_2(width))
    return out


@triton.jit
def layer_norm_kernel(x, weight, bias, out, width, eps, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < width
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, mask=inside, other=0.0)
    centered = tl.where(inside, row - tl.sum(row, axis=0) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centered * centered, axis=0) / width + eps)
    w = tl.load(weight + column, mask=inside)
    b = tl.load(bias + column, mask=inside)
    tl.store(out + at, centered * scale * w + b, mask=inside)


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    rows, width = x.shape
    out = torch.empty_like(x)
    block = triton.next_power_of_2(width)
    layer_norm_kernel[(rows,)](x, weight, bias, out, width, 1e-5, BLOCK=block)
    return out


@triton.jit
def matmul_kernel(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    left = a + ((rows % m)[:, None] * k + depth[None, :])
    right = b + (depth[:, None] * n + (columns % n)[None, :])
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        x = tl.load(left, mask=depth[None, :] < k - done, other=0.0)
        y = tl.load(right, mask=depth[:, None] < k - done, other=0.0)
        total = tl.dot(x, y, total)
        left += BK
        right += BK * n
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(out + rows[:, None] * n + columns[None, :], total, mask=inside)


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    grid = (triton.cdiv(m, 128), triton.cdiv(n, 128))
    matmul_kernel[grid](a, b, out, m, n, k, BM=128, BN=128, BK=32)
    return out


@triton.jit
def attention_kernel(
    q, k, v, out, length, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    head = tl.program_id(1) * length * D
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    features = tl.arange(0, D)
    at = head + rows[:, None] * D + features[None, :]
    queries = tl.load(q + at, mask=rows[:, None] < length, other=0.0)
    largest = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    result = tl.zeros((BM, D), tl.float32)
    for start in range(0, tl.minimum((tl.program_id(0) + 1) * BM, length), BN):
        columns = start + tl.arange(0, BN)
        block = head + columns[:, None] * D + features[None, :]
        keys = tl.load(k + block, mask=columns[:, None] < length, other=0.0)
        scores = tl.dot(queries, tl.trans(keys)) * scale
        scores = tl.where(rows[:, None] >= columns[None, :], scores, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, axis=1))
        weights = tl.exp2(scores - new_largest[:, None])
        decay = tl.exp2(largest - new_largest)
        total = total * decay + tl.sum(weights, axis=1)
        values = tl.load(v + block, mask=columns[:, None] < length, other=0.0)
        result = tl.dot(weights, values, result * decay[:, None])
        largest = new_largest
    tl.store(out + at, result / total[:, None], mask=rows[:, None] < length)


def causal_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    batch, heads, length, features = q.shape
    out = torch.empty_like(q)
    scale = math.log2(math.e) / math.sqrt(features)
    grid = (triton.cdiv(length, 128), batch * heads)
    attention_kernel[grid](q, k, v, out, length, scale, D=features, BM=128, BN=64)
    return out
