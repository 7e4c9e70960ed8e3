"""Finds why a call through PyTorch's C shim failed, which before 2.13 is only printed."""

from collections.abc import Sequence

import torch


def error_of(name: str, overload: str, values: Sequence[object]) -> str:
    """Calls an op such as "aten::sort" again. Gives its error, or nothing if it now works."""
    op = getattr(getattr(torch.ops.aten, name.removeprefix("aten::")), overload or "default")
    given = list(zip(op._schema.arguments, values, strict=True))
    positional = [value for argument, value in given if not argument.kwarg_only]
    named = {argument.name: value for argument, value in given if argument.kwarg_only}
    try:
        op(*positional, **named)
    except Exception as error:
        return str(error)
    return ""
