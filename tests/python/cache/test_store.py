"""The folder on disk: its cap, its privacy, and what can go wrong with it."""

import os
import random
import resource
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import tilefuse
from tilefuse import _cache, _core

KILOBYTE = 1024


def entries_in(folder):
    return sorted(path for path in folder.glob("*/*") if path.name != "tally")


def bytes_in(folder):
    return sum(path.stat().st_size for path in entries_in(folder))


def f(x):
    return (x.sin() + 1).softmax(0)


def test_an_edition_sees_only_its_own_entries(folder):
    first, second = (_core.Store(folder, 2**20, edition) for edition in ("a", "ab"))
    first.put("bc", b"\0first")
    assert (first.get("bc"), second.get("bc"), second.get("c")) == (b"\0first", None, None)


def test_the_edition_changes_with_the_native_module_and_with_the_python(monkeypatch, tmp_path):
    package = Path(tilefuse.__file__).parent
    assert _core.build_id() in Path(_core.__file__).read_bytes()[:4096]
    shutil.copytree(package, tmp_path / "copy", ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    monkeypatch.setattr(_cache, "__file__", str(tmp_path / "copy" / "_cache.py"))
    editions = [_cache._edition()]
    (tmp_path / "copy" / "_torch_compat" / "tracing.py").write_text("")
    editions.append(_cache._edition())
    monkeypatch.setattr(_core, "build_id", lambda: b"rebuilt")
    assert len({*editions, _cache._edition()}) == 3


def test_what_was_used_least_recently_makes_room(folder):
    store = _core.Store(folder, 100 * KILOBYTE, "")
    store.put("used", b"kept")
    for i in range(40):
        store.put(str(i), bytes(7 * KILOBYTE))
        time.sleep(0.005)  # The clock of a file system ticks slowly.
        assert store.get("used") == b"kept"
        assert bytes_in(folder) <= 100 * KILOBYTE
    assert [store.get(key) is None for key in ("0", "35", "39")] == [True, False, False]

    store.put("too large", bytes(100 * KILOBYTE))
    assert (store.get("too large"), store.get("used")) == (None, b"kept")


def test_eviction_takes_what_a_killed_writer_left_and_nothing_of_the_users(folder):
    store = _core.Store(folder, 40 * KILOBYTE, "")
    store.put("first", b"")
    (entry,) = entries_in(folder)
    abandoned, notes = entry.with_suffix(".123"), entry.with_name("notes.txt")
    for path in (abandoned, notes):
        path.write_text("text")
        os.utime(path, (0, 0))
    for i in range(20):
        store.put(str(i), b"")
    assert (abandoned.exists(), notes.exists()) == (False, True)


def test_any_damage_makes_an_entry_absent(folder):
    store = _core.Store(folder, 2**20, "")
    store.put("other", b"the other value")
    (other,) = entries_in(folder)
    store.put("key", b"the value")
    (entry,) = set(entries_in(folder)) - {other}
    whole = entry.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    cut = [whole[:i] for i in range(len(whole))]
    for damaged in (*flipped, *cut, whole + b"\0", other.read_bytes()):
        entry.write_bytes(damaged)
        assert store.get("key") is None
    entry.unlink()
    os.mkfifo(entry)
    assert store.get("key") is None
    store.put("key", b"again")
    assert store.get("key") == b"again"


def test_entries_are_private_and_what_others_could_write_is_ignored(folder):
    store = _core.Store(folder, 2**20, "")
    store.put("key", b"value")
    (entry,) = entries_in(folder)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (entry, entry.parent)] == [0o600, 0o700]
    for path in (entry, entry.parent):
        mode = path.stat().st_mode
        for bit in (stat.S_IWGRP, stat.S_IWOTH):
            path.chmod(mode | bit)
            assert store.get("key") is None
        path.chmod(mode)
    assert store.get("key") == b"value"
    entry.parent.rename(folder / "elsewhere")
    entry.parent.symlink_to(folder / "elsewhere")
    assert store.get("key") is None


def test_damaged_files_cost_only_time(runs, folder):
    x = torch.randn(9)
    runs.compile(f)(x)
    for position in range(len(entries_in(folder))):
        entry = entries_in(folder)[position]
        entry.write_bytes(entry.read_bytes()[:-9])
        assert_close(runs.compile(f)(x), f(x))
    runs.compile(f)(x)
    assert runs.traces == 0


def test_a_full_disk_costs_only_time(runs, folder):
    # Past this limit a write fails, as it does on a full disk. Python ignores the signal.
    x = torch.randn(9)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = runs.compile(f)(x)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_close(result, f(x))
    assert entries_in(folder) == []


def test_a_folder_that_cannot_be_made_costs_only_time(runs, folder, monkeypatch):
    folder.write_text("a file")
    monkeypatch.setenv("TILEFUSE_CACHE_DIR", str(folder / "below"))
    x = torch.randn(9)
    assert_close(runs.compile(f)(x), f(x))


def test_it_can_be_switched_off(runs, folder, monkeypatch):
    x = torch.randn(9)
    with torch.compiler.config.patch(force_disable_caches=True):
        runs.compile(f)(x)
    with monkeypatch.context() as patch:
        patch.setenv("TILEFUSE_CACHE_MB", "0")
        runs.compile(f)(x)
    assert not folder.exists()

    monkeypatch.setenv("TILEFUSE_CACHE_MB", "2 GB")
    with pytest.raises(Exception, match=r"TILEFUSE_CACHE_MB must be a whole number.*'2 GB'"):
        runs.compile(f)(x)


WRITER = """
import random, sys
from tilefuse import _core
store, choose = _core.Store(sys.argv[1], 2**19, ""), random.Random(sys.argv[2]).randrange
print(flush=True)
while True:
    key = choose(40)
    store.put(str(key), bytes([key]) * choose(1, 60_000))
"""


def test_processes_share_it_while_writers_are_killed(folder):
    store, choose = _core.Store(folder, 2**19, ""), random.Random(0).randrange
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, folder, str(i)], stdout=subprocess.PIPE)
        for i in range(3)
    ]
    try:
        for writer in writers:
            assert writer.stdout.readline()
        for writer in writers:
            hits = 0
            while hits < 300:
                key = choose(40)
                if (value := store.get(str(key))) is not None:
                    assert set(value) == {key}
                    hits += 1
            writer.kill()
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert [writer.returncode for writer in writers] == [-signal.SIGKILL] * 3
    for key in range(10):
        store.put("last", bytes([key]) * 60_000)
    assert store.get("last") == bytes([9]) * 60_000
    assert bytes_in(folder) <= 2**19
