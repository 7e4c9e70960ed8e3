"""What a package takes and gives, in the fields of the core's Manifest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilefuse._core import DType
from tilefuse._errors import UnsupportedError
from tilefuse._torch_compat.export_sizes import Size, linear_form


@dataclass(frozen=True)
class Axis:
    size: int | None = None
    scale: int = 1
    offset: int = 0
    formula: str = ""


@dataclass(frozen=True)
class Port:
    name: str
    dtype: DType
    on_gpu: bool = False
    axes: Sequence[Axis] = ()
    order: Sequence[int] = ()
    is_written: bool = False
    number: Axis | None = None


@dataclass(frozen=True)
class Interface:
    made_by: str
    sizes: Sequence[Size]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    state: Sequence[str]
    python: str


def check_tensor(name: str, tensor: torch.Tensor) -> DType:
    """Refuses a tensor whose elements are not simply the bytes at its strides."""
    dtype = DType.__members__.get(str(tensor.dtype).removeprefix("torch."))
    if dtype is None:
        raise UnsupportedError(f"a package cannot hold {name!r}, whose dtype is {tensor.dtype}")
    if tensor.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"a package cannot hold {name!r}, which is on {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError(f"a package cannot hold {name!r}, which is sparse or nested")
    return dtype


def _axis(length: Any, sizes: Sequence[Size]) -> Axis:
    form = linear_form(length, sizes)
    return Axis(formula=form) if isinstance(form, str) else Axis(*form)


def port_of(
    name: str, example: Any, sizes: Sequence[Size], order: Sequence[int] = (), written: bool = False
) -> Port:
    if isinstance(example, torch.Tensor):
        axes = [_axis(length, sizes) for length in example.shape]
        return Port(name, check_tensor(name, example), example.is_cuda, axes, order, written)
    if isinstance(example, torch.SymBool | bool):
        return Port(name, DType.bool, number=Axis(formula="?"))
    if isinstance(example, torch.SymFloat | float):
        return Port(name, DType.float64, number=Axis(formula="?"))
    return Port(name, DType.int64, number=_axis(example, sizes))
