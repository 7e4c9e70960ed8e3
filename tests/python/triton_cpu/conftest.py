import contextlib

import pytest
import torch

import tilefuse


def pytest_configure(config):
    config.addinivalue_line("markers", "no_cpu_switch: runs outside `tilefuse.cpu()`")


@pytest.fixture(autouse=True)
def on_the_cpu(request):
    """These tests also run where there is a GPU. Where there is none, they need no switch."""
    needed = torch.cuda.is_available() and not request.node.get_closest_marker("no_cpu_switch")
    with tilefuse.cpu() if needed else contextlib.nullcontext():
        yield
