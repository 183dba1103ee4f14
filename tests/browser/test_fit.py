"""In a window 900 px wide, nothing is cut off and no two pieces of text overlap."""

import pytest

FAULTS = """(view) => {
    const within = (a, b) => a.left > b.left - 1 && a.right < b.right + 1 && a.bottom < b.bottom + 1;
    const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
    const texts = [...view.querySelectorAll("text")].map((node) => [node, node.getBoundingClientRect()]);
    const cut = texts.filter(([node, box]) => !within(box, node.ownerSVGElement.getBoundingClientRect()));
    const crowded = texts.filter(([, box], i) => texts.slice(i + 1).some(([, other]) => meet(box, other)));
    const wide = [view, view.closest(".jp-OutputArea-output")].filter((node) => node.scrollWidth > node.clientWidth);
    return [...[...cut, ...crowded].map(([node]) => node.textContent), ...wide.map((node) => node.className)];
}"""


@pytest.mark.parametrize(
    "code",
    [
        "tl.show_pool(tl.Pool('avg', 3, 2, 1, ceil_mode=True), (6, 6), beside=tl.Pool('max', 2), mode='regions')",
        "tl.show_pool(tl.Pool('sum', 3, 1, 1, layout='NCDHW'), (2, 2, 20, 300, 1000), mode='coverage')",
        "tl.show_layout((8, 64, 1024, 1024), overlay='threads_channels', at=(7, 30, 1000, 1000))",
    ],
    ids=["two pools", "volume", "layout"],
)
def test_it_fits(notebook, code):
    notebook.resize(900)
    assert notebook.show(code).evaluate(FAULTS) == []
