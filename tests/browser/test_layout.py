"""show_layout under a mouse."""

import numpy as np
from playwright.sync_api import expect


def test_hover_controls_and_measure(notebook):
    view = notebook.show("view = tl.show_layout((1, 6, 4, 5), device='cpu'); view")
    story = view.locator("output")
    view.locator('[data-key="x:0,5,2,3"]').first.hover()
    expect(story).to_contain_text("x[0, 5, 2, 3]")
    stored = [((0, 5, 2, 3), (1, 6, 4, 5)), ((0, 2, 3, 5), (1, 4, 5, 6)), ((0, 1, 2, 3, 1), (1, 2, 4, 5, 4))]
    offsets = [np.ravel_multi_index(*place) for place in stored]
    assert [int(line.split()[-1]) for line in story.text_content().splitlines()[1:]] == offsets
    marks = view.locator("[data-mark]").evaluate_all("all => all.map((mark) => mark.getBBox().x)")
    first = view.locator('[data-key="x:0,0,0,0"]').nth(1).evaluate("(cell) => cell.getBBox().x")
    assert [(x - first) / 20 for x in marks[1:]] == [offset % 32 for offset in offsets]
    view.locator('[data-key="x:0,7,0,0"]').hover()
    expect(story).to_contain_text("zero padding at offset 83")

    view.locator('[data-key="x:0,2,1,1"]').first.click()
    expect(view.locator("[name=c]")).to_have_value("2")
    view.locator("[name=overlay]").select_option("threads_channels")
    expect(view).to_contain_text("one output each, across the channels")
    for lines in notebook.ask("view.table()['cache_lines'].tolist()"):
        expect(view.locator("svg")).to_contain_text(f"{lines} cache lines")

    view.locator("[name=index]").fill(":, :, ::2, ::-1")
    view.locator("[name=transpose]").fill("0, 1, 3, 2")
    right = np.zeros((1, 6, 4, 5), "int8")[:, :, ::2, ::-1].transpose(0, 1, 3, 2).strides
    expect(view.locator("svg")).to_contain_text(f"strides {right}, from offset 4")
    view.locator("[name=index]").fill("9")
    expect(view.get_by_role("alert")).to_contain_text("picks nothing")

    view.get_by_role("button", name="Measure").click()
    expect(view.locator(".tl-timings tr")).to_have_count(6)
    time = view.locator(".tl-timings tr").nth(2).locator("td").nth(1).text_content()
    assert float(time.replace(",", "")) == float(f"{notebook.ask('view.timings.time_us[1].item()'):.3g}")
