"""A report as one HTML page."""

import base64
import hashlib
import html
import linecache
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from tilefuse._inspect import text
from tilefuse._inspect.markup import Markup, tag
from tilefuse._inspect.profile import Profile, Timing
from tilefuse._inspect.recording import GraphCall, StepFacts

_ROW = 30  # The height of a step in the graph, as in page.css.
_GUTTER = 72
_LONGEST_BARS = 6
_CONTEXT_LINES = 2
_KERNEL_LOCATION = re.compile(r'loc\("([^"]+\.py)":(\d+):')


@dataclass(frozen=True)
class _Row:
    id: int  # Among all steps of the page.
    number: int  # As in the report's table.
    facts: StepFacts
    timing: Timing | None

    @property
    def seconds(self) -> float:
        return self.timing.seconds if self.timing else 0


def render(
    name: str,
    forward: Sequence[GraphCall],
    backward: Sequence[GraphCall],
    profile: Profile | None,
    compile_seconds: Mapping[str, float],
) -> str:
    graphs: list[tuple[str, list[_Row]]] = []
    rows: list[_Row] = []
    for title, calls, timings in (
        ("Forward", forward, profile.steps if profile else None),
        ("Backward", backward, profile.backward if profile else None),
    ):
        first = len(rows)
        for place, call in enumerate(calls):
            begin = len(rows)
            for facts in call.steps:
                number = len(rows) - first
                rows.append(_Row(len(rows), number, facts, timings[number] if timings else None))
            graphs.append((title + (f", graph {place + 1}" if calls[1:] else ""), rows[begin:]))

    groups = _groups(rows)
    peak = max((call.peak_bytes for call in (*forward, *backward)), default=0)
    longest = max((row.seconds for row in rows), default=0)
    body = [
        _header(name, rows, peak, compile_seconds, profile),
        _chart(rows, groups) if longest else "",
        tag(
            "main",
            tag("nav", [_graph(title, steps, longest) for title, steps in graphs]),
            tag("div", [_panel(group, group is groups[0]) for group in groups], class_="panels"),
        ),
    ]
    return _document(f"{name}: Tilefuse's plan", body)


def framed(document: str) -> str:
    """For a notebook, whose styles and scripts must stay apart from the page's."""
    return (
        f'<iframe srcdoc="{html.escape(document)}" sandbox="allow-scripts" title="Tilefuse\'s plan"'
        ' style="width:100%;height:720px;border:0"></iframe>'
    )


def _document(title: str, body: Iterable[Markup | str]) -> str:
    style, script = (
        resources.files(__package__).joinpath(name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Markup(style)),
    )
    page = tag("html", head, tag("body", body, tag("script", Markup(script))), lang="en")
    return f"<!doctype html>\n{page}\n"


def _groups(rows: Sequence[_Row]) -> list[list[_Row]]:
    """The steps that do the same for the same lines, as a model's layers do. The slowest first."""
    groups: dict[object, list[_Row]] = {}
    for row in rows:
        step = row.facts
        lines = tuple(origin[:2] for origin in step.origins)
        remarks = tuple(step.unfused + step.notes)
        key = step.name, step.kernel, step.config, step.bytes, step.flops, lines, remarks
        groups.setdefault(key, []).append(row)
    return sorted(groups.values(), key=_seconds, reverse=True)


def _seconds(rows: Iterable[_Row]) -> float:
    return sum(row.seconds for row in rows)


def _header(
    name: str,
    rows: Sequence[_Row],
    peak: int,
    compile_seconds: Mapping[str, float],
    profile: Profile | None,
) -> Markup:
    def figure(label: str, value: str, parts: Mapping[str, str] | None = None) -> Markup:
        shown = [tag("b", value), " ", label]
        if not parts:
            return tag("span", shown)
        table = tag("table", [tag("tr", tag("td", k), tag("td", v)) for k, v in parts.items()])
        return tag("details", tag("summary", shown), table)

    phases = {phase: text.duration(seconds) for phase, seconds in compile_seconds.items()}
    figures = [figure("steps", str(len(rows)))]
    if profile:
        limits = {f"Limit, {unit}": f"{value:.0f}" for unit, value in profile.limits.items()}
        figures.append(figure("to run", text.duration(_seconds(rows)), limits))
    figures.append(figure("planned memory", text.size(peak)))
    figures.append(figure("to compile", text.duration(sum(compile_seconds.values())), phases))
    kinds = dict.fromkeys(row.facts.kind for row in rows)
    legend = tag("span", [tag("i", kind, class_=kind) for kind in kinds], class_="legend")
    return tag("header", tag("h1", name), figures, legend)


def _owner(*rows: _Row) -> Markup:
    """The last name in the path of the module that the steps end in, if they share one."""
    paths = (next((o[2] for o in reversed(row.facts.origins) if o[2]), "") for row in rows)
    name, *others = {re.sub(r"^.*\.(?=\D)", "", path) for path in paths}
    return tag("small", "" if others else name)


def _bar(fraction: float) -> Markup:
    return tag("span", tag("span", style=f"width:{fraction:.2%}"), class_="bar")


