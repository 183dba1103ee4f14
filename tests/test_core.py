import itertools
import subprocess
import sys

import numpy as np
import pytest

import tractlab as tl
from tractlab.core.layout import Layout
from tractlab.core.view import View
from tractlab.core.window import Window


def test_an_axis_agrees_with_listing_every_tap():
    for size, kernel, stride, dilation, before, after, ceil in itertools.product(
        (1, 4, 7), (1, 2, 3), (1, 2, 3), (1, 2), (0, 1, 4), (0, 2), (False, True)
    ):
        extent = (kernel - 1) * dilation + 1
        if size + before + after < extent:
            continue
        (axis,) = Window.resolve([size], kernel, stride, [(before, after)], dilation, ceil)
        starts = list(range(-before, size + after - extent + 1 + (stride - 1) * ceil, stride))
        starts = starts[:-1] if ceil and starts[-1] >= size else starts
        cells = [[start + tap * dilation for tap in range(kernel)] for start in starts]
        assert [list(axis.span(o)) for o in range(axis.out)] == [[c for c in row if 0 <= c < size] for row in cells]
        assert list(axis.interior) == [o for o, row in enumerate(cells) if row[0] >= 0 and row[-1] < size]
        assert axis.overhang == max(0, cells[-1][-1] + 1 - size - after)
        for tap in range(kernel):
            assert list(axis.outputs(tap)) == [o for o, row in enumerate(cells) if 0 <= row[tap] < size]


def test_a_view_reshapes_without_a_copy_exactly_when_numpy_does():
    rng, memory = np.random.default_rng(0), np.arange(2 * 3 * 4 * 6, dtype=np.int32)
    for _ in range(300):
        steps = tuple(slice(None, None, int(step)) for step in rng.choice([1, 1, 1, 2, -1], 4))
        array = memory.reshape(2, 3, 4, 6)[steps].transpose(rng.permutation(4) if rng.random() < 0.5 else range(4))
        first = int(rng.choice([n for n in range(1, array.size + 1) if array.size % n == 0]))
        wanted = array.reshape(first, 1, -1)
        view = View.of(array).reshaped(wanted.shape)
        assert (view is not None) == np.shares_memory(wanted, memory)
        if view:
            assert (view.over(memory, array.ctypes.data - memory.ctypes.data) == wanted).all()


def test_a_rank_that_does_not_fit_names_the_layouts_that_would():
    with pytest.raises(tl.TractlabError, match=r"NCHW has 4 axes.*CHW, HWC, NCW, NWC"):
        Layout.parse("nchw").check((3, 8, 8))


def test_every_public_name_exists():
    fixed = "devices load zoo diff compare max_pool avg_pool sum_pool lp_pool Pool to_device convert_layout tune "
    fixed += "explore show_pool show_layout tuner testing backend TractlabError"
    assert set(fixed.split()) <= set(tl.__all__)
    assert all(getattr(tl, name) is not None for name in tl.__all__)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("", "numpy llvmlite onnx pandas matplotlib socket"),
        ("tl.max_pool([[[[1.0]]]], 1)", "onnx onnxruntime pandas matplotlib pyopencl cuda"),
        ("tl.zoo.tiny_cnn().compile('cpu')", "pandas matplotlib pyopencl cuda"),
    ],
)
def test_a_call_imports_only_what_it_needs(code, absent):
    script = f"import sys, tractlab as tl\n{code}\nprint(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not set(absent.split()) & set(loaded)


@pytest.mark.parametrize(
    ("actual", "wanted", "message"),
    [
        ([1.0, 2.0], [1.0, 2.0, 3.0], "size mismatch: got shape 2, expected 3"),
        ([[1.0, 2.5], [3.1, 4.0]], [[1.0, 2.0], [3.0, 4.0]], r"worst at \(0, 1\): got 2.5, expected 2.0, error 0.5"),
        ([np.nan, 1.0], [0.0, 1.0], "got nan, expected 0.0"),
        ([0.0, 1.0], [np.nan, 1.0], "got 0.0, expected nan"),
        ([1e30, 1.0], [np.inf, 1.0], "expected inf"),
        ([2**62 + 1], [2**62], "1 of 1 elements differ"),
    ],
)
def test_a_comparison_says_what_differs(actual, wanted, message):
    with pytest.raises(AssertionError, match=message):
        tl.testing.assert_close(actual, wanted)
    tl.testing.assert_close(wanted, wanted)
