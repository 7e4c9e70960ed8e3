"""What all Python tests share."""

from pathlib import Path

import hypothesis
import pytest
import torch

GPU_TESTS = Path(__file__).parent / "gpu"

# Seeded, and never timed: an example that compiles a kernel is slow only the first time.
hypothesis.settings.register_profile("tilefuse", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("tilefuse")


def pytest_collection_modifyitems(items):
    if torch.cuda.is_available():
        return
    for item in items:
        if item.path.is_relative_to(GPU_TESTS):
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU, and PyTorch finds none"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