def _chart(rows: Sequence[_Row], groups: Sequence[list[_Row]]) -> Markup:
    total = _seconds(rows)
    timeline = [
        tag(
            "span",
            class_=row.facts.kind,
            style=f"width:{row.seconds / total:.4%}",
            title=f"{row.facts.name}: {text.duration(row.seconds)}",
            data_step=row.id,
        )
        for row in rows
    ]
    bars = [
        tag(
            "button",
            tag(
                "span",
                group[0].facts.name,
                f" x{len(group)}" if group[1:] else "",
                _owner(*group),
            ),
            _bar(_seconds(group) / _seconds(groups[0])),
            tag("span", text.duration(_seconds(group))),
            tag("span", f"{_seconds(group) / total:.0%}"),
            class_=group[0].facts.kind,
            data_step=group[0].id,
        )
        for group in groups[:_LONGEST_BARS]
    ]
    return tag("section", tag("div", timeline, class_="timeline"), tag("div", bars, class_="top"))


def _edges(rows: Sequence[_Row]) -> Markup:
    """Each step's result runs down a lane of its own, and turns off to each step that reads it."""
    readers: dict[int, list[int]] = {}
    for place, row in enumerate(rows):
        for producer in row.facts.producers:
            readers.setdefault(producer, []).append(place)
    lanes: dict[int, int] = {}
    busy_until: list[int] = []
    for producer, places in sorted(readers.items()):
        lane = next((k for k, end in enumerate(busy_until) if end <= producer), len(busy_until))
        busy_until[lane : lane + 1] = [places[-1]]
        lanes[producer] = lane
    spacing = min(9, (_GUTTER - 14) / max(len(busy_until) - 1, 1))
    paths = []
    for producer, lane in lanes.items():
        x = round(_GUTTER - 12 - lane * spacing, 1)
        top, *turns = (producer * _ROW + 19, *(place * _ROW + 11 for place in readers[producer]))
        route = f"M{_GUTTER} {top}H{x + 4}q-4 0 -4 4V{turns[-1] - 4}"
        route += "".join(f"M{x} {y - 4}q0 4 4 4H{_GUTTER}m-4 -2.5l4 2.5l-4 2.5" for y in turns)
        ends = " ".join(str(rows[place].id) for place in (producer, *readers[producer]))
        paths.append(tag("path", d=route, class_=rows[producer].facts.kind, data_ends=ends))
    return tag("svg", paths, width=_GUTTER, height=len(rows) * _ROW)


def _graph(title: str, rows: Sequence[_Row], longest: float) -> Markup:
    boxes = [
        tag(
            "button",
            tag("span", str(row.number), class_="number"),
            tag(
                "span",
                [tag("i", op) for op in text.op_counts(row.facts.ops) or [row.facts.name]],
                _owner(row),
                class_="ops",
            ),
            [_bar(row.seconds / longest), tag("span", text.duration(row.seconds))]
            if longest
            else "",
            class_=row.facts.kind,
            title=row.facts.name,
            data_step=row.id,
        )
        for row in rows
    ]
    return tag("div", tag("h2", title), tag("div", _edges(rows), tag("div", boxes), class_="graph"))


def _source(step: StepFacts) -> list[Markup]:
    marked: dict[str, set[int]] = {}
    for file, line, _ in step.origins:
        if file:
            marked.setdefault(file, set()).add(line)
    for file, line_text in _KERNEL_LOCATION.findall(step.kernel):
        if "/triton/language/" not in file:
            marked.setdefault(file, set()).add(int(line_text))
    parts = []
    for file, lines in marked.items():
        reach = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
        shown = sorted({line + k for line in lines for k in reach})
        dedented = textwrap.dedent("\n".join(linecache.getline(file, n).rstrip() for n in shown))
        code = [
            tag(
                "mark" if line in lines else "span",
                f"{line:>4}  {content}",
                class_="" if line - 1 in shown else "resumed",
            )
            for line, content in zip(shown, dedented.split("\n"), strict=True)
            if line in lines or linecache.getline(file, line)
        ]
        parts += [tag("h4", file.rpartition("/")[2], title=file), tag("pre", code, class_="source")]
    return parts


def _instance(row: _Row) -> Markup:
    modules = dict.fromkeys(module for _, _, module in row.facts.origins if module)
    cells = [f"step {row.number}"]
    if timing := row.timing:
        cells += [text.duration(timing.seconds), timing.rate(), f"{timing.share:.0%} of the limit"]
    cells.append(", ".join(modules))
    return tag("tr", [tag("td", cell) for cell in cells], data_step=row.id)


def _panel(group: Sequence[_Row], is_shown: bool) -> Markup:
    step = group[0].facts
    facts = [step.kind, f"{text.size(step.bytes)} moved", step.config]
    if step.registers:
        facts.append(text.registers(step.registers, step.spills))
    remarks = [*(f"Not fused with {note}" for note in step.unfused), *step.notes]
    kernel = re.sub(r'loc\("[^"]*/', 'loc("', step.kernel)
    code = [
        [tag("h4", title), tag("pre", listing)]
        for title, listing in (("Loops", step.loops), ("Tile IR", kernel))
        if listing
    ] or [[tag("h4", "Calls"), tag("pre", "\n".join(step.ops))]]
    return tag(
        "article",
        tag("h3", step.name, tag("small", " · ".join(filter(None, facts))), class_=step.kind),
        tag("div", tag("table", [_instance(row) for row in group]), class_="instances"),
        tag("ul", [tag("li", remark) for remark in remarks]),
        tag("div", tag("div", _source(step)), tag("div", code), class_="beside"),
        class_="shown" if is_shown else "",
    )
