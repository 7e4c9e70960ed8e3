"""Has Dynamo record a launch as `tilefuse.launch_`, when it is tracing for Tilefuse.

Its own record loses the autotuner's key, and it refuses hooks, tuples of tensors or sizes, and
heuristics that depend on sizes. For every other back end it works as before.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any

import triton.language as tl
from torch._dynamo import symbolic_convert, variables
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.variables import functions
from torch._dynamo.variables.base import VariableTracker
from torch._dynamo.variables.tensor import SymNodeVariable
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

from tilefuse._errors import UnsupportedError
from tilefuse._kernels import ops
from tilefuse._kernels.launch import describe
from tilefuse._torch_compat import storages, symbols
from tilefuse._triton_compat.kernels import TensorDescriptor, make_descriptor

# The attributes in which PyTorch's wrappers, and functools.partial, keep the back end.
_WRAPPED = ("_torchdynamo_orig_backend", "compiler_fn", "func", "backend_compile_fn", "__self__")
_MOST_WRAPPERS = 8  # Someone else's back end may refer to itself.


def is_tracing_for_us() -> bool:
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    backend = translator and translator.output.compiler_fn
    for _ in range(_MOST_WRAPPERS):
        if (getattr(backend, "__module__", None) or "").startswith("tilefuse."):
            return True
        inner = (getattr(backend, name, None) for name in _WRAPPED)
        backend = next((value for value in inner if value is not None), None)
    return False


class _Function:
    """Stands for a function that only Dynamo can call, such as a closure of the traced code."""

    def __call__(self) -> None:
        raise UnsupportedError("a function that is passed to a kernel must be a @triton.jit one")


def _descriptor(
    base: Any,
    shape: Any,
    strides: Any,
    block_shape: Any,
    padding: str = "zero",
    round_f32_to_tf32: bool = False,
) -> Any:
    """Dynamo traces this in place of TensorDescriptor's constructor, which looks at addresses."""
    descriptor: Any = object.__new__(TensorDescriptor)
    descriptor.base, descriptor.shape, descriptor.strides = base, shape, strides
    descriptor.block_shape, descriptor.padding = block_shape, padding
    descriptor.round_f32_to_tf32 = round_f32_to_tf32
    return descriptor


def _descriptor_of(tensor: Any, block_shape: Any, *rest: Any, **options: Any) -> Any:
    return _descriptor(tensor, tensor.shape, tensor.stride(), block_shape, *rest, **options)


class _Translator:
    """Converts between Dynamo's variables and the example values that they stand for."""

    def __init__(self, tx: Any) -> None:
        self._tx = tx
        self._variables: dict[int, tuple[Any, Any]] = {}  # By a value's id, which the pair pins.

    def call(self, function: Any, argument: Any) -> Any:
        callee = self.variable(function)
        return self.value(callee.call_function(self._tx, [self.variable(argument)], {}))

    def function(self, variable: Any) -> _Function:
        stand_in = _Function()
        self._variables[id(stand_in)] = stand_in, variable
        return stand_in

    def value(self, variable: Any) -> Any:
        variable = variable.realize()
        value = self._convert(variable)
        if not isinstance(value, int | float | str | None):
            self._variables[id(value)] = value, variable
        return value

    def variable(self, value: Any) -> Any:
        if id(value) in self._variables:
            return self._variables[id(value)][1]
        if isinstance(value, dict):
            value = {name: self.variable(item) for name, item in value.items()}
        elif type(value) in (tuple, list):
            value = type(value)(map(self.variable, value))
        elif isinstance(value, TensorDescriptor):
            fields = {name: self.variable(item) for name, item in vars(value).items()}
            return self.variable(_descriptor).call_function(self._tx, [], fields)
        elif isinstance(value, tl.dtype | tl.constexpr) or hasattr(value, "cache_key"):
            return variables.UserDefinedObjectVariable(value)
        return VariableTracker.build(self._tx, symbols.guarded(value, "a pruned config's value"))

    def graph_argument(self, value: Any) -> Any:
        return self.variable(value).as_proxy()

    def _attribute(self, variable: Any, name: str) -> Any:
        getter = VariableTracker.build(self._tx, getattr)
        return getter.call_function(self._tx, [variable, VariableTracker.build(self._tx, name)], {})

    def _convert(self, variable: Any) -> Any:
        if isinstance(variable, SymNodeVariable):
            return symbols.settled(variable.sym_num)
        if isinstance(variable, variables.TensorVariable):
            if isinstance(variable, _NUMBERS_AS_TENSORS):
                raise UnsupportedError("a kernel's argument comes from NumPy or from `random`")
            return variable.as_proxy().node.meta["example_value"]
        if isinstance(variable, variables.NamedTupleVariable):
            return variable.tuple_cls(*map(self.value, variable.items))
        if isinstance(variable, variables.TupleVariable):
            return tuple(map(self.value, variable.items))
        if isinstance(variable, variables.ListVariable):
            return list(map(self.value, variable.items))
        if isinstance(variable, functions.TritonKernelVariable):
            return variable.kernel
        if isinstance(variable, variables.UserDefinedObjectVariable):
            return self._convert_object(variable)
        if variable.is_python_constant():
            return variable.as_python_constant()
        raise UnsupportedError(f"a kernel's argument is a {variable.python_type_name()}")

    def _convert_object(self, variable: Any) -> Any:
        value = variable.value
        if isinstance(value, tl.constexpr):
            inner = self.value(self._attribute(variable, "value"))
            return tl.constexpr(symbols.guarded(inner, "a constexpr"))
        if isinstance(value, TensorDescriptor):
            names = [field.name for field in dataclasses.fields(TensorDescriptor)]
            return make_descriptor({n: self.value(self._attribute(variable, n)) for n in names})
        if isinstance(value, tl.dtype | enum.Enum):
            if variable.source is not None:
                install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
            return value
        raise UnsupportedError(f"a kernel's argument is a {type(value).__name__}")


