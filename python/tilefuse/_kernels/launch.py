"""What `kernel[grid](*args, **kwargs)` asks for, with the kernel's decorators worked out.

The values in a launch are those of a trace: fake tensors, and numbers that may be symbolic.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from tilefuse._errors import UnsupportedError
from tilefuse._kernels import hooks
from tilefuse._torch_compat import symbols
from tilefuse._triton_compat import frontend
from tilefuse._triton_compat import kernels as triton_kernels
from tilefuse._triton_compat.kernels import Autotuner, Heuristics, TensorDescriptor, map_leaves

# Each config costs a run of Triton's front end, so past this many a flag gets a guard instead.
_MOST_CONFIGS_FOR_FLAGS = 32

# Calls one of the user's functions with one argument, in a way that the tracer can follow.
Call = Callable[[Any, Any], Any]


@dataclasses.dataclass(frozen=True)
class Config:
    """One way to run a launch."""

    label: str
    arguments: Mapping[str, Any]  # For every parameter.
    options: Mapping[str, Any]
    grid: tuple[Any, ...]
    # It may run only where each of these symbolic flags has the value beside it.
    conditions: tuple[tuple[Any, bool], ...] = ()


@dataclasses.dataclass(frozen=True)
class Launch:
    kernel: Any  # With no decorator around it.
    configs: tuple[Config, ...]
    key: tuple[Any, ...]  # Configs are timed once for each value of it.
    reset_to_zero: frozenset[str]

    def map(self, function: Callable[[Any], Any]) -> "Launch":
        """The same launch, with `function` of each tensor and number in it."""

        def rebuilt(value: Any) -> Any:
            return map_leaves(lambda leaf, _: function(leaf), value)

        configs = tuple(
            dataclasses.replace(
                config,
                arguments={name: rebuilt(value) for name, value in config.arguments.items()},
                grid=rebuilt(config.grid),
                conditions=rebuilt(config.conditions),
            )
            for config in self.configs
        )
        return dataclasses.replace(self, configs=configs, key=rebuilt(self.key))


@dataclasses.dataclass(frozen=True)
class _Choice:
    """A call on its way in through the decorators."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    label: tuple[str, ...] = ()
    zeroed: frozenset[str] = frozenset()  # By hooks, before the launch.

    def named(self, kernel: Any) -> dict[str, Any]:
        return {**dict(zip(kernel.arg_names, self.args, strict=False)), **self.kwargs}


def describe(
    kernel: Any,
    grid: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    call: Call = lambda function, argument: function(argument),
) -> Launch:
    """Raises an UnsupportedError for a launch that only eager Triton can make."""
    first = _Choice(tuple(args), kwargs)
    choices = [first]
    key: list[Any] = []
    reset_to_zero: set[str] = set()
    while not triton_kernels.is_kernel(kernel):
        if isinstance(kernel, Heuristics):
            choices = [_apply_heuristics(kernel, choice, call) for choice in choices]
        elif isinstance(kernel, Autotuner):
            key += [choices[0].named(kernel).get(name) for name in kernel.keys]
            reset_to_zero.update(kernel.reset_to_zero)
            choices = [tuned for choice in choices for tuned in _apply_tuner(kernel, choice)]
        else:
            raise UnsupportedError(f"a kernel is wrapped in a {type(kernel).__name__}")
        kernel = kernel.fn
    if kernel.pre_run_hooks or kernel.is_gluon():
        raise UnsupportedError(f"{kernel.__name__} is a Gluon kernel, or has pre-run hooks")

    # Any config gives a right result, so those whose hooks zero something else can be left out.
    choices = [choice for choice in choices if choice.zeroed == choices[0].zeroed]
    for name in sorted(choices[0].zeroed):
        call(_zero, first.named(kernel)[name])

    room = _MOST_CONFIGS_FOR_FLAGS // len(choices)
    configs = [config for c in choices for config in _configs(kernel, grid, c, room, call)]
    return Launch(kernel, tuple(configs), tuple(_key_leaves(key)), frozenset(reset_to_zero))


def _zero(tensor: torch.Tensor) -> None:
    tensor.zero_()


def _key_leaves(key: Sequence[Any]) -> Iterator[Any]:
    for value in key:
        if isinstance(value, tuple):
            yield from _key_leaves(value)
        elif not isinstance(value, torch.Tensor | TensorDescriptor):
            yield value


def _apply_heuristics(heuristics: Any, choice: _Choice, call: Call) -> _Choice:
    for name, heuristic in heuristics.values.items():
        value = call(heuristic, choice.named(heuristics))
        choice = dataclasses.replace(choice, kwargs={**choice.kwargs, name: value})
    return choice


