"""Types, named dimensions and folding."""

import numpy as np
import pytest

from tests.onnx_text import parsed
from tractlab.core.errors import ArgumentError, TractlabWarning
from tractlab.loaders import read
from tractlab.passes.bind import bind

HEADS = read(
    parsed(
        """g (float[batch, length, 12] x, float[batch, 1, 1, 1] gain) => (float[?, ?, ?, ?] y) {
            shape = Shape(x)
            first = Gather(shape, zero)
            batch = Unsqueeze(first, at)
            length = Slice(shape, one, two)
            wanted = Concat<axis = 0>(batch, length, tail)
            heads = Reshape(x, wanted)
            y = Mul(heads, gain)
        }""",
        zero=0,
        at=[0],
        one=[1],
        two=[2],
        tail=[3, -1],
    )
)


def ops(graph):
    return [node.op for node in graph.nodes]


def test_names_survive_shape_arithmetic():
    assert bind(HEADS).type("y").shape == ("batch", "length", 3, 4)
    assert bind(HEADS, {"length": 5}).type("y").shape == ("batch", 5, 3, 4)


@pytest.mark.parametrize(
    "shapes", [{"batch": 2, "length": np.int64(5)}, {"x": [2, 5, 12]}, {"batch": 2, "x": (None, 5, 12)}]
)
def test_bound_shape_arithmetic_folds(shapes):
    folded, kept = bind(HEADS, shapes), bind(HEADS, shapes, fold=False)
    assert (ops(folded), ops(kept)) == (["Reshape", "Mul"], ops(HEADS))
    assert folded.type("y").shape == kept.type("y").shape == (2, 5, 3, 4)
    assert list(folded.constants) == ["wanted"]
    again = bind(folded)
    assert (again.nodes, again.type("y")) == (folded.nodes, folded.type("y"))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ((1, 5, 12), "must be a dict"),
        ({"X": (1, 5, 12)}, "inputs are .*'x'.* named dimensions .*'batch'"),
        ({"x": (1, 5)}, "batch x length x 12, which 1x5 does not fit"),
        ({"x": (1, 5, 13)}, "does not fit"),
        ({"batch": 2, "x": (1, 5, 12)}, "does not fit"),
        ({"x": 4}, "not a shape"),
        ({"batch": -1}, "whole number"),
        ({"batch": 1.5}, "whole number"),
        ({"batch": (1,)}, "whole number"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(ArgumentError, match=message):
        bind(HEADS, shapes)


def test_values_become_constants():
    graph = read(parsed("g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }"))
    bound = bind(graph, values={"s": np.array([2, -1])})
    assert (bound.inputs, bound.type("y").shape) == (("x",), (2, 3))


def test_a_wrong_declared_shape_warns_and_is_replaced():
    graph = read(parsed("g (float[1, 1, 5] x) => (float[1, 1, 3] y) { y = MaxPool<kernel_shape = [2]>(x) }"))
    with pytest.warns(TractlabWarning, match="'y' is declared as 1x1x3 but comes to 1x1x4"):
        assert bind(graph).type("y").shape == (1, 1, 4)


def test_a_declared_size_is_not_trusted_where_it_depends_on_data():
    graph = read(parsed("g (float[5] x) => (int64[1, 2] y) { y = NonZero(x) }"))
    assert bind(graph).type("y").shape == (1, None)


def test_folding_follows_our_slice_rule_and_truncates_division():
    text = "g () => (int64[?] y) { s = Slice(v, start, end, axis, step) y = Div(s, two) }"
    graph = read(parsed(text, v=[-7, 1, 2], start=[-9], end=[-9], axis=[0], step=[-1], two=2))
    assert bind(graph).constants["y"].tolist() == [-3]


def test_random_and_huge_values_are_not_folded():
    text = """g () => (float[2] a, float[?] b, float[2] c) {
        a = RandomUniform<shape = [2]>() b = ConstantOfShape(n) c = Sin(w) }"""
    folded = bind(read(parsed(text, n=[2**30], w=np.float32([0, 1]))))
    assert ops(folded) == ["RandomUniform", "ConstantOfShape"]
    np.testing.assert_allclose(folded.constants["c"], np.sin([0, 1]), 1e-6)


def test_positions_counted_up_to_a_named_size_keep_its_name():
    text = """g (float[T] x) => (a, b) {
        n = Shape(x) a = Slice(table, zero, n, one) end = Squeeze(n) b = Range(start, end, step) }"""
    graph = bind(read(parsed(text, table=np.zeros((1, 512)), zero=[0], one=[1], start=0, step=1)))
    assert (graph.type("a").shape, graph.type("b").shape) == ((1, "T"), ("T",))
