"""A real second process, with other addresses and another order in its sets."""

import os
import subprocess
import sys

PROGRAM = """
import logging, torch, triton, triton.language as tl, tilefuse
logging.basicConfig()
logging.getLogger("tilefuse.cache").setLevel(logging.INFO)

@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) * 2, at < n)

def f(x):
    scale = x.detach().cos()
    double[(triton.cdiv(scale.numel(), 32),)](scale, scale.numel(), 32)
    return (layer(x) * scale).sort().values.square().sum()

layer = torch.nn.Linear(8, 8)
x = torch.randn(int(input()), 8)
with tilefuse.cpu():
    ours, eager = torch.compile(f, backend="tilefuse", dynamic=True, fullgraph=True)(x), f(x)
torch.testing.assert_close(*(torch.autograd.grad(loss, layer.weight) for loss in (ours, eager)))
"""


def test_it_traces_and_compiles_nothing(folder, tmp_path):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)

    def run(seed, rows):
        process = subprocess.run(
            [sys.executable, script],
            input=str(rows),
            env=os.environ | {"PYTHONHASHSEED": str(seed)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode == 0, process.stderr
        return process.stderr, {(path.name, path.stat().st_ino) for path in folder.glob("*/*")}

    (first, saved), (second, files) = run(1, rows=5), run(2, rows=7)
    assert "A graph was saved" in first
    assert "A graph was loaded" in second
    assert files == saved
