"""The options of `torch.compile(..., backend="tilefuse", options=...)`."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

# Inductor's modes. Tilefuse has one way to compile, and takes them so that call sites need no edit.
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")


@dataclass(frozen=True)
class Options:
    strict: bool = False
    kernel_fusion: bool = True
    dump: Path | None = None
    cuda_graphs: bool = True
    benchmark_fusion: bool = False
    freeze: bool = False
    nan_check: bool | Literal["nan"] = False

    @property
    def inspects(self) -> bool:
        """Whether compiling needs the graph of ATen ops itself, which the disk cache lacks."""
        return bool(self.dump or self.nan_check)


def _flag(value: object, origin: str, others: tuple[str, ...] = ()) -> bool | str:
    word, words = str(value).strip().lower(), _TRUE + _FALSE + others
    if word not in words:
        raise ValueError(f"{origin} must be one of {', '.join(words)}, not {value!r}")
    return word if word in others else word in _TRUE


def _folder(value: object, origin: str) -> Path | None:
    if value is not None and not isinstance(value, str | os.PathLike):
        raise ValueError(f"{origin} must be the path of a folder, not {value!r}")
    return Path(value) if value else None


_PARSERS: dict[str, Callable[[object, str], object]] = {
    "dump": _folder,
    "nan_check": functools.partial(_flag, others=("nan",)),
}


def resolve(given: Mapping[str, Any] | None, mode: str | None = None) -> Options:
    """Each option as it was given, else as the environment has it, else at its default."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}; the modes are {', '.join(_MODES)}")
    given = given or {}
    known = [field.name for field in fields(Options)]
    for name in given:
        if name not in known:
            raise ValueError(
                f"unknown Tilefuse option {name!r}; the options are {', '.join(known)}"
            )

    values: dict[str, Any] = {}
    for field in fields(Options):
        parse = _PARSERS.get(field.name, _flag)
        variable = f"TILEFUSE_{field.name.upper()}"
        if field.name in given:
            values[field.name] = parse(given[field.name], f"the option {field.name!r}")
        elif os.environ.get(variable):
            values[field.name] = parse(os.environ[variable], variable)
    return Options(**values)