_NUMBERS_AS_TENSORS = (variables.NumpyNdarrayVariable, variables.UnspecializedPythonVariable)
_MEMOS = ("item_memo", "nonzero_memo", "unique_memo", "unique_consecutive_memo")


def _forget_contents(tensors: list[Any], tracer: Any) -> None:
    """A fake tensor remembers a literal's value, and what `item()` and the like gave for it."""
    for tensor in tensors:
        for fake in (tensor, tensor._base):
            if getattr(fake, "constant", None) is not None:
                fake.fake_mode.fake_tensor_converter.invalidate_constant_aliases(fake.constant)

    while tracer is not None:
        readers = [node for node in tracer.graph.nodes if node.meta.get("unbacked_bindings")]
        for source in (source for node in readers for source in node.all_input_nodes):
            fake = source.meta.get("example_value")
            memos = [memo for memo in _MEMOS if getattr(fake, memo, None) is not None]
            if memos and any(storages.are_shared(fake, tensor) for tensor in tensors):
                for memo in memos:
                    setattr(fake, memo, None)
        tracer = tracer.parent


def _record_launch(kernel: Any, args: Any, kwargs: Any, tx: Any) -> None:
    if kernel.grid is None:
        raise UnsupportedError("a kernel is called without a grid")
    translator = _Translator(tx)
    is_sizes = issubclass(kernel.grid.python_type(), tuple | list)
    launch = describe(
        kernel.kernel,
        translator.value(kernel.grid) if is_sizes else translator.function(kernel.grid),
        [translator.value(arg) for arg in args],
        {name: translator.value(arg) for name, arg in kwargs.items()},
        translator.call,
    )
    number, tensors, numbers = ops.arguments_for(launch)
    inputs = ([translator.graph_argument(value) for value in v] for v in (tensors, numbers))
    tx.output.create_proxy("call_function", ops.MUTATING, (number, *inputs), {})
    _forget_contents(tensors, tx.output.current_tracer)


def _for_us(replacement: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def choose(*args: Any, **kwargs: Any) -> Any:
        return (replacement if is_tracing_for_us() else stock)(*args, **kwargs)

    return choose


def _trace_instead(kind: Any, applies: Callable[[Any], bool], function: Callable[..., Any]) -> None:
    """Has Dynamo trace `function` where it would call a variable of this kind."""
    stock = kind.call_function

    @functools.wraps(stock)
    def call_function(variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        if applies(variable) and is_tracing_for_us():
            return VariableTracker.build(tx, function).call_function(tx, args, kwargs)
        return stock(variable, tx, args, kwargs)

    kind.call_function = call_function


@functools.cache
def install() -> None:
    _trace_instead(
        variables.UserDefinedClassVariable, lambda v: v.value is TensorDescriptor, _descriptor
    )
    _trace_instead(
        functions.CreateTMADescriptorStableVariable,
        lambda v: getattr(v, "descriptor_type", TensorDescriptor) is TensorDescriptor,
        _descriptor_of,
    )
    hopifier: Any = functions.DynamoTritonHOPifier

    def init_variable(_: Any, variable: Any, kernel: Any, _index: Any, grid: Any) -> None:
        variable.kernel, variable.grid = kernel, grid
        variable.kernel_idx = kernel_side_table.add_kernel(kernel)

    def call_triton_kernel(self: Any, variable: Any, args: Any, kwargs: Any, tx: Any) -> Any:
        try:
            _record_launch(variable, args, kwargs, tx)
        except UnsupportedError as error:
            self.raise_unsupported(str(error))  # The graph breaks, and Triton launches it.
        return variables.ConstantVariable.create(None)

    hopifier.init_variable = _for_us(init_variable, hopifier.init_variable)
    hopifier.call_triton_kernel = _for_us(call_triton_kernel, hopifier.call_triton_kernel)
