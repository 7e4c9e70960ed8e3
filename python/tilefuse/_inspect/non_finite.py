"""Narrows a NaN down from a fused step to one op, by running the ops that lead to it eagerly."""

import linecache
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from tilefuse._errors import NonFiniteError
from tilefuse._inspect.rerun import unseen_rerun
from tilefuse._torch_compat import origins, tracing
from tilefuse._torch_compat.nodes import acts_outside, name_of

_FINITE, _INFINITE, _NAN = range(3)
# Up to this, the inputs that a graph writes are copied before each call, so that it can be rerun.
_MOST_COPIED_BYTES = 64 << 20


def narrowing(
    run: tracing.Compiled, module: GraphModule, call_names: Mapping[int, str], written: list[int]
) -> tracing.Compiled:
    """Adds to the NonFiniteErrors of `run`.

    `call_names` has the node of each source call, and `written` the inputs that the graph writes.
    """

    def checked(arguments: list[Any]) -> Sequence[Any]:
        inputs = arguments.copy()
        can_copy = sum(inputs[i].nbytes for i in written) <= _MOST_COPIED_BYTES
        for position in written:
            inputs[position] = inputs[position].detach().clone() if can_copy else None
        try:
            return run(arguments)
        except NonFiniteError as error:
            calls, call, has_nan = vars(error).pop("_found", ((), -1, False))
            lines = [("in the backward pass, " if origins.is_backward(module) else "") + str(error)]
            if calls:
                nodes = {node.name: node for node in module.graph.nodes}
                step = [nodes[call_names[each]] for each in calls if each in call_names]
                rerun = _Rerun(module, inputs, lost=[] if can_copy else written)
                last = nodes[call_names[call]]
                lines += rerun.explain(last, step, _NAN if has_nan else _INFINITE)
            error.args = ("\n  ".join(lines),)
            raise

    return checked


def _level(value: Any) -> int:
    if not isinstance(value, torch.Tensor):
        return max(map(_level, value), default=_FINITE) if isinstance(value, list | tuple) else 0
    if not value.is_floating_point() or value.element_size() == 1 or value.layout != torch.strided:
        return _FINITE
    return _FINITE if value.isfinite().all() else _NAN if value.isnan().any() else _INFINITE


def _ancestors(nodes: Iterable[Node], parents: Callable[[Node], list[Node]]) -> set[Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += parents(node)
    return found


def _describe(node: Node) -> str:
    file, line, module = origins.origin_of(node)
    is_launch = str(node.target).startswith("tilefuse.launch")
    text = "the kernel that is launched" if is_launch else name_of(node)
    if not file:
        return text + (f" in the module {module}" if module else "")
    if origins.is_of_backward(node):
        text += ", in the gradient of the code"
    text += f" at {file}:{line}" + (f", in {module}" if module else "")
    code = linecache.getline(file, line).strip()
    return f"{text}:\n    {code}" if code else text


class _Rerun(Interpreter):
    def __init__(self, module: GraphModule, inputs: list[Any], lost: list[int]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._inputs = inputs
        placeholders = module.graph.find_nodes(op="placeholder")
        self._names = dict(zip(placeholders, origins.input_names(module), strict=True))
        self._lost = {placeholders[position] for position in lost}
        self._needed: set[Node] = set()
        self._levels: dict[Node, int] = {}

    def explain(self, last: Node, step: list[Node], level: int) -> list[str]:
        """Says which op made what `last`, or else another op of its step, was found to hold."""
        self._needed = _ancestors([last, *step], lambda node: node.all_input_nodes)
        if obstacle := self._obstacle():
            return [f"the ops cannot be rerun one by one, because {obstacle}"]
        try:
            with unseen_rerun(self._inputs):
                self.run(*self._inputs, enable_io_processing=False)
        except Exception as error:  # What the check found matters more than why this failed.
            return [f"rerunning the ops one by one failed: {type(error).__name__}: {error}"]
        found = [node for node in (last, *reversed(step)) if self._levels[node] >= level]
        if not found:
            return ["rerunning the ops one by one in PyTorch did not make it again"]
        return self._trace(found[0], level)

    def run_node(self, n: Node) -> Any:
        if n not in self._needed and n.op != "placeholder":
            return None
        value = super().run_node(n)
        if n in self._needed:
            if str(n.target).startswith(("aten.empty", "aten.new_empty")):
                value.fill_(1)  # As it is in the checked program.
            # What a forward pass saves has padding that nothing wrote.
            self._levels[n] = _FINITE if self._names.get(n) == "" else _level(value)
        return value

    def _obstacle(self) -> str:
        if self._lost & self._needed:
            return "the call has overwritten large inputs"
        for node in self._needed:
            if node.op == "call_function" and acts_outside(node.target):
                return f"{name_of(node)} has effects"
        return ""

    def _trace(self, start: Node, level: int) -> list[str]:
        def sources(node: Node) -> list[Node]:
            return [used for used in node.all_input_nodes if self._levels[used] >= level]

        tainted = _ancestors([start], sources)
        in_order = [node for node in self.graph.nodes if node in tainted]
        # An input may only be passing on what nothing has written, so an op is blamed first.
        node = min((n for n in in_order if not sources(n)), key=lambda n: n.op != "call_function")
        what = "NaN" if level == _NAN else "infinity"
        if node.op != "call_function":
            reader = next(each for each in in_order if each in node.users)
            name = self._names.get(node, "a constant")
            return [f"the {what} comes from {name}, by way of {_describe(reader)}"]
        lines = [f"the {what} is made by {_describe(node)}"]
        infinite = [used for used in node.all_input_nodes if self._levels[used] == _INFINITE]
        if infinite and infinite[0].op == "call_function":
            lines += ["that op was given an infinity", *self._trace(infinite[0], _INFINITE)]
        elif infinite:
            lines.append(
                f"that op was given an infinity from {self._names.get(infinite[0], 'a constant')}"
            )
        return lines
