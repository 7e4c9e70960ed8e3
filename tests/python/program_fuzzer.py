"""Draws whole programs from a seed and compares Tilefuse with eager on them.

    python tests/python/program_fuzzer.py FIRST COUNT [--device cuda] [--gpu-schedules] [--quick]
        [--gradients] [--rearranged | --layered]

Inputs are small integers, so most values are exact in every dtype and must be equal. Ops that jump
(comparisons, casts to integers, argmax) are only given such values. Some programs are called again
with other sizes, and some with inputs that overlap in memory, before or after a call with inputs
that are apart.

Most of the time goes to Dynamo and AOTAutograd. `--quick` traces without them, except for the
programs whose inputs overlap. `--gradients` compares the backward pass too.
`--rearranged` draws padding, windows and the like on axes of a few elements, where guards matter.
`--layered` draws matmuls, convolutions, attention, and reads and writes at computed places.
"""

import argparse
import gc
import math
import random
import sys
import warnings
from functools import partial

import torch
from program_lines import (
    CONTRACTING,
    EXACT,
    JUMPING,
    MOVING,
    MUTATIONS,
    NARROWING,
    NORMALIZING,
    SCATTERED_WRITES,
    SCATTERING,
    SMOOTH,
    VIEWS,
)
from quick_tracing import compile_quickly, run_by_pytorch

from tilefuse import _options
from tilefuse._backend import compile_aten
from tilefuse._torch_compat import tracing

FLOATS = [torch.float32] * 4 + [torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.int64, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]
LENGTHS = [1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 17, 32, 67]
LONG_LENGTHS = [300, 1025, 4096, 9001, 70001]
MOST_ELEMENTS = 300_000
ONE_THREADS_ELEMENTS = 32_768
# The kinds of line that write in place, that round, and that need exact values.
WRITING, ROUNDING = (MUTATIONS, SCATTERED_WRITES), (SMOOTH, NORMALIZING)
EXACTING = (JUMPING, *WRITING)


def elements(x, *shape):
    """Those of `x`, over and over."""
    return x.flatten()[torch.arange(math.prod(shape), device=x.device) % x.numel()].view(shape)


NAMESPACE = {
    "torch": torch,
    "F": torch.nn.functional,
    "aten": torch.ops.aten,
    "signs": lambda x, *shape: elements(x, *shape).clamp(-1, 1),
    "places": lambda x, length, *shape: elements(x, *shape).long() % length,
}


def storage(tensor):
    return tensor.untyped_storage().data_ptr()


def overlaps_itself(tensor):
    places = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
    return places.as_strided(tensor.shape, tensor.stride()).unique().numel() < tensor.numel()


