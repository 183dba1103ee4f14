"""show_pool under a mouse and a keyboard, against the oracle."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests import oracle, window_cells

X = np.random.default_rng(0).permutation(2 * 56).reshape(1, 2, 7, 8)
SETUP = f"x = np.array({X.tolist()}, 'float32')\n"
AWKWARD = {"kernel": (3, 2), "stride": (2, 3), "dilation": (1, 2), "padding": ((1, 0), (0, 2)), "ceil_mode": True}


def cell(view, side, index):
    return view.locator(f'[data-key="{side}:{",".join(map(str, index))}"]')


def marked(view, side, *names):
    found = view.locator("[data-mark]").evaluate_all("all => all.map((m) => [m.dataset.mark, m.dataset.of])")
    keys = [key.split(":") for name, key in found if name in names]
    return {tuple(map(int, index.split(","))) for where, index in keys if where == side}


def shown(view, side, index):
    """The number drawn in a cell."""
    return cell(view, side, index).evaluate(
        """(cell) => {
            const box = cell.getBBox(), within = (v, low, size) => low < v && v < low + size;
            return [...cell.ownerSVGElement.querySelectorAll("text")].find((text) =>
                within(text.getAttribute("x"), box.x, box.width) && within(text.getAttribute("y"), box.y, box.height)
            ).textContent;
        }"""
    )


def test_hover_shows_taps_winners_and_readers_without_python(notebook):
    view = notebook.show(f"{SETUP}view = tl.show_pool(tl.Pool('max', **{AWKWARD}), x); view")
    windows, plane = window_cells.windows((7, 8), **AWKWARD), X[0, 0]
    notebook.page.evaluate(
        """() => {
            window.sent = 0;
            const kernel = window.jupyterapp.shell.currentWidget.sessionContext.session.kernel;
            kernel.anyMessage.connect((_, { direction }) => (window.sent += direction === "send"));
        }"""
    )
    assert view.locator('[data-key^="out:"]').count() == len(windows)
    for at, cells in windows.items():
        cell(view, "out", at).hover()
        expect(view.locator("output")).to_contain_text(f"output {list(at)}")
        assert marked(view, "in", "tap", "winner") == set(cells)
        if real := window_cells.inside(cells, plane.shape):
            winner = max(real, key=plane.__getitem__)
            assert marked(view, "in", "winner") == {winner} and shown(view, "out", at) == str(plane[winner])
    for index in [(1, 3), (3, 2), (2, 1), (-1, 0), (7, 8)]:
        cell(view, "in", index).hover()
        expect(view.locator("output")).to_contain_text(str(list(index)))
        assert marked(view, "out", "tap") == {at for at, cells in windows.items() if index in cells}
    assert notebook.page.evaluate("window.sent") == 0
    kinds = [(0, 0), (2, 1), (-1, 0), (0, 8), (7, 0)]
    looks = {cell(view, "in", index).evaluate("(cell) => getComputedStyle(cell).stroke") for index in kinds}
    assert len(looks) == len(kinds)


def test_controls_change_the_pool_and_explain_the_impossible(notebook):
    view = notebook.show(f"{SETUP}view = tl.show_pool(tl.Pool('max', 2), x); view")
    view.locator("[name=kind]").select_option("avg")
    edits = {"kernel H": 3, "stride W": 3, "dilation W": 2, "before H": 1, "after W": 2, "channel": 1}
    for name, value in edits.items():
        view.locator(f"[name='{name}']").fill(str(value))
    view.locator("[name=ceil_mode]").check()
    view.locator("[name=count_include_pad]").check()
    expect(view.locator(".tl-heading")).to_contain_text("count_include_pad=True")
    same = f"view.pool == tl.Pool('avg', count_include_pad=True, **{AWKWARD})"
    assert notebook.ask(same)
    expect(view.locator(".tl-formulas")).to_contain_text("H: ceil((7 + 1 + 0 - 3) / 2) + 1 = 4")
    windows = window_cells.windows((7, 8), **AWKWARD)
    sums, means = (oracle.pool(kind, X * 1.0, count_include_pad=True, **AWKWARD)[0][0, 1] for kind in ("sum", "avg"))
    for at in [(0, 0), (1, 1), (3, 2)]:
        cell(view, "out", at).hover()
        total, divisor = sums[at], round(sums[at] / means[at])
        expect(view.locator("output")).to_contain_text(f"= {total:g} / {divisor} =")
        assert float(shown(view, "out", at)) == pytest.approx(total / divisor, rel=0.01)

    view.locator("[name='kernel H']").fill("30")
    expect(view.get_by_role("alert")).to_contain_text("does not fit the padded input 8x10")
    assert notebook.ask(same)
    view.locator("[name='kernel H']").fill("3")
    expect(view.get_by_role("alert")).to_be_hidden()

    view.locator("[name=mode]").select_option("coverage")
    expect(view).to_contain_text("how many windows read it")
    for index in [(1, 3), (2, 0), (2, 1)]:
        assert int(shown(view, "in", index)) == sum(index in cells for cells in windows.values())


def test_keys_and_play_walk_the_window(notebook):
    view = notebook.show(f"{SETUP}view = tl.show_pool(tl.Pool('sum', **{AWKWARD}), x); view")
    windows = window_cells.windows((7, 8), **AWKWARD)
    cell(view, "out", (0, 0)).click()
    for key, at in [("Right", (0, 1)), ("Down", (1, 1)), ("Left", (1, 0)), ("Left", (1, 0)), ("Up", (0, 0))]:
        notebook.page.keyboard.press(f"Arrow{key}")
        expect(view.locator("output")).to_contain_text(f"output {list(at)}")
        assert marked(view, "in", "tap") == set(windows[at])
    view.get_by_role("button", name="Play").click()
    expect(view.locator("output")).not_to_contain_text("output [0, ")
    view.get_by_role("button", name="Pause").click()
    assert marked(view, "in", "tap") == set(windows[tuple(notebook.ask("view.cursor"))])


def test_two_settings_are_hovered_together(notebook):
    view = notebook.show("view = tl.show_pool(tl.Pool('max', 3, 2, 'same'), (6, 6)); view")
    view.get_by_role("button", name="Compare").click()
    sections = view.locator("section")
    cell(sections.nth(1), "out", (2, 0)).hover()
    expect(sections.first.locator("output")).to_contain_text("output [2, 0]")
    for section, pads in zip(sections.all(), [(0, 1), (1, 0)]):
        cells = window_cells.windows((6, 6), (3, 3), (2, 2), (1, 1), (pads, pads))[2, 0]
        assert marked(section, "in", "tap", "winner") == set(cells)
    assert notebook.ask("[view.pool.padding, view.beside.padding]") == ["same_upper", "same_lower"]


def test_the_zoom_follows_the_overview_and_the_keys(notebook):
    view = notebook.show("view = tl.show_pool(tl.Pool('max', 3, 2, 1), (1, 64, 1024, 1024)); view")
    view.locator('[data-key="overview:in"]').click(position={"x": 96, "y": 32})
    expect(cell(view, "out", (0, 0))).to_have_count(0)
    row, column = notebook.ask("view.cursor")
    assert abs(row - 128) < 8 and abs(column - 384) < 8
    for _ in range(7):
        notebook.page.keyboard.press("ArrowRight")
    expect(view.locator("output")).to_contain_text(f"output [{row}, {column + 7}]")
    rows, columns = (window_cells.slide(1024, 3, 2, 1, (1, 1), False)[o] for o in (row, column + 7))
    assert marked(view, "in", "tap", "winner") == {(h, w) for h in rows for w in columns}


def test_a_volume_is_walked_by_slice(notebook):
    view = notebook.show("tl.show_pool(tl.Pool('sum', 2, layout='NCDHW'), (8, 4, 4))")
    for _ in range(3):
        view.get_by_role("button", name="Next slice").click()
    expect(view.locator("output")).to_contain_text("output [3, 0, 0]")
    cells = window_cells.windows((8, 4, 4), (2,) * 3, (2,) * 3, (1,) * 3, [(0, 0)] * 3)[3, 0, 0]
    assert marked(view, "in", "tap") == set(cells)
