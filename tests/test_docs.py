"""The examples in the docs run, at a small budget, and the API reference is up to date."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

import lhcml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "guide.md"]
SMALLER = {r"minutes=[\d.]+": "steps=20", r"\d+_000(_000)?": "1200", r"jets=3\b": "jets=5"}


@pytest.mark.usefixtures("rough_estimates")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(
        re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    )
    for pattern, small in SMALLER.items():
        code = re.sub(pattern, small, code)
    exec(code, {})
    assert (tmp_path / "generated.root").exists()


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("data/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_api_reference_follows_the_docstrings():
    built = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["reference"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == built, "run make docs"


def test_doctests():
    package = Path(lhcml.__file__).parent
    paths = [path for path in package.rglob("*.py") if ">>> " in path.read_text(encoding="utf-8")]
    assert len(paths) > 2
    for path in paths:
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        assert doctest.testmod(importlib.import_module(name)).failed == 0, name