def overlapping(tensors, shift):
    """Tensors with the same sizes and strides, in one storage for each dtype."""
    length = max(x.untyped_storage().nbytes() // x.element_size() for x in tensors) + 2 * shift
    memory = {x.dtype: x.new_zeros(length) for x in tensors}
    return [
        memory[x.dtype].as_strided(x.shape, x.stride(), i * shift).copy_(x)
        for i, x in enumerate(tensors)
    ]


class Program:
    input_types = (*FLOATS, *INTEGERS[:3])
    float_types = FLOATS
    lengths, long_share, ranks = LENGTHS, 0.2, (1, 3)
    kinds, weights = (EXACT, VIEWS, JUMPING, SMOOTH, MUTATIONS), (8, 6, 3, 2, 2)
    # Lines with these words are given only exact values, as those that jump are.
    kinks = ()

    def __init__(self, seed, device):
        self.seed, self.device = seed, device
        self.random = draw = random.Random(seed)
        self.dynamic = draw.random() < 0.125
        self.shape = draw.choices(self.lengths, k=draw.randint(*self.ranks))
        if draw.random() < self.long_share:
            self.shape = [*self.shape[:2], draw.choice(LONG_LENGTHS)]
            while math.prod(self.shape) > MOST_ELEMENTS:
                self.shape.pop(0)
            draw.shuffle(self.shape)
        self.input_count = draw.randint(1, 3)
        # Lines are tried on the CPU, where a bad one raises and does no more harm.
        self.values = {f"x{i}": x for i, x in enumerate(self.inputs(device="cpu"))}
        self.inexact = set()  # Storages.
        versions = [x._version for x in self.values.values()]
        self.lines = []
        wanted = draw.randint(2, 14)
        for _ in range(20 * wanted):
            if len(self.lines) < wanted:
                self.try_line()
        names = list(self.values)
        self.outputs = sorted({names[-1], *draw.choices(names, k=draw.randint(0, 3))})
        # Each is how much the sizes grow, and how far each input starts after the one before.
        self.calls = [(0, None), (4, None)] if self.dynamic else [(0, None)]
        inputs = [self.values[f"x{i}"] for i in range(self.input_count)]
        written = [x for x, before in zip(inputs, versions, strict=True) if x._version > before]
        self.writes_inputs = bool(written)
        if any(x is not y and x.dtype == y.dtype for x in written for y in inputs):
            for _ in range(draw.choice([0, 0, 0, 0, 1, 2])):
                self.calls.insert(draw.randint(0, len(self.calls)), (0, draw.randint(0, 3)))

    def inputs(self, growth=0, shift=None, device=None):
        draw = random.Random(self.seed)
        generator = torch.Generator().manual_seed(self.seed)
        tensors = []
        for i in range(self.input_count):
            shape = [n + growth * (n > 1) for n in self.shape]
            if i > 0 and draw.random() < 0.4:
                shape = [draw.choice([n, 1]) for n in shape][draw.randint(0, len(shape)) :]
            order = draw.sample(range(len(shape)), len(shape))
            gap = draw.choice([0, 0, 0, 1])
            if i == 0 or draw.random() < 0.6:
                dtype = draw.choice(self.input_types)
            x = torch.randint(-3, 4, [shape[k] + gap for k in order], generator=generator)
            x = x.to(device or self.device, dtype)[tuple(slice(gap, None) for _ in order)]
            x = x.permute([order.index(k) for k in range(len(shape))])
            tensors.append(x if draw.random() < 0.4 else x.contiguous())
        return tensors if shift is None else overlapping(tensors, shift)

    def try_line(self):
        draw, names = self.random, list(self.values)
        a, b = (draw.choice(names[-2:] if draw.random() < 0.6 else names) for _ in range(2))
        kind = draw.choices(self.kinds, self.weights)[0]
        x, y, template = self.values[a], self.values[b], draw.choice(kind)
        exact = not self.inexact & {storage(x), storage(y if "{b}" in template else x)}
        narrowing = "{float}" in template or min(x.element_size(), y.element_size()) < 4
        kinked = any(word in template for word in (*self.kinks, "places"))
        if not exact and (kind in EXACTING or narrowing or kinked):
            return
        if x.numel() * y.numel() > MOST_ELEMENTS and x.shape != y.shape and "{b}" in template:
            return
        if "{b}.long() % {a}.shape[" in template and x.numel() * y.numel() > 8 * MOST_ELEMENTS:
            return
        if "@" in template and x.numel() * y.numel() > MOST_ELEMENTS * math.prod(x.shape[-1:]) ** 2:
            return
        if ".sum(" in template and x.element_size() == 2 and x.numel() > ONE_THREADS_ELEMENTS:
            return  # Eager rounds each thread's share to the narrow type.
        if kind in WRITING and overlaps_itself(x):
            return
        if "unflatten" in template and x.dim() == 0:
            return  # Eager reads a size that is not there, and may then take all memory.
        rank = max(x.dim(), 1)
        d, e = draw.randrange(-rank, rank), draw.randrange(-rank, rank)
        types = {"float": draw.choice(self.float_types), "integer": draw.choice(INTEGERS)}
        line = template.format(a=a, b=b, d=d, e=e, k=draw.randint(-1, 2), **types)
        name = f"t{len(self.lines)}"
        line = line if kind in WRITING else f"{name} = {line}"
        scope = dict(self.values)
        try:
            exec(line, dict(NAMESPACE), scope)
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError):
            return
        if kind not in WRITING:
            result = scope[name]
            if result.numel() > MOST_ELEMENTS or result.dim() > 5:
                return
            # Past this, sums round in an order that eager does not define.
            if result.is_floating_point() and result.numel() and result.abs().max() > 200:
                return
            if kind in ROUNDING or not exact:
                self.inexact.add(storage(result))
            self.values[name] = result
        self.lines.append(line)

    def source(self):
        parameters = ", ".join(f"x{i}" for i in range(self.input_count))
        body = [*self.lines, f"return [{', '.join(self.outputs)}]"]
        return "\n    ".join([f"def program({parameters}):", *body])

    def function(self):
        scope = dict(NAMESPACE)
        exec(self.source(), scope)
        return scope["program"]

    def compare(self, backend, calls, quick):
        eager = self.function()
        if quick:
            compiled = compile_quickly(self.function(), self.dynamic, backend)
        else:
            torch._dynamo.reset()
            compiled = torch.compile(self.function(), backend=backend, dynamic=self.dynamic)
        for growth, shift in calls:
            expected_inputs, inputs = self.inputs(growth, shift), self.inputs(growth, shift)
            try:
                if self.device != "cpu":
                    eager(*self.inputs(growth, shift, device="cpu"))
                expected = eager(*expected_inputs) + expected_inputs
            except (RuntimeError, IndexError):
                # Other sizes may not suit it, and a GPU lacks some ops, such as an integer matmul.
                assert (growth, shift, self.device) != (0, None, "cpu"), "it ran when it was drawn"
                continue
            actual = compiled(*inputs) + inputs
            names = self.outputs + [f"x{i}" for i in range(self.input_count)]
            for name, got, want in zip(names, actual, expected, strict=True):
                exact = storage(self.values[name]) not in self.inexact
                tolerance = 0 if exact else 1e-4
                scale = want.nan_to_num().abs().max().item() if want.numel() and not exact else 0
                torch.testing.assert_close(
                    got,
                    want,
                    rtol=0,
                    atol=tolerance * (1 + scale),
                    equal_nan=True,
                    msg=lambda text, name=name: f"{name}: {text}",
                )
            # It is AOTAutograd that turns outputs back into views of an input that was written.
            if quick and self.writes_inputs:
                continue
            assert sharing(actual) == sharing(expected), "other tensors share memory than in eager"


