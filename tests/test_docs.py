"""The examples in the docs run, and their links resolve."""

import re
import shlex
from pathlib import Path

import pytest

import pathkin
from pathkin.cli import main

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda p: p.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for number, example in enumerate(extract_examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), namespace)


def test_guide_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, namespace = (ROOT / "docs/guide.md").read_text("utf-8"), {}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", guide, re.M | re.S):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.splitlines():
            _, *arguments = shlex.split(line, comments=True)
            assert arguments[0] == "serve" or main(arguments) == 0, line
    model = pathkin.load("shop.pathkin")
    assert (model.has_user("ann@example.com"), model.info()["events"]) == (False, 5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked_page = page.parent / target if target else page
        assert linked_page.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_page.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
