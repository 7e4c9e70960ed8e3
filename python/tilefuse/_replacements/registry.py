"""`tilefuse.register_replacement`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tilefuse._replacements.rewrite import apply_rules
from tilefuse._replacements.rule import Rule
from tilefuse._torch_compat import recording

_rules: list[Rule] = []


class Handle:
    """Undoes a registration: call `remove()`, or use it in a `with` statement."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule

    def remove(self) -> None:
        if self._rule in _rules:
            _rules.remove(self._rule)
            recording.forget_compiled_code()

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def register_replacement(
    pattern: Callable[..., Any], replacement: Callable[..., Any], example_inputs: Sequence[Any]
) -> Handle:
    """Has Tilefuse call `replacement` wherever a graph that it compiles computes `pattern`.

    Only operands like `example_inputs` match. Raises a ValueError if the two differ on those.
    """
    inputs = [example_inputs] if isinstance(example_inputs, torch.Tensor) else example_inputs
    rule = Rule(pattern, replacement, list(inputs))
    _rules.append(rule)
    recording.forget_compiled_code()
    return Handle(rule)


def apply_registered(module: GraphModule) -> None:
    """Where several rules match, the latest wins."""
    if _rules:
        apply_rules(module, _rules[::-1])
