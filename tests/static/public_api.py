"""The types that a user's checker sees. `make lint` reads this file, and nothing runs it."""

from typing import assert_type

import torch

import tilefuse
from tilefuse import explain


def reports(x: torch.Tensor) -> None:
    report = explain(torch.sin, x, options={"strict": True}, dynamic=True)
    assert_type(report.steps[0].ops, tuple[str, ...])
    assert_type(report, tilefuse.Report)
    assert_type(report.details(), str)
    assert_type(report.profile().steps[0].seconds, float)


def packages(model: torch.nn.Module, x: torch.Tensor) -> None:
    tilefuse.export(model, (x,), "model.tfp")
    tilefuse.load("model.tfp")(x)
    assert_type(tilefuse.cmake_prefix_path, str)
    assert_type(tilefuse.__version__, str)


def rewrites(model: torch.nn.Module, x: torch.Tensor) -> None:
    traced = assert_type(tilefuse.fx.symbolic_trace(model), torch.fx.GraphModule)
    assert_type(tilefuse.fx.replace_pattern(traced, torch.sin, torch.cos).skipped, list[str])
    with tilefuse.cpu(), tilefuse.register_replacement(torch.sin, torch.cos, [x]) as handle:
        handle.remove()


def mistakes() -> None:
    """Each of these must be an error, since an `ignore` that is not needed is one."""
    tilefuse.explian(torch.sin)  # type: ignore[attr-defined]
    tilefuse.load(3)  # type: ignore[arg-type]
    tilefuse.cpu("all")  # type: ignore[call-arg]
    tilefuse.load("model.tfp").weights()  # type: ignore[attr-defined]
