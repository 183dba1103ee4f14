"""The examples in the docs run, and their links lead somewhere."""

import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tractlab as tl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("TRACTLAB_CACHE_DIR", str(tmp_path / "cache"))
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(examples(page))], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_annotation_evaluates_so_that_jupyter_can_show_signatures():
    unresolved = []
    for found in pkgutil.walk_packages(tl.__path__, "tractlab."):
        values = vars(importlib.import_module(found.name)).values()
        own = [value for value in values if getattr(value, "__module__", None) == found.name]
        for each in own + [member for cls in filter(inspect.isclass, own) for member in vars(cls).values()]:
            try:
                getattr(inspect.unwrap(each), "__annotations__", None)
            except NameError as error:
                unresolved.append(f"{found.name}: {error}")
    assert not unresolved
