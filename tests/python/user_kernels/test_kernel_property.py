"""Random programs of launches, views and neighbours mean the same compiled as in eager.

Values are small integers, so every result is exact. `TILEFUSE_TEST_KERNEL_PROGRAMS` sets how many
programs are drawn, and a failure prints the program.
"""

import copy
import os
import random

import pytest
import torch
import triton
import triton.language as tl
from launching import assert_as_eager, compiled

PROGRAMS = int(os.environ.get("TILEFUSE_TEST_KERNEL_PROGRAMS", "12"))
SIDE = 6  # Every storage has SIDE * SIDE elements.


@triton.jit
def _lanes(n, period, BLOCK: tl.constexpr):
    program = tl.program_id(0) + tl.num_programs(0) * tl.program_id(1)
    at = program * BLOCK + tl.arange(0, BLOCK)
    return at, (at < n) & (at % period != 1)


@triton.jit
def combine(a, b, out, n, period, BLOCK: tl.constexpr):
    at, mask = _lanes(n, period, BLOCK)
    tl.store(out + at, tl.load(a + at, mask) - tl.load(b + at, mask), mask)


@triton.jit
def fork(a, low, high, n, period, BLOCK: tl.constexpr):
    at, mask = _lanes(n, period, BLOCK)
    value = tl.load(a + at, mask)
    tl.store(low + at, value - 1, mask)
    tl.store(high + at, value + 1, at < n)


@triton.jit
def total(a, b, out, n, period, BLOCK: tl.constexpr):
    at, mask = _lanes(n, period, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(a + at, mask, 1.0) + tl.load(b + at, at < n, 0.0)))


@triton.jit
def in_order(a, b, out, n, period, BLOCK: tl.constexpr):
    """The only one whose arguments may overlap in any way."""
    if tl.program_id(0) + tl.program_id(1) == 0:
        for i in range(n):
            tl.store(b + i, tl.load(a + n - 1 - i) + 1)
            tl.debug_barrier()
            tl.store(out + i, tl.load(b + i) - tl.load(a + i), i % period != 1)
            tl.debug_barrier()


CONFIGS = [triton.Config({"BLOCK": block}, num_warps=1) for block in (8, 32)]
tuned_combine = triton.autotune(CONFIGS, key=["n"], restore_value=["out"])(combine)

# Views of a square.
VIEWS = ["{}", "{}.t()", "{}.detach()", "{}[1:]", "{}[:, 2:]", "{}[2, 1:3]", "{}[1::2].t()"]
MAKERS = [
    "{0} * 2 - {1}",
    "{0}.t() + 1",
    "{0}.clone()",
    "{0}.t().clone(memory_format=torch.contiguous_format)",
    "({0} - {1}.sum(0)).clamp(-9, 9)",
    "torch.zeros_like({0})",
    "torch.full_like({0}.t(), 3)",
    "{0}.relu() + {1}[0]",
]
UPDATES = ["{0}.add_(1)", "{0}[1:3].mul_(2)", "{0}.t()[2].zero_()", "{0}.masked_fill_({0} > 3, 0)"]
# The most that a view's first element can be from its storage's, whatever the strides.
FURTHEST = 2 * SIDE + 2


def draw_launch(rng, names):
    kernel = rng.choice(["combine", "combine", "tuned_combine", "fork", "total", "in_order"])
    whole = rng.random() < 0.4
    storages = rng.choices(names, k=3) if kernel == "in_order" else rng.sample(names, 3)
    pointers = [name if whole else rng.choice(VIEWS).format(name) for name in storages]
    if kernel in ("combine", "tuned_combine", "fork") and rng.random() < 0.3:
        pointers[0] = pointers[2]  # In place, element by element.
    n = f"{names[0]}.numel()" if whole else rng.choice([1, 7, 16, SIDE * SIDE - FURTHEST - 2])
    grid = rng.choice(
        [
            f"lambda meta: (triton.cdiv({n}, meta['BLOCK']),)",
            f"lambda meta: (2, triton.cdiv({n}, 2 * meta['BLOCK']))",
            *([] if kernel == "tuned_combine" else ["(1,)", "(2, 2, 1)", "(0,)"]),
        ]
    )
    options = "" if kernel == "tuned_combine" else ", BLOCK=16, num_warps=1"
    period = rng.choice([1, 1, 3])
    return f"{kernel}[{grid}]({', '.join(pointers)}, {n}, {period}{options})"


def draw_program(rng):
    names, lines = ["x", "y", "z"], []
    for step in range(rng.randint(4, 9)):
        kind = rng.random()
        if kind < 0.4:
            lines.append(f"t{step} = " + rng.choice(MAKERS).format(*rng.choices(names, k=2)))
            names.append(f"t{step}")
        elif kind < 0.55:
            lines.append(rng.choice(UPDATES).format(rng.choice(names)))
        else:
            lines.append(draw_launch(rng, names))
    lines.append(draw_launch(rng, names))
    results = [rng.choice(["{}", "{} + 1", "{}[1:].sum()"]).format(n) for n in rng.sample(names, 3)]
    return "\n    ".join(["def program(x, y, z):", *lines, f"return {', '.join(results)}"])


def draw_input(rng, device):
    square = torch.randint(-4, 5, (SIDE + 1, SIDE), device=device).float()
    return rng.choice([square[:SIDE].clone(), square[1:], square[:SIDE].t()])


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_matches_eager(device, seed):
    rng = random.Random(seed)
    source = draw_program(rng)
    print(source)
    scope = dict(globals())
    exec(source, scope)
    through = compiled(scope["program"], dynamic=seed % 4 == 3)
    inputs = [draw_input(rng, device) for _ in range(3)]
    # Eager tuning restores only an argument's view, so it must be over before eager is compared.
    scope["program"](*copy.deepcopy(inputs))
    assert_as_eager(scope["program"], *inputs, through=through)