def _apply_tuner(tuner: Any, choice: _Choice) -> Iterator[_Choice]:
    name = tuner.base_fn.__name__
    # Hooks around trials serve to undo them, which the runtime does for all that a kernel writes.
    every_hook = [*triton_kernels.tuning_hooks(tuner), *(c.pre_hook for c in tuner.configs)]
    if not all(hook is None or hooks.is_self_contained(hook) for hook in every_hook):
        raise UnsupportedError(f"a hook of {name} reaches outside its arguments")
    try:
        configs = triton_kernels.pruned_configs(tuner, choice.args, choice.kwargs)
    except Exception as error:
        raise UnsupportedError(f"the configs of {name} cannot be pruned ahead: {error}") from error

    for config in configs:
        if clash := sorted(config.kwargs.keys() & choice.named(tuner).keys()):
            raise UnsupportedError(f"{name} gets {clash[0]} from both its caller and a config")
        label = ", ".join(f"{key}={value}" for key, value in _settings(config).items())
        tuned = _Choice(
            # A hook may change a descriptor, and each config needs its own for that.
            map_leaves(lambda leaf, _: leaf, choice.args) if config.pre_hook else choice.args,
            {**config.all_kwargs(), **choice.kwargs},
            (*choice.label, label),
            choice.zeroed,
        )
        yield _apply_hook(tuner, config.pre_hook, tuned) if config.pre_hook else tuned


def _settings(config: Any) -> dict[str, Any]:
    """What a config sets to something other than the default."""
    defaults = type(config)({}).all_kwargs()
    settings = config.all_kwargs().items()
    return {key: value for key, value in settings if key not in defaults or value != defaults[key]}


def _apply_hook(tuner: Any, hook: Any, choice: _Choice) -> _Choice:
    kwargs = {key: map_leaves(lambda leaf, _: leaf, value) for key, value in choice.kwargs.items()}
    choice = dataclasses.replace(choice, kwargs=kwargs)
    try:
        zeroed = hooks.rehearse(hook, choice.named(tuner))
    except Exception as error:
        name = tuner.base_fn.__name__
        raise UnsupportedError(f"a pre_hook of {name} cannot be run ahead: {error}") from error
    return dataclasses.replace(choice, zeroed=choice.zeroed | zeroed)


def _configs(kernel: Any, grid: Any, choice: _Choice, room: int, call: Call) -> Iterator[Config]:
    """One config for each value of the constexpr flags that depend on sizes, if there is room."""
    passed = {name: value for name, value in choice.kwargs.items() if name in kernel.arg_names}
    options = {
        name: _fixed(value, name)
        for name, value in choice.kwargs.items()
        if name not in passed or name in frontend.gpu_option_names()
    }
    try:
        bound = kernel.signature.bind(*choice.args, **passed)
    except TypeError as error:
        raise UnsupportedError(f"{kernel.__name__} cannot take its arguments: {error}") from error
    bound.apply_defaults()

    arguments = dict(bound.arguments)
    flags: list[str] = []
    for parameter in kernel.params:
        value = arguments[parameter.name]
        if isinstance(value, TensorDescriptor):
            value.block_shape = list(_fixed(tuple(value.block_shape), parameter.name))
        elif not parameter.is_constexpr:
            continue
        elif isinstance(value, torch.SymBool) and 2 ** (len(flags) + 1) <= room:
            flags.append(parameter.name)
        else:
            arguments[parameter.name] = _fixed(value, parameter.name)

    for values in itertools.product((True, False), repeat=len(flags)):
        chosen = dict(zip(flags, values, strict=True))
        sizes = call(grid, {**options, **arguments, **chosen}) if callable(grid) else grid
        yield Config(
            ", ".join([*choice.label, *(f"{name}={value}" for name, value in chosen.items())]),
            {**arguments, **chosen},
            options,
            _three_sizes(sizes, kernel.__name__),
            tuple((arguments[name], value) for name, value in chosen.items()),
        )


def _fixed(value: Any, name: str) -> Any:
    """`value` with each symbolic number replaced by what it is now, under a guard."""

    def fix(leaf: Any, leaf_name: str) -> Any:
        if isinstance(leaf, torch.Tensor):
            raise UnsupportedError(f"{leaf_name} must be known while compiling, but is a tensor")
        return symbols.guarded(leaf, leaf_name)

    if isinstance(value, list):
        return list(map_leaves(fix, tuple(value), name))
    return map_leaves(fix, value, name)


def _three_sizes(grid: Any, name: str) -> tuple[Any, ...]:
    is_sizes = isinstance(grid, tuple | list) and 1 <= len(grid) <= 3
    if not is_sizes or not all(isinstance(size, int | torch.SymInt) for size in grid):
        raise UnsupportedError(f"the grid of {name} is not one to three integers")
    return (*grid, 1, 1)[:3]
