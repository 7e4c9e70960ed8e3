"""What Tilefuse keeps on disk between runs."""

import functools
import os
from pathlib import Path

from tilefuse import _core


def folder() -> Path | None:
    """`TILEFUSE_CACHE_DIR`, else `tilefuse` in the user's cache. None if the user has no home."""
    if chosen := os.environ.get("TILEFUSE_CACHE_DIR"):
        return Path(chosen).absolute()
    caches = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not caches.is_absolute():
        caches = Path(os.path.expanduser("~/.cache"))
    return caches / "tilefuse" if caches.is_absolute() else None


def tuning() -> _core.TuningCache:
    return _tuning_in(folder())


@functools.cache
def _tuning_in(parent: Path | None) -> _core.TuningCache:
    return _core.TuningCache(parent / "tuning" if parent else "")
