"""Long work shows on a terminal and nowhere else, and Ctrl-C stops it."""

import os
import pty
import select
import signal
import subprocess
import sys
import time

import pytest

from tilefuse import _core

ERASE = b"\r\x1b[K"

# Each piece of work would take minutes, and says on standard output when it has been stopped.
PROGRAM = """
import torch, triton, triton.language as tl

def until_stopped(work):
    try:
        work()
    except KeyboardInterrupt:
        print("stopped", flush=True)

@triton.autotune([triton.Config({"STEP": 1 + i}) for i in range(60)], key=["rounds"])
@triton.jit
def count(x, rounds, STEP: tl.constexpr):
    value = tl.load(x)
    for _ in range(rounds):
        value = tl.sin(value) + STEP
    tl.store(x + 1, value)
    tl.store(x + 2, tl.load(x + 2) + 1)

def tuned(x, rounds):
    count[(1,)](x, rounds)

def many_kernels(x, count):
    for i in range(count):
        x = (x.tan().erfinv().sinh() ** (2.5 + i)).lgamma().cumsum(0)
    return x

torch.set_num_threads(1)
x, tuned = torch.zeros(3), torch.compile(tuned, backend="tilefuse", dynamic=True)
until_stopped(lambda: tuned(x, 10**7))
assert x.tolist() == [0, 0, 0], x
tuned(x, 10)
assert x[2] == 1, x

x, compiled = torch.rand(64) / 2, torch.compile(many_kernels, backend="tilefuse", dynamic=False)
until_stopped(lambda: compiled(x, 150))
torch.testing.assert_close(compiled(x, 1), many_kernels(x, 1))
print("usable", flush=True)
"""


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 300)[0], seen
        seen += os.read(terminal, 4096)
    return seen


def test_tuning_and_compiling_show_and_stop_on_ctrl_c(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)
    terminal, end = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "TILEFUSE_CACHE_MB": "0"}
    process = subprocess.Popen([sys.executable, script], stdout=end, stderr=end, env=environment)
    os.close(end)
    try:
        read_until(terminal, b"tilefuse: tuning count, ")
        process.send_signal(signal.SIGINT)
        assert ERASE + b"stopped" in read_until(terminal, b"stopped")
        read_until(terminal, b" of 150 (")
        process.send_signal(signal.SIGINT)
        rest = read_until(terminal, b"usable")
        assert ERASE + b"stopped" in rest
        assert b"149 of 150" not in rest
        assert process.wait() == 0
    finally:
        process.kill()
        os.close(terminal)


@pytest.mark.parametrize(
    ("open_pair", "kind", "seconds", "shown"),
    [
        (pty.openpty, "xterm", 1.3, True),
        (pty.openpty, "xterm", 0, False),
        (pty.openpty, "dumb", 1.3, False),
        (os.pipe, "xterm", 1.3, False),
    ],
)
def test_only_long_work_is_shown_and_only_on_a_terminal(
    open_pair, kind, seconds, shown, monkeypatch
):
    monkeypatch.setenv("TERM", kind)
    reader, writer = open_pair()
    standard_error = os.dup(2)
    os.dup2(writer, 2)
    try:
        with _core.Progress("outer"), _core.Progress("in\x1bner") as progress:
            progress.count(1, 2)
            seen = read_until(reader, b" s)") if shown else time.sleep(seconds) or b""
        os.write(2, b"end")
        seen += read_until(reader, b"end")
    finally:
        os.dup2(standard_error, 2)
        for descriptor in (standard_error, reader, writer):
            os.close(descriptor)
    if shown:
        assert seen.startswith(ERASE + b"tilefuse: in?ner, 1 of 2 (")
        assert seen.endswith(ERASE + b"end")
    else:
        assert seen == b"end"
