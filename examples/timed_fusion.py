"""Prints the reports of fusions that were timed against their parts.

python -m examples.timed_fusion
"""

import torch

import tilefuse
from benchmarks.gpu_style_kernels import matmul


def sine_into_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Fused, each sine would be computed once for every block of columns."""
    return matmul(a.sin(), b).relu()


def orthogonalize(*rows: torch.Tensor) -> torch.Tensor:
    """Fused, each thread holds its part of every row to the end."""
    rest = sum(rows[1:], rows[0])
    for row in rows:
        rest = rest - (rest * row).mean(-1, keepdim=True) * row
    return rest


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device, dtype, size = ("cuda", torch.float16, 4096) if on_gpu else ("cpu", torch.float32, 1024)
    a, b = (torch.randn(size, size, device=device, dtype=dtype) for _ in range(2))
    print(tilefuse.explain(sine_into_matmul, a, b))
    if not on_gpu:
        print("Skipped the kernels that spill registers: they need an NVIDIA GPU.")
        return
    for columns, count in [(4096, 8), (16384, 6)]:
        rows = [torch.randn(2**25 // columns, columns, device=device) for _ in range(count)]
        print(tilefuse.explain(orthogonalize, *rows, dynamic=False))


if __name__ == "__main__":
    main()
