"""The core's source graph, in a form that can be pickled."""

import copy
from collections.abc import Callable
from typing import Any

from tilefuse import _core


def _noted(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def call(graph: "SourceGraph", /, *args: Any, **kwargs: Any) -> Any:
        result = method(graph, *args, **kwargs)
        graph.history.append((name, args, kwargs))
        return result

    return call


def _replay(history: list[tuple[str, Any, Any]]) -> "SourceGraph":
    graph = SourceGraph()
    for name, args, kwargs in history:
        getattr(graph, name)(*args, **kwargs)
    return graph


class SourceGraph(_core.SourceGraph):
    """Pickles as the calls that built it, so whatever the core's graph gains is kept too."""

    history: list[tuple[str, Any, Any]]
    attach_launch = _noted("attach_launch", _core.attach_launch)

    def __init__(self) -> None:
        super().__init__()
        vars(self)["history"] = []

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self.history.append(("__setattr__", (name, copy.copy(value)), {}))

    def __reduce__(self) -> tuple[Any, ...]:
        return _replay, (self.history,)


for _name, _member in vars(_core.SourceGraph).items():
    if callable(_member) and not _name.startswith("_"):
        setattr(SourceGraph, _name, _noted(_name, _member))
