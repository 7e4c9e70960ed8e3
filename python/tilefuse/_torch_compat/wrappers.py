"""What AOTAutograd puts around its compiled graphs, as data that can be put around others.

It has a cache that does the same. But that one is filled only by a backward pass, prints every
graph that it stores, and has a key that misses the code of users' ops.
"""

import contextlib
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch._functorch import aot_autograd
from torch._functorch._aot_autograd import aot_autograd_result, graph_compile
from torch.fx import GraphModule

from tilefuse._torch_compat.trace_inputs import UncacheableError, tensors_of
from tilefuse._torch_compat.tracing import Compiled

# The fields of an AOTConfig that only tracing reads.
_FOR_TRACING = (
    *("fw_compiler", "bw_compiler", "inference_compiler", "partition_fn", "decompositions"),
    "aot_autograd_arg_pos_to_source",
)


@dataclasses.dataclass
class Wrappers:
    config: Any
    metadata: Any
    saved_outputs: int | None
    saved_sizes: int | None
    detached_inputs: list[int]

    def around(
        self,
        module: GraphModule,
        forward: Compiled,
        backward: Compiled | None = None,
        backward_module: Callable[[], GraphModule] | None = None,
    ) -> Callable[..., Any]:
        """What AOTAutograd would have returned for `module`.

        Only compiled autograd calls `backward_module`.
        """
        if shortcut := self.shortcut(forward):
            return shortcut
        kind: Any = aot_autograd_result.GenericAOTAutogradResult
        fields = dict.fromkeys(field.name for field in dataclasses.fields(kind))
        fields.update(
            compiled_fw=self._loadable(forward),
            compiled_bw=backward and self._loadable(torch._dynamo.disable(backward)),
            serialized_bw_module=types.SimpleNamespace(deserialize=backward_module),
            runtime_metadata=self.metadata,
            dispatch_wrappers=[],
            num_fw_outs_saved_for_bw=self.saved_outputs,
            indices_of_inps_to_detach=self.detached_inputs,
        )
        config = dataclasses.replace(self.config, aot_id=next(aot_autograd.AOT_COUNTER))
        boxed = kind(**fields).wrap_post_compile([], config, {})
        held = list(tensors_of(module).values())
        function: Callable[..., Any] = torch._dynamo.disable(lambda *rest: boxed([*held, *rest]))
        return function

    def shortcut(self, forward: Compiled) -> Callable[..., Any] | None:
        """The same without the wrappers, if they have next to nothing to do.

        They take longer than a small graph does. An executable turns autograd and autocast off
        by itself.
        """
        facts = self.metadata
        if (
            self.saved_outputs is not None
            or self.config.num_params_buffers
            or facts.num_mutated_inp_runtime_indices
            or facts.num_outputs_aliased
            or facts.num_intermediate_bases
            or facts.dynamic_outputs
            or facts.grad_enabled_mutation is not None
            or facts.is_rng_op_functionalized
            or getattr(facts, "act_input_paths", None)
        ):
            return None
        written = list(facts.mutated_graph_handled_indices_seen_by_autograd)

        def call(*inputs: Any) -> Any:
            if written:
                torch.autograd.graph.increment_version([inputs[i] for i in written])
            return forward([*inputs])

        return call

    def _loadable(self, compiled: Compiled) -> Any:
        compiled._boxed_call = True  # type: ignore[attr-defined]
        return types.SimpleNamespace(
            load=lambda _: compiled,
            post_compile=lambda loaded, _: loaded,
            num_symints_saved_for_bw_=self.saved_sizes,
            backward_state_indices=[],
        )


class Seen:
    """The arguments with which AOTAutograd would have filled its own cache."""

    def __init__(self) -> None:
        self.calls: list[dict[str, Any]] = []

    def shorten(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
        """What AOTAutograd returned for these inputs, or a faster way to do the same."""
        # Compiled autograd passes lists, which another wrapper flattens.
        if any(isinstance(each, list | tuple | dict) for each in inputs):
            return function
        try:
            recipe, _ = self.wrappers()
        except UncacheableError:
            return function
        forward = self.calls[0].get("compiled_fw")
        return (forward and recipe.shortcut(forward)) or function

    def wrappers(self) -> tuple[Wrappers, GraphModule | None]:
        """Gives the backward graph too, if there is one."""
        if len(self.calls) != 1:
            raise UncacheableError(f"AOTAutograd ran {len(self.calls)} times for it")
        (call,) = self.calls
        config, metadata = call["aot_config"], call["fw_metadata"]
        if call["maybe_subclass_meta"] is not None or metadata.tokens:
            raise UncacheableError("it has tensor subclasses, or ops with effects")
        if any(wrapper.needs_post_compile for wrapper in call["wrappers"]):
            raise UncacheableError("it writes to an input that overlaps another")
        if any(each.mutates_metadata for each in metadata.input_info):
            raise UncacheableError("it changes the sizes or strides of an input")
        unused = dict.fromkeys(name for name in _FOR_TRACING if hasattr(config, name))
        recipe = Wrappers(
            dataclasses.replace(config, **unused),
            metadata,
            call.get("num_fw_outs_saved_for_bw"),
            call.get("num_symints_saved_for_bw"),
            call.get("_indices_of_inps_to_detach", []),
        )
        return recipe, call.get("bw_module")


_seen: ContextVar[Seen | None] = ContextVar("tilefuse_wrappers", default=None)


@contextlib.contextmanager
def watch() -> Iterator[Seen]:
    """Put this around a call of AOTAutograd."""
    _install()
    seen = Seen()
    token = _seen.set(seen)
    try:
        yield seen
    finally:
        _seen.reset(token)


@functools.cache
def _install() -> None:
    def watched(stock: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if (seen := _seen.get()) is not None:
                seen.calls.append(inspect.signature(stock).bind(*args, **kwargs).arguments)
            return stock(*args, **kwargs)

        return call

    for name in ("_cache_inference_info", "_cache_autograd_info"):
        if hasattr(graph_compile, name):
            setattr(graph_compile, name, watched(getattr(graph_compile, name)))
