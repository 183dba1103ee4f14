"""How quickly tl.explore opens and pans in a real JupyterLab, and how well step times add up to a run.

`python -m benchmarks.explore` needs Chromium. `--steps` measures only the step times, with no browser, and
`--screenshots FOLDER` saves the view in both themes instead.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import tractlab as tl

MODELS = {"Inception v3": "tl.zoo.inception_v3()", "5,000 nodes": "tall(500)"}

WATCH = """() => {
    const start = performance.now();
    window.opened = new Promise((resolve) => new MutationObserver((_, observer) => {
        observer.disconnect();
        requestAnimationFrame(() => resolve(performance.now() - start));
    }).observe(document.body, { subtree: true, attributeFilter: ["data-drawn"] }));
}"""

# The frames per second while the wheel moves the graph in every frame.
PAN = """(canvas) => new Promise((resolve) => {
    canvas.focus();
    const start = performance.now();
    let frames = 0;
    const step = () => {
        const deltaY = frames % 60 < 30 ? 9 : -9;
        canvas.dispatchEvent(new WheelEvent("wheel", { deltaX: deltaY / 9, deltaY, cancelable: true }));
        if (++frames < 90) requestAnimationFrame(step);
        else resolve(1000 * frames / (performance.now() - start));
    };
    requestAnimationFrame(step);
})"""


def opening(notebook):
    """Seconds from running the cell until the graph is on the canvas."""
    notebook.run("None")
    notebook.page.wait_for_timeout(500)
    notebook.page.evaluate(WATCH)
    notebook.run("view = tl.explore(model)\nview")
    return notebook.page.evaluate("window.opened") / 1e3


def browser(notebook):
    notebook.run("import json\nfrom tests.explored import tall")
    print("model         first ms  again ms  sent kB  weights kB  fps near  fps, all in view")
    for name, source in MODELS.items():
        notebook.run(f"model = {source}")
        first, *again = (opening(notebook) for _ in range(4))
        sent = notebook.ask("len(json.dumps(view.get_state()))")
        weights = notebook.ask("sum(w.nbytes for w in model.graph.constants.values())")
        canvas = notebook.page.locator(".tl-graph-canvas")
        near = canvas.evaluate(PAN)
        notebook.page.get_by_role("button", name="Show everything").click()
        figures = 1e3 * first, 1e3 * statistics.median(again), sent / 1e3, weights / 1e3, near, canvas.evaluate(PAN)
        print(f"{name:12}", *(f"{figure:9,.0f}" for figure in figures))


def steps():
    print("model         device  threads   run ms  steps ms  steps / run")
    devices = tl.devices().query("available and (name == 'cpu' or kind == 'gpu')")["name"]
    for model in (tl.zoo.inception_v3(), tl.zoo.resnet18(), tl.zoo.tiny_cnn()):
        for device, threads in [("cpu", 1), *((device, None) for device in devices)]:
            profile = model.profile(device=device, threads=threads)
            figures = 1e3 * profile.run.median, 1e3 * profile.total, profile.total / profile.run.median
            print(f"{model.graph.name:13} {device:7} {threads or 'all':>7}", *(f"{x:9.3f}" for x in figures))


def screenshots(notebook, folder):
    folder.mkdir(parents=True, exist_ok=True)
    notebook.resize(1280)
    view = notebook.show(
        "rings = np.cos(np.multiply.outer([9, 18, 36], np.hypot(*np.mgrid[-1:1:299j, -1:1:299j])))[None]\n"
        "view = tl.explore(tl.zoo.inception_v3(), rings, color='time')\n"
        "view.selection = 'Mixed_5b/avgpool'\nview"
    )
    for part in (".tl-maps img", ".tl-timeline rect"):
        view.locator(part).first.wait_for()
    for theme in ("light", "dark"):
        notebook.theme(theme)
        view.screenshot(path=folder / f"explore-{theme}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", action="store_true")
    parser.add_argument("--screenshots", type=Path)
    options = parser.parse_args()
    if options.steps:
        steps()
    else:
        from tests.browser.lab import open_notebook

        with tempfile.TemporaryDirectory() as folder, open_notebook(folder) as notebook:
            screenshots(notebook, options.screenshots) if options.screenshots else browser(notebook)
