import pytest
import torch

from tilefuse._torch_compat import tracing


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Starts with an empty cache, and nothing compiled."""
    monkeypatch.setenv("TILEFUSE_CACHE_DIR", str(tmp_path / "cache"))
    torch._dynamo.reset()
    return tmp_path / "cache"


class Runs:
    """Compiles as a new process would, and counts the calls of AOTAutograd."""

    traces = 0

    def compile(self, function, **settings):
        torch._dynamo.reset()
        self.traces = 0
        return torch.compile(function, backend="tilefuse", **settings)


@pytest.fixture
def runs(monkeypatch):
    counter, trace = Runs(), tracing.trace_to_aten

    def counted(*args, **kwargs):
        function = trace(*args, **kwargs)
        counter.traces += 1
        return function

    monkeypatch.setattr(tracing, "trace_to_aten", counted)
    return counter
