"""Turns the results of opinfo_sweep.py into docs/ops.md."""

import platform
import re
from collections import Counter, defaultdict

import torch

MODES = ["float32", "gradients", "bfloat16", "int64", "bool"]

SUMMARY = """\
| Entries | |
|---|--:|
| With a sample that could be traced | {entries} |
| With no fallback in any column that was run | {compiled} |
| With no fallback in the forward pass | {forward} |
| With a wrong result, an error or a crash | {failed} |"""

PAGE = """\
# Ops

Every PyTorch op works under Tilefuse. It is either compiled, or it is a fallback that PyTorch runs.
The option `strict` makes a fallback an error, and `tilefuse.explain` shows which steps are which.
Matmul, convolution and attention count as compiled here, also where a library runs them.
Of the Core ATen ops, these fall back: FFT, `sort`, `topk` and `randperm` (unless `strict`),
and `as_strided` at a given offset in an input's storage.

`make ops` writes this page, from the samples in PyTorch's OpInfo database. Given some entries and
`--update`, it renews only their rows and the count of entries.

{summary}

## Method

The command was `make ops ARGS="{arguments}"`, with PyTorch {version} on {machine} (`{device}`).
It took {share} of each entry in each column, with {sizes} sizes.
The counts of samples are those of the last whole run.
AOTAutograd traces the samples, as it does under `torch.compile`.

Entries run, by column: {progress}.
`--minutes` cuts a run short, and `--log` lets the next one go on from there.

| Samples | |
|---|--:|
| Compiled, run and compared with eager | {samples} |
| Left out: AOTAutograd alone cannot trace them, as when a size depends on data | {untraceable} |
| Left out: their graph differs from eager even when PyTorch runs it | {mistraced} |

Results, gradients and changes to inputs must match eager:

- Integers and bools are equal. NaN and infinity are in the same places.
- A float's error against float64 is at most twice eager's largest error, plus 2 ulps. To allow for
  sums that cancel, add 8 ulps of the largest operand or result (float32 ulps for narrower types).
- For random and uninitialized results, marked `*`, only shapes and dtypes are compared.

A few results [differ from eager's](differences.md).

## Table

A blank cell means that the entry does not support the column, or that no sample could be traced.
A `?` has not been run. Gradients are in float32.

| Entry | {modes} | Falls back on |
|---|{rules}---|
{rows}
"""


def cell(result):
    if result is None or not (result["samples"] or result["failures"]):
        return ""
    return "FAILS" if result["failures"] else "fallback" if result["fallbacks"] else "compiled"


def row(name, results, not_run):
    fallbacks = {op.split(".")[1] for result in results.values() for op in result["fallbacks"]}
    mark = " *" if any(result["arbitrary"] for result in results.values()) else ""
    cells = ["?" if (name, mode) in not_run else cell(results.get(mode)) for mode in MODES]
    ops = ", ".join(f"`{op}`" for op in sorted(fallbacks))
    return f"| `{name}`{mark} | {' | '.join(cells)} | {ops} |"


def rows_of(results, not_run):
    entries = defaultdict(dict)
    for result in filter(cell, results):
        entries[result["entry"]][result["mode"]] = result
    return {name: row(name, own, not_run) for name, own in entries.items()}


def in_order(rows):
    return "\n".join(rows[name] for name in sorted(rows, key=str.lower))


def summary_of(rows):
    cells = [dict(zip(MODES, row.split(" | ")[1:], strict=False)) for row in rows.values()]

    def count(test, modes=MODES):
        return sum(test({own[mode] for mode in modes} - {"", "?"}) for own in cells)

    def is_compiled(found):
        return found == {"compiled"}

    return SUMMARY.format(
        entries=len(rows),
        compiled=count(is_compiled),
        forward=count(is_compiled, set(MODES) - {"gradients"}),
        failed=count(lambda found: "FAILS" in found),
    )


def update(page, results):
    """The page, with the rows of these results in place of its own."""
    old = {found[1]: found[0] for found in re.finditer(r"^\| `(.+?)`.*", page, re.MULTILINE)}
    new = old | rows_of(results, not_run=[])
    return page.replace(summary_of(old), summary_of(new)).replace(in_order(old), in_order(new))


def render(results, not_run, settings):
    rows = rows_of(results, not_run)
    totals = Counter()
    for result in results:
        totals.update({key: result[key] for key in ("samples", "untraceable", "mistraced")})

    done = Counter(result["mode"] for result in results)
    left = Counter(mode for _, mode in not_run)
    arguments = [] if settings.entries == ["*"] else [*settings.entries]
    arguments += [] if settings.modes == MODES else ["--modes", *settings.modes]
    arguments += [f"--samples {settings.samples}"] if settings.samples else []
    arguments += [] if settings.device == "cpu" else [f"--device {settings.device}"]
    arguments += ["--dynamic"] if settings.dynamic else []
    return PAGE.format(
        summary=summary_of(rows),
        arguments=" ".join(arguments),
        version=torch.__version__.split("+")[0],
        machine=platform.machine(),
        device=settings.device,
        share=f"up to {settings.samples} evenly spaced samples"
        if settings.samples
        else "every sample",
        sizes="symbolic" if settings.dynamic else "static",
        progress=", ".join(
            f"{mode} {done[mode]} of {done[mode] + left[mode]}" for mode in settings.modes
        ),
        modes=" | ".join(MODES),
        rules="---|" * len(MODES),
        rows=in_order(rows),
        **{key: f"{number:,}" for key, number in totals.items()},
    )
