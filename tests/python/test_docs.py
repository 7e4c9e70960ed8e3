"""The examples in the README and the manual run, and their links lead somewhere."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_readme_example(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    script = tmp_path / "example.py"
    script.write_text(example)
    assert runpy.run_path(str(script))["x"].shape == (100_000,)


def test_deployment_example(tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert (tmp_path / "model.tfp").exists()


def test_explain_example():
    failed, attempted = doctest.testfile(str(ROOT / "docs/using.md"), module_relative=False)
    assert (failed, attempted) == (0, 3)


def test_debugging_examples(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/debugging.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    runpy.run_path("model.py")
    shown = re.findall(r"```text\n(.*?)```", page, re.S)
    printed = capsys.readouterr().out
    assert len(shown) == 4
    assert doctest.OutputChecker().check_output("...".join(shown), printed, doctest.ELLIPSIS), (
        printed
    )
    assert Path("plan.html").read_text().startswith("<!doctype html>")


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
