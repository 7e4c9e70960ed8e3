import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))  # For op_check.

from exporting import Tiny


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tfp"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The path of a package of `Tiny`, for this CPU."""
    return Tiny().export(tmp_path_factory.mktemp("tiny") / "tiny.tfp")
