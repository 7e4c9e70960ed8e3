"""The manual agrees with the product: its examples run, and its links and lists are complete.

A page's code blocks are taken in order, in one folder, and each language has its own meaning:

    python    a part of the page's script, `model.py`
    text      what the script has printed since the last such block, with `...` for anything
    console   commands after `$`, each followed by what it prints
    c, cmake  a file for those commands, which is named in its first line
    sh        commands that install, build or test, which cannot run inside a test
    plain     no code: a diagram, or a quotation
"""

import dataclasses
import doctest
import inspect
import linecache
import logging
import os
import re
import runpy
import shlex
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers

import tilefuse
from tilefuse import _options, _versions
from tilefuse._fx.rewrite import Matches
from tilefuse._inspect.profile import Profile, Timing
from tilefuse._package import export
from tilefuse._package.load import Package
from tilefuse._replacements.registry import Handle
from tilefuse._report import Report, Step

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
NO_GPU = "the page's examples need an NVIDIA GPU, and PyTorch finds none"


def for_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def read(name):
    return (ROOT / name).read_text()


def blocks(page, *languages):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] in languages]


def prose(page):
    return BLOCK.sub("", page.read_text())


def assert_shows(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"it printed:\n{printed}"


@for_pages(PAGES)
def test_no_block_escapes(page):
    known = blocks(page, "python", "text", "console", "c", "cmake", "sh", "plain")
    assert len(re.findall(r"^\s*(?:```|~~~)", page.read_text(), re.M)) == 2 * len(known)
    assert not re.search(r"\n\n    +\S", prose(page)), "a block must have a fence and a language"


def run_console(text):
    programs = [Path(tilefuse.cmake_prefix_path, "bin"), Path(sys.executable).parent]
    path = os.pathsep.join(map(str, [*programs, os.environ["PATH"]]))
    environment = os.environ | {"PATH": path, "CMAKE_GENERATOR": "Ninja"}
    before, *commands = re.split(r"^\$ ", text, flags=re.M)
    assert commands and not before
    for command, shown in (each.split("\n", 1) for each in commands):
        done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert_shows(shown, done.stdout)


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A module to run a page in. What the page does to the process is undone afterwards."""
    module = types.ModuleType("model")
    monkeypatch.setitem(sys.modules, "model", module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])
    torch._dynamo.reset()
    with mock.patch.dict(os.environ):
        yield module
    logging.getLogger("tilefuse.cache").setLevel(logging.NOTSET)
    linecache.clearcache()


RUN = ("python", "text", "console", "c", "cmake")


@for_pages([page for page in PAGES if blocks(page, *RUN)])
def test_examples(page, script, capsys):
    source = "".join(text for _, text in blocks(page, "python"))
    if 'device="cuda"' in source and not torch.cuda.is_available():
        pytest.skip(NO_GPU)
    Path("model.py").write_text(source)
    lines_run = 0
    for language, text in blocks(page, *RUN):
        if language == "python":
            exec(compile("\n" * lines_run + text, "model.py", "exec"), vars(script))
            lines_run += text.count("\n")
        elif language == "text":
            assert_shows(text, capsys.readouterr().out)
        elif language == "console":
            run_console(text)
        else:
            name = re.match(r"(?://|#) (\S+)\n", text)[1]
            assert blocks(page, "console"), f"nothing builds {name}"
            Path(name).write_text(text)


@for_pages([page for page in PAGES if blocks(page, "sh")])
def test_commands_that_cannot_run_here_exist(page):
    for line in "".join(text for _, text in blocks(page, "sh")).splitlines():
        words = [word for word in shlex.split(line, comments=True) if not re.match(r"\w+=", word)]
        if words[0] == "make":
            assert f"\n{words[1]}:" in read("Makefile"), line
        elif words[0].startswith("build/"):
            assert (ROOT / "tests/cpp" / Path(words[0]).name.removesuffix("_test")).is_dir(), line
        else:
            assert words[0] in ("sudo", "pip", "cmake", "pytest"), f"use a console block: {line}"
        for option in re.findall(r"-D(TILEFUSE_\w+)", line):
            assert f"option({option} " in read("CMakeLists.txt"), line


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_programs(example, monkeypatch, capsys):
    # With nothing to download, the demo makes a model of random weights, which this keeps small.
    offline = mock.Mock(side_effect=OSError)
    monkeypatch.setattr(transformers.GPT2LMHeadModel, "from_pretrained", offline)
    small = transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2, vocab_size=512)
    monkeypatch.setattr("transformers.GPT2Config", lambda **_: small)
    monkeypatch.setattr(sys, "argv", [example.name])
    torch._dynamo.reset()
    runpy.run_path(str(example), run_name="__main__")
    expected = {
        "demo.py": "Every result matches eager.",
        "timed_fusion.py": "as timed" if torch.cuda.is_available() else "need an NVIDIA GPU",
        "vector_add.py": "The kernel matches eager",
    }
    assert expected[example.name] in capsys.readouterr().out


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@for_pages(PAGES)
def test_links(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@for_pages(PAGES)
def test_files_that_are_named_exist(page):
    bases = [ROOT, ROOT / "src", ROOT / "python/tilefuse", ROOT / "include"]
    for path in re.findall(r"`((?:src|tests)/[\w/]+|\w+/[\w/]+\.[\w*]+)`", prose(page)):
        assert any(any(base.glob(path.rstrip("/"))) for base in bases), path


def test_the_readme_lists_every_page_and_the_supported_releases():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", read("README.md"), re.M)
    assert sorted(ROOT / name for name in listed) == PAGES[1:]
    (a, b), (c, d) = ([f"{x}.{y}" for x, y in ends] for ends in _versions._SUPPORTED.values())
    assert f"PyTorch {a} to {b} and Triton {c} to {d}" in read("README.md")


def table(page, heading):
    """For each row under a heading, the quoted words of each cell."""
    section = read(page).split(f"# {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (`.*) \|$", section, re.M)
    return [[re.findall("`(.*?)`", cell) for cell in row.split(" | ")] for row in rows]


def first_column(page, heading):
    return sorted(name for row in table(page, heading) for name in row[0])


def test_every_option_is_listed_with_its_variable_and_default():
    assert sorted(row[:3] for row in table("docs/options.md", "Compiling")) == sorted(
        [[field.name], [f"TILEFUSE_{field.name.upper()}"], [repr(field.default)]]
        for field in dataclasses.fields(_options.Options)
    )
    with pytest.raises(ValueError, match="its options are") as raised:
        export._settings({"unknown": 1})
    known = str(raised.value).split("its options are ")[1].split(", ")
    assert sorted(known) == sorted([*first_column("docs/options.md", "Exporting"), "kernel_fusion"])


def test_every_variable_that_is_read_is_listed():
    files = [*ROOT.glob("python/**/*.py"), *ROOT.glob("python/*/*.cpp"), *ROOT.glob("src/**/*.cpp")]
    reads = re.compile(r'(?:getenv\(|environ\.get\(|environ\[)"(\w+)"')
    found = {name for file in files for name in reads.findall(file.read_text())}
    ours = sorted(name for name in found if name.startswith("TILEFUSE_"))
    assert ours == first_column("docs/options.md", "Other variables")
    assert [name for name in found if name not in read("docs/options.md")] == []


def spelled(name, value):
    if not inspect.isfunction(value):
        return name
    parameters = inspect.signature(value).parameters.values()
    return name + str(
        inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    )


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_the_public_names_are_those_listed():
    names = ["tilefuse.__version__"]
    for module in (tilefuse, tilefuse.fx):
        assert public(module) == set(module.__all__)
        for name in public(module) - {"fx"}:
            names.append(spelled(f"{module.__name__}.{name}", getattr(module, name)))
    assert sorted(names) == first_column("docs/api.md", "The Python API")
    assert f'version = "{tilefuse.__version__}"' in read("pyproject.toml")
    assert [path.name for path in (ROOT / "python/tilefuse").glob("[!_]*.py")] == ["fx.py"]


@pytest.mark.parametrize("kind", [Report, Step, Profile, Timing, Handle, Matches, Package])
def test_the_public_attributes_are_those_listed(kind):
    assigned = re.findall(r"self\.([a-z]\w*)(?::.*)? = ", inspect.getsource(kind))
    names = {*vars(kind), *inspect.get_annotations(kind), *assigned}
    found = sorted(spelled(name, vars(kind).get(name)) for name in names if name[0] != "_")
    listed = [] if kind is Package else first_column("docs/api.md", kind.__name__)
    assert [re.sub(r"self(, )?", "", name) for name in found] == listed
