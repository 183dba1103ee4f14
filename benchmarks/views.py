"""How quickly show_pool and show_layout open and redraw in a real JupyterLab, and how much they send.

`python -m benchmarks.views` needs Chromium. With `--screenshots FOLDER` it saves each view in both themes instead.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.browser.lab import open_notebook

SMALL = "tl.show_pool(tl.Pool('max', 3, 2, ((1, 0), (0, 1)), ceil_mode=True), (1, 3, 7, 9))"
CASES = {
    "pool, 1x64x1024x1024 array": ("tl.show_pool(tl.Pool('max', 3, 2, 1), x)", "kernel W", "23"),
    "pool, 1x64x1024x1024 shape": ("tl.show_pool(tl.Pool('avg', 3, 1, 1), x.shape)", "kernel W", "53"),
    "pool, 1x3x7x9": (SMALL, "kernel W", "23"),
    "pool, 1x1x14x14 at stride 1": ("tl.show_pool(tl.Pool('avg', 3, 1, 1), (14, 14))", "kernel W", "23"),
    "pool, 1x1x64x64x64": ("tl.show_pool(tl.Pool('max', 3, 1, layout='NCDHW'), (64, 64, 64))", "kernel W", "23"),
    "layout, 1x6x4x4": ("tl.show_layout((1, 6, 4, 4))", "c", "10"),
    "layout, 1x64x1024x1024": ("tl.show_layout(x.shape, overlay='threads_channels')", "c", "10"),
}
SCREENSHOTS = {
    "pool": SMALL,
    "layout": "tl.show_layout((1, 6, 4, 4), at=(0, 1, 1, 1))",
}

# From the edit until the browser has painted the new picture.
REDRAW = """(view, [name, value]) => new Promise((resolve) => {
    const input = view.querySelector(`[name="${name}"]`), old = view.querySelector("svg"), start = performance.now();
    new MutationObserver((_, observer) => {
        if (old.isConnected) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
    }).observe(view, { childList: true, subtree: true });
    input.value = value;
    input.dispatchEvent(new Event("input"));
})"""
COUNT_BYTES = """() => window.jupyterapp.shell.currentWidget.sessionContext.session.kernel.anyMessage.connect(
    (_, { msg, direction }) => direction === "recv" && (window.received += new Blob([JSON.stringify(msg)]).size))"""


def measure(notebook):
    notebook.run("x = np.random.default_rng(0).random((1, 64, 1024, 1024), 'float32')")
    notebook.page.evaluate(COUNT_BYTES)
    print("The first row is the kernel's first widget, so it includes the imports.")
    print(f"{'':30}{'open, ms':>10}{'sent, kB':>10}{'redraw median, ms':>19}{'worst, ms':>11}")
    for name, (code, control, values) in CASES.items():
        notebook.run("pass")
        notebook.page.evaluate("window.received = 0")
        start = time.perf_counter()
        view = notebook.show(code)
        opened, sent = 1e3 * (time.perf_counter() - start), notebook.page.evaluate("window.received") / 1e3
        times = [view.evaluate(REDRAW, [control, value]) for value in values * 5]
        print(f"{name:30}{opened:10.0f}{sent:10.0f}{statistics.median(times):19.0f}{max(times):11.0f}")


def photograph(notebook, folder, cells=SCREENSHOTS):
    notebook.resize(900)
    for theme in ("light", "dark"):
        notebook.theme(theme)
        for name, code in cells.items():
            notebook.show(code).screenshot(path=folder / f"{name}-{theme}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshots", type=Path, metavar="FOLDER")
    target = parser.parse_args().screenshots
    with tempfile.TemporaryDirectory() as scratch, open_notebook(scratch) as opened:
        photograph(opened, target) if target else measure(opened)
