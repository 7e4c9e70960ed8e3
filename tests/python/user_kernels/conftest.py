import contextlib

import pytest

import tilefuse


@pytest.fixture
def device(device, tmp_path, monkeypatch):
    """Also has eager launches run on that device, and starts with nothing tuned."""
    monkeypatch.setenv("TILEFUSE_CACHE_DIR", str(tmp_path / "cache"))
    with tilefuse.cpu() if device == "cpu" else contextlib.nullcontext():
        yield device