class Differentiated(Program):
    """Its gradients are compared, twice, so that the first pass must leave what was saved."""

    input_types = float_types = (torch.float32, torch.float32, torch.float64)
    kinks = ("max", "min", "abs", "relu", "clamp", "sort")

    def gradients(self, function, growth):
        leaves = [x.requires_grad_() for x in self.inputs(growth)]
        outputs = function(*([x.clone() for x in leaves] if self.writes_inputs else leaves))
        ends = [y for y in outputs if y.requires_grad]
        generator = torch.Generator().manual_seed(self.seed)
        weights = [torch.randint(-2, 3, y.shape, generator=generator).to(y) for y in ends]
        grad = partial(torch.autograd.grad, ends, leaves, weights, materialize_grads=True)
        return [*outputs, *grad(retain_graph=True), *grad()] if ends else outputs

    def compare(self, backend, calls, quick):
        torch._dynamo.reset()
        compiled = torch.compile(self.function(), backend=backend, dynamic=self.dynamic)
        for growth in sorted({growth for growth, _ in calls}):
            try:
                if self.device != "cpu":
                    self.function()(*self.inputs(growth, device="cpu"))
                expected = self.gradients(self.function(), growth)
            except (RuntimeError, IndexError):
                continue  # Such as when it overwrites what the backward pass needs.
            # Else the peer refuses to retain its graph.
            with torch._functorch.config.patch(donated_buffer=backend != "aot_eager"):
                actual = self.gradients(compiled, growth)
            for got, want in zip(actual, expected, strict=True):
                is_real = want.is_floating_point() and want.numel()
                scale = want.detach().nan_to_num().abs().max().item() if is_real else 0
                torch.testing.assert_close(
                    got, want, rtol=0, atol=1e-4 * (1 + scale), equal_nan=True
                )


