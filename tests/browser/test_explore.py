"""The explorer in JupyterLab, and its report with no kernel."""

from collections import Counter

import pytest
from playwright.sync_api import expect

from tests.explored import HOSTILE

OPEN = "from tests.explored import *\nmodel, x = block(pool=HOSTILE)\nview = tl.explore(model, x, device='cpu')\nview"
ROW = 70


def search(view, text):
    view.get_by_role("searchbox").fill(text)
    view.get_by_role("searchbox").press("Enter")


def middle_color(view):
    """The fill of the box at the canvas's middle height: the commonest colour there but for the paper's."""
    script = """async (canvas) => {
        for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
        return [...canvas.getContext("2d").getImageData(0, canvas.height / 2 - 15, canvas.width, 1).data];
    }"""
    pixels = view.locator(".tl-graph-canvas").evaluate(script)
    return Counter(zip(pixels[::4], pixels[1::4], pixels[2::4])).most_common(2)[1][0]


def stays_text(page, view):
    expect(view.locator(".tl-name")).to_have_text(HOSTILE)
    assert page.evaluate("window.hacked") is None and not view.locator("img[src='x']").count()


def test_search_click_and_recolour(notebook):
    view = notebook.show(OPEN)
    canvas, name = view.locator(".tl-graph-canvas"), view.locator(".tl-name")
    search(view, "onerror")
    stays_text(notebook.page, view)
    assert notebook.ask("view.selection") == HOSTILE
    expect(view.locator(".tl-maps img")).to_have_count(12)
    view.locator(".tl-maps img").first.click(position={"x": 2, "y": 2})
    expect(view.locator(".tl-receptive")).to_contain_text("x[0:1, 0:3, 0:3, 0:3]")

    notebook.ask("setattr(view, 'selection', 'cosine')")
    expect(name).to_have_text("cosine")
    expect(view.locator(".tl-note")).to_contain_text("no kernel")
    by_op = middle_color(view)
    view.locator("select[name=color]").select_option("memory")
    expect(view.locator(".tl-legend")).to_contain_text("Size of the outputs")
    by_memory = middle_color(view)
    assert by_op[2] < by_op[1] and by_memory[1] < by_memory[2]  # yellow, then purple
    notebook.theme("dark")
    assert sum(middle_color(view)) < sum(by_memory) / 2

    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] / 2, "y": box["height"] / 2 - ROW})
    expect(name).to_have_text("sine")
    canvas.press("ArrowUp")
    stays_text(notebook.page, view)
    for button, opened in (("Window", "PoolView"), ("Layout", "LayoutView"), ("Tuner", "Tuner")):
        view.get_by_role("button", name=button, exact=True).click()
        expect(notebook.page.get_by_role("button", name=f"Close the {button.lower()}")).to_be_visible()
        assert notebook.ask("type(view._frame.children[1]).__name__") == opened
    assert notebook.ask("view._frame.children[1].shape") == [1, 12, 12, 24]  # channels last, as in the plan
    notebook.page.get_by_role("button", name="Close the tuner").click()
    expect(notebook.page.locator(".tl")).to_have_count(1)


def test_switching_a_nodes_device_updates_the_copies(notebook):
    view = notebook.show(OPEN)
    others = [name for name in notebook.ask("view.answer_devices()") if name != "cpu"]
    if not others:
        pytest.skip("there is only the CPU")
    view.get_by_role("button", name="Plan").click()
    search(view, "maxpool")
    expect(view.locator(".tl-timeline rect").first).to_be_attached()
    expect(view.locator("rect[data-name^=CopyTo]")).to_have_count(0)
    view.locator("select[name=place]").select_option(others[0])
    expect(view.locator("rect[data-name^=CopyTo]")).to_have_count(2)
    expect(view.locator(".tl-side")).to_contain_text("place= put it there")
    assert notebook.ask("view.place") == {HOSTILE: others[0]}
    search(view, "copytohost")
    expect(view.locator(".tl-side h3")).to_have_text("CopyToHost")
    search(view, "relu")
    view.locator("select[name=precision]").select_option("float16")
    view.locator("select[name=device]").select_option(others[0])
    expect(view.locator(".tl-side")).to_contain_text(f"{others[0]}, float16")


def test_long_names_fit_the_panel_of_a_narrow_window_and_profile_colours_by_time(notebook):
    notebook.resize(900)
    view = notebook.show(
        "from tests.explored import *\ntl.explore(block(pool='encoder/layer.0;' * 12)[0], device='cpu')"
    )
    search(view, "encoder")
    expect(view.locator(".tl-histogram")).to_be_attached()
    assert view.locator(".tl-side").evaluate("(side) => side.scrollWidth <= side.clientWidth")
    assert view.locator(".tl-name").bounding_box()["height"] < 60
    view.get_by_role("button", name="Profile").click()
    expect(view.locator(".tl-legend")).to_contain_text("Time")


def test_a_model_that_cannot_run_shows_why(notebook):
    view = notebook.show("from tests.explored import *\ntl.explore(blocked())")
    view.get_by_role("button", name="mystery", exact=True).first.click()
    expect(view.locator(".tl-side .tl-error")).to_contain_text("Cannot run")


def test_a_subgraph_opens_under_the_graph(notebook):
    view = notebook.show("from tests.explored import *\ntl.explore(branching(), device='cpu')")
    search(view, "choice")
    view.get_by_role("button", name="else_branch").click()
    inner = notebook.page.locator(".tl-explore").nth(1)
    search(inner, "mul")
    expect(inner.locator(".tl-side h3")).to_have_text("Mul")
    expect(inner.locator(".tl-histogram")).to_be_visible()


def test_the_report_works_offline(notebook, tmp_path):
    notebook.run(f"{OPEN}.save({str(tmp_path / 'report.html')!r})")
    with notebook.page.context.browser.new_context(offline=True) as context:
        page, trouble = context.new_page(), []
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        view = page.locator(".tl")
        expect(view.locator(".tl-side")).to_contain_text("plain run")
        view.get_by_role("button", name="Plan").click()
        view.locator("select[name=color]").select_option("time")
        expect(view.locator(".tl-legend")).to_contain_text("Time")
        search(view, "onerror")
        stays_text(page, view)
        expect(view.locator(".tl-histogram")).to_be_visible()
        expect(view.locator(".tl-side")).to_contain_text("GB/s")
        assert not trouble and not view.locator(".tl-error:visible").count()
