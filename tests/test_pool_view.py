"""What show_pool draws and says, with no browser."""

import math
import random
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from PIL import Image

import tractlab as tl
from tests import oracle, window_cells
from tractlab.views.pool_calls import equivalents
from tractlab.views.pool_part import Part
from tractlab.views.pool_scene import _output_sample


def problems(count, largest):
    """Pools of every rank with one channel of input, and its windows."""
    rng = random.Random(0)
    while count:
        rank = rng.choice([1, 2, 2, 3])
        sizes, kernel, stride = ([rng.randint(1, top) for _ in range(rank)] for top in (largest, 4, 3))
        dilation = [rng.choice([1, 1, 1, 2]) for _ in range(rank)]
        padding = [rng.choice([(0, 0), (0, 0), (1, 1), (0, 1), (2, 0), (1, 4)]) for _ in range(rank)]
        kind, ceil_mode, counted = rng.choice(["max", "avg", "sum", "lp"]), rng.random() < 0.5, rng.random() < 0.5
        if windows := window_cells.windows(sizes, kernel, stride, dilation, padding, ceil_mode):
            options = {"dilation": dilation, "ceil_mode": ceil_mode, "count_include_pad": counted}
            pool = tl.Pool(kind, kernel, stride, padding, layout="NC" + "DHW"[-rank:], **options)
            count -= 1
            yield pool, np.random.default_rng(count).integers(-9, 9, sizes).astype("float32"), windows


def expected(pool, plane):
    settings = (pool.kernel, pool.stride, pool.padding, pool.dilation, pool.ceil_mode, pool.count_include_pad)
    return oracle.pool(pool.kind, plane[None, None], *settings)[0]


def test_every_drawn_cell_agrees_with_the_oracle():
    for pool, plane, windows in problems(50, 20):
        cursor = random.Random(plane.size).choice(list(windows))
        part = Part.around(pool, plane, cursor)
        assert cursor in part.results
        drawn, values = set(part.cells()), expected(pool, plane)[0, 0]
        for at, result in part.results.items():
            np.testing.assert_allclose(result.value, values[at], rtol=1e-6)
            real = window_cells.inside(windows[at], plane.shape)
            assert part.is_interior(at) == (real == windows[at])
            assert result.winner == (max(real, key=plane.__getitem__, default=None) if pool.kind == "max" else None)
            assert part.notes() or drawn >= set(windows[at])
        taps = [cell for cells in windows.values() for cell in cells if cell in drawn]
        assert all(part.reads(cell) == taps.count(cell) for cell in list(drawn)[::7])
        for line, out in zip(part.formulas()[1:], np.add(max(windows), 1)):
            assert line.split(";")[0].endswith(f"= {out}")
        ElementTree.fromstring(tl.show_pool(pool, plane).picture())


def test_the_overview_of_the_output_samples_the_real_output():
    plane = np.random.default_rng(0).random((600, 300))
    pool = tl.Pool("avg", 3, 2, ((1, 0), (2, 2)), ceil_mode=True, count_include_pad=True)
    whole = pool(plane[None, None])[0, 0]
    np.testing.assert_allclose(_output_sample(Part.around(pool, plane, (0, 0))), whole[::3, ::2])


def calls(framework):
    """Each offered call, with its input and the right answer. Engines differ on windows that hold no input."""
    for pool, plane, windows in problems(250, 7):
        (call,) = (c for c in equivalents(pool, pool.window((1, 1, *plane.shape))) if c.framework == framework)
        assert bool(call.code) != bool(call.reason)
        if call.code and all(window_cells.inside(cells, plane.shape) for cells in windows.values()):
            yield call.code, plane[None, None], expected(pool, plane)


def test_the_pytorch_call_gives_the_same_result():
    torch = pytest.importorskip("torch")
    offered = list(calls("PyTorch"))
    assert len(offered) > 30
    for code, x, right in offered:
        result = eval(code, {"F": torch.nn.functional, "x": torch.from_numpy(x)})
        np.testing.assert_allclose(result.numpy(), right, rtol=1e-5, err_msg=code)


