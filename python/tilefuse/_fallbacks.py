"""The calls of a graph as PyTorch would run them, for those that the core does not compile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.fx.node import map_aggregate

from tilefuse._torch_compat import trees


@dataclass(frozen=True)
class Operand:
    """Stands for a fallback's operand in its arguments."""

    position: int


@dataclass(frozen=True)
class HostCall:
    target: Callable[..., Any]
    arguments: Any  # The positional and the keyword ones, with an Operand for each value.
    result_count: int
    is_one_value: bool  # Even if it turns out to be a tuple, since nothing was known of it.


class Fallbacks:
    """Runs a call of the source graph through PyTorch."""

    def __init__(self) -> None:
        self.calls: list[HostCall] = []

    def __call__(self, index: int, operands: list[Any]) -> list[Any]:
        call = self.calls[index]
        args, kwargs = map_aggregate(
            call.arguments, lambda a: operands[a.position] if isinstance(a, Operand) else a
        )
        results = call.target(*args, **kwargs)
        if call.is_one_value:
            return [results]
        return trees.leaves(results) if call.result_count else []
