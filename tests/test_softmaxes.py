"""A softmax spelt out in nodes becomes one step, where that gives the same result."""

import numpy as np
import pytest

import tractlab as tl
from tests.onnx_text import on_onnxruntime, parsed
from tractlab.core.match import mismatch


@pytest.mark.parametrize(
    ("ending", "outputs", "summed", "fused"),
    [
        ("y = Div(e, t)", "y", 1, "Softmax"),
        ("l = Log(t) y = Sub(s, l)", "y", 1, "LogSoftmax"),
        ("y = Div(t, e)", "y", 1, None),
        ("y = Div(e, t)", "y, e", 1, None),
        ("y = Div(e, t)", "y", 2, None),
    ],
)
def test_spelt_out_softmax(ending, outputs, summed, fused):
    start = "m = ReduceMax<axes = [1]>(x) s = Sub(x, m) e = Exp(s) t = ReduceSum(e, axes)"
    model = parsed(f"g (float[2, 3, 4] x) => ({outputs}) {{ {start} {ending} }}", axes=[summed])
    inputs = {"x": np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)}
    plan = tl.load(model).compile(device="cpu")
    assert [step.op for step in plan.steps if "Softmax" in step.op] == [fused] * bool(fused)
    for got, want in zip(plan.run(inputs).values(), on_onnxruntime(model, inputs), strict=True):
        assert mismatch(got, want) is None
