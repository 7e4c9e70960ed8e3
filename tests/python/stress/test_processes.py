"""Processes that share a cache, that cannot write to it, and that fork."""

import ctypes
import itertools
import os
import resource
import signal
import threading
import time

import pytest
import torch
from torch.utils.data import DataLoader
from workloads import (
    PATIENCE,
    assert_succeeds,
    check,
    compiled,
    plain,
    sample,
    with_kernel,
)

import tilefuse


def compile_and_check(turns):
    for turn in turns:
        function = (with_kernel, plain)[turn % 2]
        check(compiled(function), function, sample(4 + turn).requires_grad_(function is plain))


def files_in(folder):
    return {(path.name, path.stat().st_ino) for path in folder.glob("*/*")}


def test_four_share_a_cache_and_one_is_killed(start, folder, count):
    turns = range(count(1, 12))
    victim = start(compile_and_check, range(10**6))
    others = [start(compile_and_check, turns) for _ in range(3)]
    # The tally is written just before an entry is.
    while victim.is_alive() and not list(folder.glob("*/tally")):
        time.sleep(0.001)
    victim.kill()
    for process in others:
        assert_succeeds(process)
    victim.join()
    assert victim.exitcode == -signal.SIGKILL

    files = files_in(folder)
    assert_succeeds(start(compile_and_check, turns))
    assert files_in(folder) == files


def obey_permissions():
    """Root ignores them for as long as it has its capabilities."""
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0


def fill_the_disk():
    """Past this size a write fails part of the way through."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))


def use_a_cache_that_takes_no_more(folder, obstacle):
    compile_and_check([0])
    (own,) = folder.iterdir()
    before = files_in(folder)
    if obstacle is obey_permissions:
        for path in [*own.iterdir(), own]:
            path.chmod(0o500)
    obstacle()
    with pytest.raises(OSError, match=r"Permission denied|too large"):
        (own / "probe").write_bytes(bytes(1000))
    compile_and_check([0, 1, 2])
    for name, _ in files_in(folder) - before:
        assert name == "probe" or ("." not in name and (own / name).stat().st_size < 500)


@pytest.mark.parametrize("obstacle", [obey_permissions, fill_the_disk], ids=["read_only", "full"])
def test_a_cache_that_takes_no_more_costs_only_time(start, folder, obstacle):
    assert_succeeds(start(use_a_cache_that_takes_no_more, folder, obstacle))


class Checked(torch.utils.data.Dataset):
    def __init__(self, calls):
        self.calls = calls

    def __len__(self):
        return 4

    def __getitem__(self, index):
        for fast, function in self.calls:
            check(fast, function, sample((900, 17)[index // 2]))
        return os.getpid()


def plain_package(folder):
    rows = {"x": {0: torch.export.Dim("rows", max=1000)}}
    tilefuse.export(plain, (sample(900),), folder.parent / "plain.tfp", dynamic_shapes=rows)
    return tilefuse.load(folder.parent / "plain.tfp")


def load_after_compiling(folder, epochs):
    torch.set_num_threads(2)
    package = plain_package(folder)
    data = Checked([(compiled(with_kernel, dynamic=True), with_kernel), (package, plain)])
    data[0]  # Threads have worked when the process forks.
    loader = DataLoader(data, None, num_workers=2, timeout=PATIENCE, multiprocessing_context="fork")
    for _ in range(epochs):
        assert len(set(loader) - {os.getpid()}) == 2
        data[3]


def test_the_workers_of_a_data_loader_call_what_was_compiled_before(start, folder, count):
    assert_succeeds(start(load_after_compiling, folder, count(1, 5)))


def fork_amid_calls(folder, forks):
    # Not `torch.compile`: a child can inherit the lock of Dynamo's guards, under any back end.
    fast, inputs = plain_package(folder), [sample(rows) for rows in range(4, 100)]
    fast(inputs[0])
    done = threading.Event()

    def call():
        for x in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(inputs)):
            fast(x)

    caller = threading.Thread(target=call)
    caller.start()
    try:
        for _ in range(forks):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(not torch.allclose(fast(inputs[0]), plain(inputs[0])))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        caller.join()


def test_a_process_may_fork_while_another_thread_calls_a_package(start, folder, count):
    assert_succeeds(start(fork_amid_calls, folder, count(10, 500)))
