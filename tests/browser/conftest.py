"""One JupyterLab, browser and kernel serve all the tests in this folder."""

from pathlib import Path

import pytest

from tests.browser.lab import CHROMIUM, open_notebook


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.xdist_group("browser"))


# Playwright holds the thread's event loop while it is open, so it must close before tests elsewhere need one.
@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("the browser tests need chromium or google-chrome on PATH")
    with open_notebook(tmp_path_factory.mktemp("lab")) as notebook:
        yield notebook


@pytest.fixture
def notebook(lab):
    """A `Notebook` in the light theme. The test fails if the page throws or reaches for another host."""
    lab.theme("light")
    lab.resize(1200)
    lab.errors.clear()
    yield lab
    assert not lab.errors