def test_the_onnx_node_gives_the_same_result():
    x = np.random.default_rng(0).standard_normal((1, 2, 8, 9), "float32")
    for pool in (
        tl.Pool("max", (3, 2), (2, 1), ((1, 0), (0, 1)), dilation=(1, 2), ceil_mode=True),
        tl.Pool("avg", 3, 2, "same_lower", count_include_pad=True),
        tl.Pool("lp", 2, p=3),
    ):
        node = eval(equivalents(pool, pool.window(x.shape))[1].code)
        ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
        model = helper.make_model_gen_version(
            helper.make_graph([node], "pool", *ends), opset_imports=[helper.make_opsetid("", 19)]
        )
        (result,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        np.testing.assert_allclose(result, pool.task(x.shape).reference([x])[0], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("pool", "says"),
    [
        (("max", 3, 2, ((0, 1), (0, 1))), "MaxPooling2D(pool_size=3, strides=2, padding='same'"),
        (("avg", 2), "AveragePooling2D(pool_size=2, strides=2, padding='valid'"),
        (("max", 3, 2, "same_lower"), "odd cell after"),
        (("sum", 2), "only max and average"),
    ],
)
def test_the_keras_call_or_its_reason(pool, says):
    pool = tl.Pool(*pool)
    assert says in "".join(equivalents(pool, pool.window((1, 1, 8, 8)))[3])


def test_arrays_images_and_nodes_show_the_chosen_channel(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "x.png")
    first, last = tl.Pool("max", 2), tl.Pool("max", 2, layout="HWC")
    for pool, x in [(first, pixels.transpose(2, 0, 1)[None]), (last, pixels), (first, tmp_path / "x.png")]:
        stories = tl.show_pool(pool, x, channel=2).frame["panels"][0]["stories"]
        assert stories["in:4,7"].startswith(f"input [4, 7] = {pixels[4, 7, 2]} ")
    model = tl.zoo.tiny_cnn()
    node = model.node(model.table().query("op == 'MaxPool'")["name"].iloc[0])
    view = tl.show_pool(node)
    assert (view.pool, tuple(view.table()["size"])) == (node.pool, tuple(node.shape[2:]))
    assert tl.show_layout(node).table()["shape"][0] == tuple(node.shape)


@pytest.mark.parametrize(
    ("pool", "x"),
    [
        (("max", 2), np.array([[np.nan, np.inf], [-np.inf, 1e308]])),
        (("max", 2), np.array([[1e-320, 0], [0, 0]])),
        (("avg", 1024), (1, 1, 1024, 1024)),
        (("max", 3, 1), (1, 1, 2, 2)),
        (("max", 3, 1), (1, 1, 2, 200)),
        (("sum", 2, 1, 10**6), np.ones((3, 3), bool)),
    ],
)
def test_extremes_are_drawn(pool, x):
    picture = tl.show_pool(tl.Pool(*pool), x).picture()
    assert len(picture) < 200_000 and '="nan"' not in picture
    ElementTree.fromstring(picture)


@pytest.mark.parametrize(
    ("x", "options", "says"),
    [
        ((1, 1, 1, 1), {}, "does not fit"),
        ((3, 8, 8), {}, "pass layout="),
        ((1, 0, 8, 8), {}, "no cells"),
        ((1, 1, 10**6, 10**6), {}, "show a part"),
        ("missing.png", {}, "cannot read"),
        ([[1, 2], [3]], {}, "cannot be read"),
        ((8, 8), {"channel": 1}, "channel must be from 0 to 0"),
        ((8, 8), {"mode": "heat"}, "coverage"),
        ((8, 8), {"beside": "same"}, "beside must be"),
    ],
)
def test_bad_input_is_explained(x, options, says):
    with pytest.raises(tl.TractlabError, match=says):
        tl.show_pool(tl.Pool("max", 3, 1), x, **options)


def test_saved_pictures(tmp_path):
    view = tl.show_pool(tl.Pool("avg", 2, padding=1), np.arange(6.0).reshape(2, 3))
    assert "output [0, 0] = (0) / 1" in view.save(tmp_path / "a.svg").read_text("utf-8")
    assert "output [0, 0]" in " ".join(text.get_text() for text in view.figure().axes[0].texts)
    assert view.figure()._repr_mimebundle_()[0]["image/png"]
    with Image.open(view.save(tmp_path / "a.png", theme="dark")) as image:
        assert image.getpixel((0, 0))[:3] == (0x15, 0x18, 0x1D) and np.std(image) > 10
    with Image.open(view.save(tmp_path / "a.gif")) as image:
        assert image.n_frames == math.prod(view.table()["out"]) == 4
    for name, says in (("a.txt", ".gif"), ("no/a.svg", "cannot write")):
        with pytest.raises(tl.TractlabError, match=says):
            view.save(tmp_path / name)


def test_an_array_of_the_wrong_rank_is_named_by_its_own_shape():
    with pytest.raises(tl.TractlabError, match=r"shape 32x32x3 has 3.*HWC"):
        tl.show_pool(tl.Pool("max", 2), np.zeros((32, 32, 3)))
