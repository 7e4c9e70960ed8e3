"""A pattern and its replacement, checked against each other on an example."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilefuse._replacements import terms
from tilefuse._torch_compat import recording, storages, symbols
from tilefuse._triton_compat import backends
from tilefuse._triton_cpu.driver import cpu

# How far the two may differ, as a share of a result's largest element.
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_TF32_TOLERANCE = 2e-3  # On a GPU, `tl.dot` rounds float32 operands unless it is told not to.


@dataclasses.dataclass(frozen=True)
class _Example:
    """What is kept of an example tensor."""

    dtype: torch.dtype
    device: torch.device
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    def has_layout_of(self, tensor: torch.Tensor) -> bool:
        if (tensor.dtype, tensor.device, tensor.dim()) != (
            self.dtype,
            self.device,
            len(self.sizes),
        ):
            return False
        order = sorted(range(len(self.sizes)), key=lambda axis: (self.strides[axis], -axis))
        if _is_packed(self.sizes, self.strides, order):
            return _is_packed(tensor.shape, tensor.stride(), order)
        # Gaps and overlaps follow no rule that one example could show.
        ours, theirs = (*self.sizes, *self.strides), (*tensor.shape, *tensor.stride())
        return all(map(symbols.equal_under_guard, ours, theirs))


def _is_packed(sizes: Sequence[Any], strides: Sequence[Any], order: Sequence[int]) -> bool:
    """Whether the elements leave no gaps, with the axes nested in `order`, innermost first."""
    expected = 1
    for axis in order:
        if not symbols.known_equal([sizes[axis]], [1]):
            if not symbols.equal_under_guard(strides[axis], expected):
                return False
            expected = expected * sizes[axis]
    return True


class Rule:
    def __init__(
        self, pattern: Callable[..., Any], replacement: Callable[..., Any], inputs: Sequence[Any]
    ) -> None:
        self.pattern = pattern
        self.replacement = replacement
        self.name = getattr(replacement, "__name__", type(replacement).__name__)
        tensors = [value.detach() for value in inputs if isinstance(value, torch.Tensor)]
        if not tensors:
            raise ValueError("example_inputs must hold at least one tensor")
        self._inputs = [_Example if isinstance(value, torch.Tensor) else value for value in inputs]
        self._examples = [_Example(t.dtype, t.device, tuple(t.shape), t.stride()) for t in tensors]

        on_cpu = all(tensor.is_cpu for tensor in tensors) and not backends.obstacle()
        with cpu() if on_cpu else contextlib.nullcontext(), torch.inference_mode(False):
            self.operands, traced = self.trace([_copy(tensor) for tensor in tensors])
            self.results = traced.results
            self.anchor = _anchor_of(self.operands, traced)
            self._check_values(tensors)
            self.has_gradient = self._check_gradients(tensors)

    def arguments(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """The example's arguments, with these in place of its tensors."""
        rest = iter(tensors)
        return [next(rest) if value is _Example else value for value in self._inputs]

    def trace(self, tensors: Sequence[torch.Tensor]) -> tuple[list[terms.Term], terms.Trace]:
        """The terms of the pattern's operands, and what it makes of them."""
        known = [(tensor.detach(), terms.Term()) for tensor in tensors]
        arguments = self.arguments([tensor for tensor, _ in known])
        traced = terms.trace(lambda: self.pattern(*arguments), known, None)
        return [term for _, term in known], traced

    def admits(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether they are like the example's, with sizes equal and 1 wherever those are."""
        pairs = list(zip(self._examples, tensors, strict=True))
        if not all(example.has_layout_of(tensor) for example, tensor in pairs):
            return False
        standing_for: dict[int, Any] = {1: 1}
        sizes = (zip(example.sizes, tensor.shape, strict=True) for example, tensor in pairs)
        return all(
            symbols.equal_under_guard(standing_for.setdefault(example, size), size)
            for example, size in itertools.chain(*sizes)
        )

    def _run(self, function: Any, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return recording.tensors_in(function(*self.arguments(tensors)))

    @torch.no_grad()
    def _check_values(self, tensors: Sequence[torch.Tensor]) -> None:
        found = []
        for role, function in (("pattern", self.pattern), ("replacement", self.replacement)):
            copies = [_copy(tensor) for tensor in tensors]
            found.append(self._run(function, copies))
            if any(_difference(a, b, exactly=True) for a, b in zip(copies, tensors, strict=True)):
                raise ValueError(f"the {role} changes one of its inputs")
            if any(storages.are_shared(a, b) for a in found[-1] for b in copies):
                raise ValueError(f"the {role} returns one of its inputs, or a view of one")
        expected, actual = found
        if len(expected) != len(actual):
            raise ValueError(
                f"the pattern gives {len(expected)} tensors, but {self.name} gives {len(actual)}"
            )
        for difference in filter(None, map(_difference, actual, expected)):
            raise ValueError(f"{self.name} differs from the pattern on the example: {difference}")

    @torch.enable_grad()
    def _check_gradients(self, tensors: Sequence[torch.Tensor]) -> bool:
        expected = self._gradients(self.pattern, tensors)
        if expected is None:
            return False
        try:
            actual = self._gradients(self.replacement, tensors)
        except RuntimeError:  # Such as from `out=`, or from an op with no derivative.
            return False
        if actual is None:
            return False
        for difference in filter(None, map(_difference, actual, expected)):
            warnings.warn(
                f"The gradient of {self.name} differs from the pattern's on the example"
                f" ({difference}), so compiled graphs will use the pattern's.",
                stacklevel=5,
            )
            return False
        return True

    def _gradients(self, function: Any, tensors: Sequence[torch.Tensor]) -> Sequence[Any] | None:
        """None if autograd sees no way from the inputs to the results."""
        leaves = [_copy(t).requires_grad_(t.is_floating_point()) for t in tensors]
        results = self._run(function, leaves)
        numbers = torch.Generator().manual_seed(0)
        weights = [torch.randn(result.shape, generator=numbers).to(result) for result in results]
        pairs = [pair for pair in zip(results, weights, strict=True) if pair[0].requires_grad]
        if not pairs:
            return None
        outputs, seeds = zip(*pairs, strict=True)
        inputs = [leaf for leaf in leaves if leaf.requires_grad]
        return torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)


def _anchor_of(operands: Sequence[terms.Term], traced: terms.Trace) -> terms.Term:
    """The result that all of the pattern leads to."""
    if traced.has_effect:
        raise ValueError("the pattern must not work in place or draw random numbers")
    for result in traced.results:
        reached: dict[terms.Term, terms.Term] = {}
        terms.unify(result, result, reached, exactly=False)
        if all(term in reached for term in (*operands, *traced.results)):
            if any(term.op is None and term not in operands for term in reached):
                raise ValueError("the pattern uses a tensor that is not one of its arguments")
            return result
    raise ValueError("the pattern must return a tensor that all its inputs and results lead to")


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides, whatever they are."""
    storage = tensor.untyped_storage().clone()
    empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _difference(actual: torch.Tensor, expected: torch.Tensor, exactly: bool = False) -> str:
    """Empty if they agree."""
    tolerance = scale = 0.0
    if not exactly and expected.dtype in _TOLERANCES and expected.numel():
        is_tf32 = expected.is_cuda and expected.dtype == torch.float32
        tolerance = _TF32_TOLERANCE if is_tf32 else _TOLERANCES[expected.dtype]
        scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    try:
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    return ""
