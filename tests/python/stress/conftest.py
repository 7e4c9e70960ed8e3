import multiprocessing
import multiprocessing.forkserver
import os

import pytest
import torch
from workloads import run_with_cache


def pytest_addoption(parser):
    parser.addoption("--full-counts", action="store_true", help="as `make stress` runs them")


@pytest.fixture
def count(request):
    """Picks how often a test repeats."""
    return lambda quick, full: full if request.config.getoption("full_counts") else quick


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Starts with an empty cache, and nothing compiled."""
    monkeypatch.setenv("TILEFUSE_CACHE_DIR", str(tmp_path / "cache"))
    torch._dynamo.reset()
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Makes processes that start quickly, have one thread, and see no GPU."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "warm_up"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("TILEFUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", os.path.dirname(__file__), prepend=os.pathsep)
        multiprocessing.forkserver.ensure_running()
    return context


@pytest.fixture
def start(server, folder):
    """Runs a function in a new process, which shares the test's cache."""
    started = []

    def start(function, *args):
        started.append(server.Process(target=run_with_cache, args=(folder, function, *args)))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()
