"""Leaves a script that meets the same bug in Tilefuse, with no need of the user's program."""

import base64
import importlib.metadata
import os
import tempfile
import textwrap
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tilefuse import _core
from tilefuse._errors import InternalError
from tilefuse._graph_cache import pickling
from tilefuse._inspect.text import literal
from tilefuse._source_graph import SourceGraph

_SCRIPT = '''\
"""Reproduces a bug in Tilefuse. Please attach it to your report.

It holds one graph's ops, shapes and source lines, and the IR of its Triton kernels. It holds no
tensor's contents.
"""

from tilefuse._inspect.reproducer import compile_again

VERSIONS = {versions!r}

ERROR = {error}

GRAPH = {graph}

if __name__ == "__main__":
    compile_again(GRAPH, {settings!r})
'''


class _SiteStandIn:
    """Answers as a user's kernel did, in a process that cannot import it."""

    def __init__(self, site: Any) -> None:
        self._site = site
        self._texts: dict[tuple[int, ...], Any] = {}
        for name in ("name", "identity", "is_barrier", "has_effect", "device", "operands"):
            setattr(self, name, getattr(site, name))
        self.configs = [SimpleNamespace(label=config.label) for config in site.configs]

    def text(self, config: int, key: Sequence[int]) -> Any:
        if (config, *key) not in self._texts:
            text = self._site.text(config, key)
            fields = {k: v for k, v in vars(text.variant).items() if isinstance(v, str | int)}
            self._texts[config, *key] = SimpleNamespace(
                variant=SimpleNamespace(**fields), params=text.params
            )
        return self._texts[config, *key]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_site": None}


def _compile(graph: SourceGraph, settings: Mapping[str, Any]) -> None:
    # It is never run, so anything will do for its constants and fallbacks.
    _core.compile(graph, [None] * len(graph.constants), object(), observe=None, **settings)


def compile_again(packed: str, settings: Mapping[str, Any]) -> None:
    _compile(pickling.loads(zlib.decompress(base64.b64decode(packed))), settings)


def _pack(source: SourceGraph, settings: Mapping[str, Any]) -> str:
    graph = SourceGraph()
    for name, args, kwargs in source.history:
        if name == "attach_launch":
            args = (args[0], _SiteStandIn(args[1]), *args[2:])
        getattr(graph, name)(*args, **kwargs)
    # Compiling again also has the stand-ins learn each text that the script will ask for.
    try:
        _compile(graph, settings)
    except InternalError:
        return base64.b64encode(zlib.compress(pickling.dumps(graph))).decode()
    raise RuntimeError("it did not happen a second time")


def add_reproducer(
    error: InternalError, source: SourceGraph, settings: Mapping[str, Any], folder: Path | None
) -> None:
    """Writes the script into `folder` or the temporary one, and names it in the error."""
    try:
        script = _SCRIPT.format(
            versions={name: _version(name) for name in ("tilefuse", "torch", "triton")},
            error=literal(str(error)),
            graph=literal("\n".join(textwrap.wrap(_pack(source, settings), 96))),
            settings=dict(settings),
        )
        descriptor, path = tempfile.mkstemp(".py", "tilefuse_bug_", folder)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(script)
        outcome = f"This script reproduces it: {path}"
    except Exception as failure:  # The bug itself must still reach the user.
        outcome = f"No script could be written to reproduce it: {failure}"
    error.args = (f"{error}\n{outcome}",)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
