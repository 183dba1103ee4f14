"""A real JupyterLab on the loopback interface, with one notebook open in a headless Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PATIENCE_S = 120
"""How long anything may take. Every wait ends on a condition, so only a failure waits this long."""

_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}
_PANEL = "window.jupyterapp.shell.currentWidget"


class Notebook:
    """`page` is Playwright's. `errors` holds the page's uncaught exceptions and its requests to other hosts."""

    def __init__(self, page, origin):
        self.page, self.errors = page, []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        local = (origin, "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(local) or self.errors.append(request.url))

    def run(self, code):
        """Run `code` in the notebook's one cell, in place of what was there, and give the locator of its output."""
        self.page.evaluate(
            f"""async (code) => {{
                {_PANEL}.content.activeCellIndex = 0;
                {_PANEL}.content.activeCell.model.sharedModel.setSource(code);
                await window.jupyterapp.commands.execute("notebook:run-cell");
            }}""",
            code,
        )
        outputs = self.page.evaluate(f"{_PANEL}.content.widgets[0].model.toJSON().outputs")
        failures = ["\n".join(output["traceback"]) for output in outputs if output["output_type"] == "error"]
        assert not failures, failures[0]
        return self.page.locator(".jp-Cell-outputArea").first

    def show(self, code):
        """Run a cell that ends in a widget, and give the locator of that widget once it is drawn."""
        view = self.run(code).locator(".tl").first
        view.wait_for()
        return view

    def ask(self, expression):
        """The value of a Python expression in the kernel, through JSON. The cell's output stays as it is."""
        reply = self.page.evaluate(
            f"""async (value) => {{
                const request = {{ code: "", silent: true, user_expressions: {{ value }} }};
                const reply = await {_PANEL}.sessionContext.session.kernel.requestExecute(request).done;
                return reply.content.user_expressions.value;
            }}""",
            f"__import__('json').dumps(({expression}), default=repr).encode().hex()",
        )
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def theme(self, name):
        """Switch JupyterLab to `"light"` or `"dark"`."""
        theme = f"JupyterLab {name.title()}"
        if self.page.evaluate("document.body.dataset.jpThemeName") != theme:
            self.page.evaluate("(theme) => window.jupyterapp.commands.execute('apputils:change-theme', {theme})", theme)
            self.page.wait_for_selector(f"body[data-jp-theme-name='{theme}']", state="attached")
            self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def resize(self, width, height=1400):
        self.page.set_viewport_size({"width": width, "height": height})


@contextmanager
def open_notebook(folder):
    """A `Notebook` whose kernel has imported `tl` and `np`. Everything it writes goes under `folder`."""
    expect.set_options(timeout=PATIENCE_S * 1000 / 4)
    with _server(Path(folder)) as (origin, token), sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*quiet, "--disable-gpu"])
        page = browser.new_page(viewport={"width": 1200, "height": 1400})
        page.set_default_timeout(PATIENCE_S * 1000)
        notebook = Notebook(page, origin)
        page.goto(f"{origin}doc/tree/test.ipynb?token={token}")
        ready = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.connectionStatus"
        page.wait_for_function(f"() => {ready} === 'connected'", polling=200)
        page.wait_for_selector("#jupyterlab-splash", state="detached")
        page.evaluate("window.jupyterapp.restored.then(() => window.jupyterapp.shell.collapseLeft())")
        notebook.run("import numpy as np, tractlab as tl")
        page.set_default_timeout(PATIENCE_S * 1000 / 3)
        yield notebook
        browser.close()


@contextmanager
def _server(folder):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel), folder / "test.ipynb"
    )
    for name, values in _SETTINGS.items():
        path = folder / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    homes = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "run",
        "IPYTHONDIR": "ipy",
    }
    environment = {**os.environ, **{name: str(folder / home) for name, home in homes.items()}}
    environment |= {"PYTHONPATH": str(ROOT), "JUPYTER_TOKEN": secrets.token_hex()}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--expose-app-in-browser",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LanguageServerManager.autodetect=False",
    ]
    log = folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + PATIENCE_S
            while "is running at" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            about = json.loads((folder / "run" / f"jpserver-{server.pid}.json").read_text())
            yield about["url"], about["token"]
        finally:
            server.terminate()
