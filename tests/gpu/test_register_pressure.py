"""Kernels that hold a lot get more warps, and are split if they spill all the same."""

import torch

import tilefuse


def orthogonalize(*rows):
    rest = sum(rows)
    for row in rows:
        rest = rest - (rest * row).mean(-1, keepdim=True) * row
    return rest


def run(columns, count):
    torch.compiler.reset()
    rows = [torch.randn(1024, columns, device="cuda") for _ in range(count)]
    actual = torch.compile(orthogonalize, backend="tilefuse")(*rows)
    torch.testing.assert_close(actual, orthogonalize(*rows), rtol=1e-4, atol=1e-4)
    return tilefuse.explain(orthogonalize, *rows).steps


def test_more_warps_hold_less_each():
    (step,) = run(4096, 8)
    assert step.registers <= 128 and step.spills == 0
    assert step.notes[0].startswith("16 warps") and "in place of 8 warps" in step.notes[0]


def test_a_kernel_that_still_spills_is_timed_against_its_halves():
    notes = " ".join(note for step in run(16384, 6) for note in step.notes)
    assert "as timed: fused" in notes and "split" in notes
