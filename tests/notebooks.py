"""Runs the notebooks. `python -m tests.notebooks [FILE ...]` refreshes their stored outputs."""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(path):
    """The notebook after a run from top to bottom in an empty folder."""
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as folder:
        # With stored widget state, an export would show the widgets only where it can load their code.
        client = NotebookClient(notebook, timeout=280, store_widget_state=False, record_timing=False)
        client.execute(cwd=folder, env={**os.environ, "PYTHONPATH": str(ROOT)})
    return notebook


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def refresh(path):
    """Stored outputs keep only the pictures: JupyterLab shows an error for a widget whose kernel is gone."""
    notebook = execute(path)
    for output in outputs(notebook):
        output.get("data", {}).pop(WIDGET, None)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sys.argv[1:] or NOTEBOOKS:
        refresh(path)
