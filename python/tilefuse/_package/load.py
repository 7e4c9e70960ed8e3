"""`tilefuse.load`."""

import json
import os
from pathlib import Path
from typing import Any

import torch

from tilefuse import _core
from tilefuse._package import structure


class Package:
    """A loaded package, with state of its own. It is called as the model was at export."""

    def __init__(self, loaded: _core.LoadedPackage) -> None:
        described = json.loads(loaded.python)
        self._loaded = loaded
        self._parameters: list[str] = described["parameters"]
        self._fixed: dict[str, str] = described["fixed"]
        self._needed = self._fixed.keys() - described.get("optional", ())
        self._leaves: dict[str, list[str]] = described.get("leaves", {})
        self._build = structure.builder(described["outputs"])
        self._names = [name for name, _ in loaded.inputs]
        self._written = [i for i, (_, is_written) in enumerate(loaded.inputs) if is_written]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._bind(args, kwargs)
        outputs = self._loaded(inputs)
        for position in self._written:
            torch.autograd.graph.increment_version(inputs[position])
        return self._build(outputs)

    def __str__(self) -> str:
        return str(self._loaded)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if len(args) > len(self._parameters):
            count = len(self._parameters)
            raise TypeError(f"the package takes {count} positional arguments, but got {len(args)}")
        given: dict[str, Any] = {}
        for parameter, argument in (*zip(self._parameters, args, strict=False), *kwargs.items()):
            leaves = list(structure.leaves(parameter, argument))
            names = [name for name, _ in leaves]
            if (expected := self._leaves.get(parameter, names)) != names:
                raise TypeError(f"the package takes {expected}, in this order, but got {names}")
            for name, leaf in leaves:
                if name in given:
                    raise TypeError(f"the package got two values for {name!r}")
                given[name] = leaf

        inputs = []
        for position, name in enumerate(self._names):
            if name not in given:
                raise TypeError(f"the package needs {name!r}. {self._usage()}")
            value = given.pop(name)
            if isinstance(value, torch.Tensor) and value.is_neg():
                if position in self._written:
                    raise ValueError(f"the input {name!r} is changed in place, but is negated")
                value = value.resolve_neg()
            inputs.append(value)
        if omitted := sorted(self._needed - given.keys()):
            raise TypeError(
                f"the package needs {omitted[0]}={self._fixed[omitted[0]]}, as at export"
            )
        for name, value in given.items():
            if name not in self._fixed:
                raise TypeError(f"the package was exported without {name!r}. {self._usage()}")
            if structure.spelled(value) != self._fixed[name]:
                raise ValueError(
                    f"{name!r} is {value!r}, but the package was exported for {self._fixed[name]}"
                )
        return inputs

    def _usage(self) -> str:
        return f"Its inputs are: {', '.join(self._names) or 'none'}"


def load(path: str | os.PathLike[str]) -> Package:
    """Opens a package that `tilefuse.export` wrote. Nothing is traced or compiled.

    A package holds machine code, so load only those that you trust. One for a GPU is loaded onto
    the current CUDA device.
    """
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return Package(_core.LoadedPackage(Path(path), gpu))
