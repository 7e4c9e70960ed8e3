"""How Python nests a package's inputs and outputs, and what each of them is called."""

import collections
import functools
import json
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilefuse._errors import UnsupportedError
from tilefuse._torch_compat import trees


@dataclass(frozen=True)
class Slot:
    """Stands for one of the Program's outputs."""

    position: int


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What is inside `value`, with names such as `batch.ids` and `states.0`."""
    children = trees.children(value)
    if children is None:
        yield name, value
        return
    for key, child in children:
        yield from leaves(f"{name}.{key}" if name else str(key), child)


def output_names(outputs: Any, inputs: Sequence[str]) -> list[str]:
    """Those of the slots. Fields keep their names, unless an input or another output has it."""
    is_record = isinstance(outputs, Mapping) or not isinstance(outputs, Slot | tuple | list)
    is_record |= hasattr(outputs, "_fields")
    taken = set(inputs)
    names = {}
    for name, leaf in leaves("" if is_record else "output", outputs):
        if isinstance(leaf, Slot):
            while name in taken or name in ("", "__metadata__"):
                name = f"output.{name}"
            names[leaf.position] = name
            taken.add(name)
    return [names[position] for position in range(len(names))]


def spelled(value: Any) -> str:
    """An argument that is compiled in, as text that tells it from any other."""
    return repr(value)


def _outline(value: Any) -> Any:
    children = trees.children(value)
    if isinstance(value, Slot):
        return {"slot": value.position}
    if children is None:
        if not isinstance(value, bool | int | float | str | None):
            raise UnsupportedError(f"a package cannot return a {type(value).__name__}")
        return {"constant": value}
    keys = [key for key, _ in children]
    if not all(isinstance(key, int | str) for key in keys):
        raise UnsupportedError(f"the keys of a package's outputs must be int or str, not {keys}")
    kind = type(value)
    return {
        "type": [kind.__module__, kind.__qualname__],
        "is_sequence": isinstance(value, Sequence),
        "keys": keys,
        "items": [_outline(child) for _, child in children],
    }


def dumps(
    parameters: Sequence[str],
    arguments: Mapping[str, Any],
    defaults: Mapping[str, Any],
    fixed: Mapping[str, Any],
    outputs: Any,
) -> str:
    fixed = {name: value for name, value in defaults.items() if name not in arguments} | dict(fixed)
    return json.dumps(
        {
            "parameters": list(parameters),
            "fixed": {name: spelled(value) for name, value in fixed.items()},
            "optional": [
                name
                for name in fixed
                if name in defaults and spelled(defaults[name]) == spelled(fixed[name])
            ],
            "leaves": {
                key: [name for name, _ in leaves(key, value)] for key, value in arguments.items()
            },
            "outputs": _outline(outputs),
        }
    )


class Fields(dict[Any, Any]):
    """Stands for an output of a class that has not been imported."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, position: Any) -> Any:
        if not isinstance(position, int):
            raise KeyError(position)
        return list(self.values())[position]


# The fields are known only when a package is loaded.
_named_tuple: Any = collections.namedtuple


def _constructor(outline: Mapping[str, Any]) -> Callable[[list[Any]], Any]:
    (module, name), keys = outline["type"], outline["keys"]
    # Loading imports nothing.
    kind: Any = sys.modules.get(module)
    for part in name.split("."):
        kind = getattr(kind, "__dict__", {}).get(part)
    if not outline["is_sequence"]:
        if kind in (dict, collections.OrderedDict):
            return lambda items: kind(zip(keys, items, strict=True))
        kind = kind if trees.is_record_class(kind) else Fields
        return lambda items: kind(**dict(zip(map(str, keys), items, strict=True)))
    if not keys or not isinstance(keys[0], str):
        return list if kind is list else tuple
    if list(getattr(kind, "_fields", ())) != keys:
        kind = _named_tuple(name.rpartition(".")[2], keys, rename=True)
    return functools.partial(tuple.__new__, kind)


def builder(outline: Mapping[str, Any]) -> Callable[[list[Any]], Any]:
    """A function from the Program's outputs to what the model returned."""
    if "slot" in outline:
        return operator.itemgetter(outline["slot"])
    if "constant" in outline:
        return lambda _: outline["constant"]
    construct, parts = _constructor(outline), [builder(item) for item in outline["items"]]
    return lambda outputs: construct([part(outputs) for part in parts])
