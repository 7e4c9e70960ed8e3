"""Builds HTML so that a plain string is always text."""

import html
from collections.abc import Iterable

Content = str | Iterable["Content"]


class Markup(str):
    """HTML that is written as it is."""


def _join(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else html.escape(content, quote=False)
    return "".join(map(_join, content))


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """`class_` stands for `class`, and `data_step` for `data-step`. Empty values are left out."""
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value != ""
    )
    return Markup(f"<{name}{spelled}>{_join(children)}</{name}>")
