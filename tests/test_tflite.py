"""TFLite models against LiteRT's reference kernels."""

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert")

import tractlab as tl
from tests.tflite_cases import CASES, image, one, weights, window
from tests.tflite_models import Op, T, build, const, litert, shaped
from tractlab.core.match import mismatch
from tractlab.device.library import blocked
from tractlab.loaders.tflite.translate import RULES
from tractlab.runtime.seeded import seeded

REFERENCE_IS_WRONG = ("LOCAL_RESPONSE_NORMALIZATION", "RESIZE_BILINEAR")
"""Here LiteRT's reference kernels differ from its optimised ones, which follow TensorFlow's definition."""


def inputs_for(model):
    rng = np.random.default_rng(1)
    return [
        rng.integers(-9, 9, x.shape).astype(x.dtype) * (1 if x.dtype == np.int32 else 3001)
        if x.dtype in (np.int16, np.int32)
        else x
        for x in seeded(model.graph).values()
    ]


@pytest.mark.filterwarnings("error::tractlab.TractlabWarning")
@pytest.mark.parametrize("name", CASES)
def test_op_matches_litert(name):
    data = shaped(*CASES[name])
    model = tl.load(data)
    inputs = [np.asarray(x) for x in inputs_for(model)]
    expected = litert(data, inputs, optimised=name.startswith(REFERENCE_IS_WRONG))
    for got, want in zip(model.run(inputs, device="cpu").values(), expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.itemsize == 1 and want.dtype.kind in "iu" and "exact" not in name:
            assert np.abs(got.astype(int) - want).max() <= 1
        else:
            assert mismatch(got, want, 1e-5 if want.dtype.kind == "f" else None) is None


def test_every_translated_op_has_a_case():
    assert set(RULES) == {op.op for ops in CASES.values() for op in ops}


def test_the_batch_is_named_and_may_change():
    data = shaped(*CASES["RESHAPE computed"])
    model, x = tl.load(data), np.arange(60, dtype=np.float32).reshape(5, 3, 4)
    assert model.graph.type(model.graph.outputs[0]).shape == ("batch", 12)
    np.testing.assert_array_equal(*model.run(x, device="cpu").values(), *litert(data, [x]))


def test_tensors_keep_their_names_and_nhwc_shapes():
    middle = T(name="stem/Relu;stem/BiasAdd")
    first = one("CONV_2D", [image(), weights(5, 3, 3, 4), weights(5)], "Conv2D", middle, **window(activation=1))
    graph = tl.load(shaped(*first, *one("NEG", [middle], out=T(name="négatif")))).graph
    assert graph.outputs == ("négatif",)
    assert graph.type(middle.name).shape == (2, 4, 6, 5)


@pytest.mark.parametrize(("op", "reason"), [("MyDetector", "custom TFLite op"), ("CUMSUM", "CUMSUM is not supported")])
def test_an_unknown_op_opens_for_viewing(op, reason):
    boxes = T((1, 10, 4), name="boxes")
    model = tl.load(build(Op(op, [image(), const(0)], [boxes]), Op("NEG", [boxes], [T((1, 10, 4), name="y")])))
    assert model.graph.type("y").shape == (1, 10, 4)
    assert reason in blocked(model.graph)["boxes"]
    with pytest.raises(tl.TractlabError, match=reason):
        model.run(seeded(model.graph), device="cpu")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: shaped(*CASES["CONV_2D"])[:200], "truncated or damaged"),
        (lambda: build(*one("ADD", [image(), T((4,), value=np.ones(3, np.float32))])), "holds 12 bytes.*takes 16"),
        (lambda: build(*one("ADD", [image()])), "ADD.*1 inputs"),
        (lambda: build(*one("NEG", [loop := T(name="loop")], out=loop)), "cycle"),
        (lambda: build(*one("DEQUANTIZE", [const([1, 2, 3], "int8", scale=[1, 2])])), "2 scales"),
    ],
)
def test_a_broken_file_is_refused(data, message):
    with pytest.raises(tl.TractlabError, match=message):
        tl.load(data())
