"""Work that comes from main memory gets schedules of its own on a CPU."""

import pytest
import torch
from dumped import kernels_in


@pytest.mark.parametrize(
    ("dtype", "rows", "columns", "streams"),
    [
        (torch.float32, 2896, 2901, True),
        (torch.float32, 2901, 2896, False),
        (torch.bfloat16, 4128, 4099, True),
        (torch.float32, 512, 512, False),
    ],
)
def test_transposing_copy(dtype, rows, columns, streams, tmp_path):
    torch.compiler.reset()
    x = torch.randn(rows, columns).to(dtype)
    memory = torch.zeros(x.numel() + 16, dtype=dtype)
    copy = torch.compile(
        lambda x, out: out.copy_(x.t() + 1), backend="tilefuse", options={"dump": tmp_path}
    )
    for start in (0, 3, 8):  # Only aligned vectors can be streamed.
        out = memory.zero_()[start : start + x.numel()].view(columns, rows)
        copy(x, out)
        assert torch.equal(out, x.t() + 1)
        assert not memory[:start].any() and not memory[start + x.numel() :].any()
    assert ("tf.streams" in kernels_in(tmp_path)) == streams


@pytest.mark.parametrize("shape", [(1031, 4201), (9, 500_001), (70_001, 61)], ids=str)
@pytest.mark.parametrize("dynamic", [False, True])
def test_columns(shape, dynamic):
    def fn(x):
        doubled = (x * 2).abs()
        return x.sum(0), (x > 7).any(0), doubled, doubled.amax(0), x - x.mean(0), x.argmin(0)

    torch.compiler.reset()
    x = torch.randint(-9, 9, shape).float()
    torch.testing.assert_close(torch.compile(fn, backend="tilefuse", dynamic=dynamic)(x), fn(x))
