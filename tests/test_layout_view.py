"""show_layout's offsets, strides and cache lines against NumPy's own memory."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest

import tractlab as tl
from tests import window_cells
from tractlab.views.layout_memory import LAYOUTS, Tensor

SHAPE = (2, 6, 5, 7)


def offsets(layout):
    """Each logical element's place in the memory that `convert_layout` makes."""
    numbers = np.arange(1, 1 + np.prod(SHAPE), dtype="float32").reshape(SHAPE)
    memory = tl.convert_layout(numbers, "NCHW", layout).ravel()
    return np.argsort(memory)[-numbers.size :].reshape(SHAPE)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("index", "axes"),
    [
        ("...", (0, 1, 2, 3)),
        ("::-1, 1:4, ::2", (0, 1, 3, 2)),
        ("..., -2:0:-2", (3, 0, 2, 1)),
        (":, 1::4", (0, 1, 2, 3)),
    ],
)
def test_views_lie_where_numpy_puts_them(layout, index, axes):
    right = eval(f"x[{index}]", {"x": offsets(layout)}).transpose(axes)
    tensor = Tensor.parse(SHAPE, np.dtype("float32"), index, str(axes))
    for at in np.ndindex(right.shape):
        source = tensor.source(at)
        assert tensor.offset(layout, source) == right[at]
        assert tensor.element(layout, right[at]) == source and tensor.index(source) == at
    row = tl.show_layout(SHAPE, index=index, transpose=axes).table().set_index("layout").loc[layout]
    steps = [np.unique(np.diff(right, axis=axis)) for axis in range(4)]
    assert (row["offset"], row["strides"]) == (right.flat[0], tuple(s[0] if s.size == 1 else None for s in steps))


@pytest.mark.parametrize("overlay", ["window", "threads_width", "threads_channels"])
def test_cache_lines_are_counted(overlay):
    padding = ((1, 0), (0, 2))
    windows = window_cells.windows(SHAPE[2:], (2, 3), (1, 2), (2, 1), padding)
    outputs = [(c, at) for c, at in itertools.product(range(SHAPE[1]), windows)]
    if overlay == "threads_channels":
        outputs.sort(key=lambda output: output[::-1])
    threads = outputs[outputs.index((1, (2, 1))) :][: 1 if overlay == "window" else 32]
    cells = {(0, c, *cell) for c, at in threads for cell in window_cells.inside(windows[at], SHAPE[2:])}
    pool = tl.Pool("max", (2, 3), (1, 2), padding, dilation=(2, 1))
    table = tl.show_layout(SHAPE, pool, overlay=overlay, at=(0, 1, 1, 2), line_bytes=32).table()
    assert list(table["cells_read"]) == [len(cells)] * 3
    assert list(table["cache_lines"]) == [len({at[cell] // 8 for cell in cells}) for at in map(offsets, LAYOUTS)]


def test_the_shape_is_read_in_the_layout_of_the_pool():
    assert tl.show_layout((5, 7, 3), tl.Pool("max", 2, layout="HWC")).table()["shape"][0] == (1, 3, 5, 7)


def test_a_large_tensor_makes_a_small_picture(tmp_path):
    view = tl.show_layout((32, 64, 1024, 1024), overlay="threads_channels")
    assert len(view.picture()) < 200_000
    ElementTree.parse(view.save(tmp_path / "a.svg"))
    with pytest.raises(tl.TractlabError, match="measure at most"):
        view.measure("cpu")


def test_measure_times_each_layout_and_conversion(device):
    table = tl.show_layout((1, 6, 8, 8)).measure(device, budget=0)
    assert [work.split()[-1] for work in table["work"]] == [*LAYOUTS, "NHWC", "NCHW"]
    assert set(table["device"]) == {device} and (table["time_us"] > 0).all()


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"shape": (4, 4)}, "must be"),
        ({"shape": (2**20,) * 4}, "smaller"),
        ({"index": "3"}, "picks nothing"),
        ({"index": "::0"}, "cannot be 0"),
        ({"index": "x"}, "not a slice"),
        ({"transpose": (0, 1, 1, 2)}, "once"),
        ({"dtype": "words"}, "NumPy type"),
        ({"overlay": "warp"}, "threads_width"),
    ],
)
def test_bad_input_is_explained(options, says):
    with pytest.raises(tl.TractlabError, match=says):
        tl.show_layout(**options)
