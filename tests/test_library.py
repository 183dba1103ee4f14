"""Models that go to the fallback libraries: old opsets, other domains, strings and failures."""

import numpy as np
import pytest

import tractlab as tl
from tests.onnx_text import parsed
from tractlab.core.errors import OutOfMemoryError

ONES, W = np.ones((1, 2, 2)), np.float32([10, 20])
LOWEST = -(2**63)


def run(model, inputs):
    return [value.tolist() for value in tl.load(model).run(inputs, device="cpu").values()]


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (6, "y = Add<broadcast = 1, axis = 1>(x, w)", [[[11, 11], [21, 21]]]),
        (6, "y = Add<broadcast = 1>(x, w)", [[[11, 21], [11, 21]]]),
        (6, "n = Neg(x) y = PRelu(n, w)", [[[-10, -10], [-20, -20]]]),
        (1, 'c = Cast<to = "INT32">(x) y = Reshape<shape = [4]>(c)', [1, 1, 1, 1]),
        (1, "r = Relu<consumed_inputs = [0]>(x) y = Gather<axis = 1>(r, one)", [[1, 1]]),
    ],
)
def test_old_opsets(opset, body, expected):
    assert run(parsed(f"g (float[1, 2, 2] x) => (y) {{ {body} }}", opset, w=W, one=1), ONES) == [expected]


def test_a_function_brings_its_own_opsets():
    model = parsed(
        """g (int64[2] x) => (y) { y = local.Label(x) } <domain: "local", opset_import: ["" : 14, "ai.onnx.ml" : 2]>
        Label (a) => (c) { b = Abs(a)
            c = ai.onnx.ml.LabelEncoder<keys_int64s = [1, 2], values_strings = ["a", "é"]>(b) }"""
    )
    assert run(model, [-2, 1]) == [["é", "a"]]


def test_a_pool_after_a_shape_that_depends_on_data():
    text = """g (float[4] x) => (y) {
        n = NonZero(x) c = Cast<to = 1>(n) u = Unsqueeze(c, zero) g = com.microsoft.Gelu(u) p = Ceil(g)
        y = MaxPool<kernel_shape = [2]>(p) }"""
    model = tl.load(parsed(text, zero=[0]))
    assert [model.run(x, device="cpu")["y"].tolist() for x in ([1, 0, 1, 1], [1, 1, 0, 0])] == [[[[2, 3]]], [[[1]]]]


def test_integer_division_never_ends_the_process():
    model = parsed("g (int64[3] a, int64[3] b) => (q, r) { q = Div(a, b) r = Mod(a, b) }")
    assert run(model, [[LOWEST, 7, -7], [-1, -1, 2]]) == [[LOWEST, -7, -3], [0, 0, 1]]
    with pytest.raises(tl.TractlabError, match="by zero"):
        run(model, [[1, 1, 1], [1, 0, 1]])


@pytest.mark.parametrize("size", [2**38, np.array([2**38])], ids=["known", "given"])
def test_running_out_of_memory_is_survived(size):
    known = isinstance(size, int)
    text = f"g (int64[1] {'unused' if known else 'n'}) => (y) {{ c = ConstantOfShape(n) s = Sin(c) y = ReduceMax(s) }}"
    with pytest.raises(OutOfMemoryError):
        run(parsed(text, **({"n": [size]} if known else {})), [2**38])
    assert run(parsed("g (float x) => (y) { y = Sin(x) }"), 0) == [0]


def test_results_never_share_memory_with_inputs_or_each_other():
    x = np.ones(2, np.float32)
    plan = tl.load(parsed("g (float[2] x) => (y, s) { s = SequenceConstruct(x) y = SequenceAt(s, i) }", i=0)).compile(
        "cpu"
    )
    first, second = plan.run(x), plan.run(x)
    arrays = [x, first["y"], first["s"][0], second["y"], second["s"][0]]
    assert sum(np.shares_memory(a, b) for a in arrays for b in arrays) == len(arrays)


def test_a_deprecated_op_that_onnxruntime_runs():
    model = parsed("g (float[N, 2, 2] x) => (y) { y = GroupNormalization<num_groups = 2>(x, w, w) }", 18, w=W)
    assert run(model, ONES) == [[[[10, 10], [20, 20]]]]


def test_a_signal_with_no_last_axis_as_pytorch_exports_it():
    model = parsed("g (float[1, 4] x) => (y) { y = STFT(x, two, window) }", two=2, window=np.float32([1, 1]))
    np.testing.assert_allclose(np.array(run(model, [[1, 2, 3, 5]]))[0, 0, ..., 0], [[3, -1], [8, -2]], atol=1e-5)
