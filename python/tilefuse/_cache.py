"""Where Tilefuse keeps things on disk between runs."""

import functools
import hashlib
import os
from pathlib import Path

import torch

from tilefuse import _core

_DEFAULT_MEGABYTES = 2048


def folder() -> Path | None:
    """`TILEFUSE_CACHE_DIR`, else `tilefuse` in the user's cache. None if the user has no home."""
    if chosen := os.environ.get("TILEFUSE_CACHE_DIR"):
        return Path(chosen).absolute()
    caches = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not caches.is_absolute():
        caches = Path(os.path.expanduser("~/.cache"))
    return caches / "tilefuse" if caches.is_absolute() else None


def store() -> _core.Store | None:
    """None if nothing is to be read from disk or kept there."""
    parent, capacity = folder(), _capacity()
    if parent is None or capacity == 0 or torch.compiler.config.force_disable_caches:
        return None
    return _store_in(parent, capacity)


def tuning() -> _core.TuningCache:
    return _tuning_in(store())


def _capacity() -> int:
    text = os.environ.get("TILEFUSE_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"TILEFUSE_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return min(int(text) * 2**20, 2**62)


@functools.cache
def _store_in(parent: Path, capacity: int) -> _core.Store:
    return _core.Store(parent, capacity, _EDITION)


@functools.cache
def _tuning_in(store: _core.Store | None) -> _core.TuningCache:
    return _core.TuningCache(store)


def _edition() -> str:
    """Changes with any of Tilefuse's own code."""
    digest = hashlib.sha256(_core.build_id())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


# Now, while the files are still the ones that this process has loaded.
_EDITION = _edition()