class Rearranged(Program):
    input_types = float_types = (torch.float32,)
    lengths, long_share = (1, 2, 2, 2, 3, 3, 4), 0
    kinds = MOVING, NARROWING, VIEWS, EXACT, JUMPING, SMOOTH, MUTATIONS
    weights = 12, 4, 4, 5, 1, 3, 1


class RearrangedAndDifferentiated(Rearranged, Differentiated):
    pass


class Layered(Program):
    input_types = float_types = (torch.float32,)
    lengths, long_share, ranks = (1, 2, 2, 3, 4, 4, 8, 17), 0, (2, 4)
    kinds = CONTRACTING, NORMALIZING, SCATTERING, SCATTERED_WRITES, MOVING, VIEWS, EXACT, MUTATIONS
    weights = 12, 3, 6, 2, 3, 5, 6, 1

    def compare(self, backend, calls, quick):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            super().compare(backend, calls, quick)


class LayeredAndDifferentiated(Layered, Differentiated):
    kinks = (*Differentiated.kinks, "signs")


def sharing(tensors):
    return [[storage(a) == storage(b) for b in tensors if b.numel()] for a in tensors if a.numel()]


def with_gpu_schedules(module, inputs, options=None):
    """A back end that gives CPU tensors the kernels that a GPU would get."""
    resolved = _options.resolve(options)
    return tracing.trace_to_aten(
        module, inputs, lambda aten: compile_aten(aten, resolved, gpu_schedules=True)
    )


def check(seed, device="cpu", backend="tilefuse", quick=False, kind=Program):
    """Raises if Tilefuse is wrong. Returns False if PyTorch's own tracing already is."""
    with warnings.catch_warnings(action="ignore"):
        program, ours, peer = kind(seed, device), backend, "aot_eager"
        if backend is with_gpu_schedules:  # It lacks the guard on how inputs overlap.
            program.calls = [call for call in program.calls if call[1] is None]
        if quick := quick and all(shift is None for _, shift in program.calls):
            as_for_gpu = backend is with_gpu_schedules
            ours = partial(compile_aten, options=_options.resolve({}), gpu_schedules=as_for_gpu)
            peer = run_by_pytorch
        try:
            program.compare(ours, program.calls, quick)
        except Exception as error:
            if device != "cpu":
                torch.cuda.synchronize()  # After a fault everything fails, which is no excuse.
            try:
                # It is known to be wrong when inputs begin to overlap, which is no excuse.
                program.compare(peer, [call for call in program.calls if call[1] is None], quick)
            except Exception:
                return quick and check(seed, device, backend, kind=kind)
            layouts = [(x.dtype, tuple(x.shape), x.stride()) for x in program.inputs()]
            error.add_note(f"seed {seed}, calls {program.calls}, {layouts}\n{program.source()}")
            raise
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--gpu-schedules", action="store_true")
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument("--quick", action="store_true")
    ways.add_argument("--gradients", action="store_true")
    families = parser.add_mutually_exclusive_group()
    families.add_argument("--rearranged", action="store_true")
    families.add_argument("--layered", action="store_true")
    args = parser.parse_args()
    backend = with_gpu_schedules if args.gpu_schedules else "tilefuse"
    kind = Differentiated if args.gradients else Program
    if args.rearranged:
        kind = RearrangedAndDifferentiated if args.gradients else Rearranged
    if args.layered:
        kind = LayeredAndDifferentiated if args.gradients else Layered
    gc.freeze()  # Collections would walk all of PyTorch again and again.
    counts = {"agree": 0, "wrong": 0, "wrong without Tilefuse too": 0}
    for seed in range(args.first, args.first + args.count):
        try:
            agrees = check(seed, args.device, backend, args.quick, kind)
            counts["agree" if agrees else "wrong without Tilefuse too"] += 1
            if not agrees:
                print(f"seed {seed} is wrong without Tilefuse too", flush=True)
        except Exception as error:
            counts["wrong"] += 1
            print(str(error)[:600], *getattr(error, "__notes__", [seed]), sep="\n", flush=True)
            if isinstance(error, torch.AcceleratorError):
                break
        if (seed + 1) % 100 == 0:
            print(f"up to seed {seed}: {counts}", file=sys.stderr, flush=True)
    gc.unfreeze()
    print(counts)
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
