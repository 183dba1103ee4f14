"""Every notebook runs from top to bottom, and its export shows a picture for each widget."""

import base64
from urllib.parse import unquote

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter

from tests.notebooks import NOTEBOOKS, WIDGET, execute, outputs

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def is_picture(output):
    """Whether an exported output shows something with no script and no network."""
    for image in output.select("img[src^='data:image/svg']"):
        head, _, data = image["src"].partition(",")
        return "<text" in (base64.b64decode(data).decode() if "base64" in head else unquote(data))
    return bool(output.select("svg text, img[src^='data:'], table"))


@each_notebook
def test_it_runs_and_exports_with_pictures(path):
    notebook = execute(path)
    page = BeautifulSoup(HTMLExporter().from_notebook_node(notebook)[0], "html.parser")
    exported, made = page.select(".jp-OutputArea-output"), outputs(notebook)
    assert len(exported) == len(made) and not page.select(".jupyter-widgets")
    widgets = [shown for shown, output in zip(exported, made) if WIDGET in output.get("data", ())]
    assert all(map(is_picture, widgets)) and any(map(is_picture, exported))


@each_notebook
def test_its_stored_outputs_are_small_and_need_no_kernel(path):
    stored = outputs(nbformat.read(path, 4))
    assert stored and not any(WIDGET in output.get("data", ()) for output in stored), "run python -m tests.notebooks"
    assert path.stat().st_size < 600_000
