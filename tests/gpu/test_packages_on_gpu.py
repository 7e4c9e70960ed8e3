"""What only a GPU can show of packages. tests/python/packages has more, under `-k cuda`."""

import pytest
import torch
from torch.testing import assert_close

import tilefuse


def test_devices(tmp_path):
    def function(x, y):
        return (x.T.cuda() + y).cpu(), y.sum()

    x, y = torch.randn(3, 5), torch.randn(5, 3, device="cuda")
    tilefuse.export(function, (x, y), tmp_path / "model.tfp")
    package = tilefuse.load(tmp_path / "model.tfp")
    assert_close(package(x, y), function(x, y))
    with pytest.raises(ValueError, match="'y' is on cpu, but must be on cuda:0"):
        package(x, y.cpu())


def test_another_architecture(tmp_path):
    other = "sm_90" if torch.cuda.get_device_capability()[0] == 8 else "sm_80"
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)).cuda().eval()
    images = torch.ones(1, 3, 8, 8, device="cuda")
    tilefuse.export(model, (images,), tmp_path / "model.tfp", options={"gpu": other})
    with pytest.raises(tilefuse.UnsupportedError, match=f"needs a GPU that runs {other}"):
        tilefuse.load(tmp_path / "model.tfp")
