"""Traces, cuts and receptive fields, against ONNX Runtime and against nudged inputs."""

import gc
import tracemalloc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import tractlab as tl
from tests.explored import block, blocked, normal, tall
from tractlab.device.ort import onnx_runtime
from tractlab.measure import stretches
from tractlab.measure.peers import model_bytes
from tractlab.runtime.plan import Plan
from tractlab.testing import assert_close, graph_model, node


def by_onnxruntime(model, inputs):
    names = tuple(model.graph.producers)
    session = onnx_runtime().InferenceSession(model_bytes(replace(model.graph, outputs=names)))
    return dict(zip(names, session.run(None, inputs)))


@pytest.mark.parametrize("max_bytes", [1 << 20, 0])
def test_every_tensor_has_its_own_value_whatever_the_rewrites(device, max_bytes):
    model, x = block()
    trace, expected = model.trace(x, device=device, max_bytes=max_bytes), by_onnxruntime(model, {"x": x})
    assert list(trace) == ["x", *expected]
    for name in ("c", "a", "y"):
        assert_close(trace[name], expected[name])
    table = trace.table().set_index("tensor")
    for name, value in expected.items():
        figures = [value.min(), value.max(), value.mean(), value.std(), (value == 0).mean()]
        assert table.loc[name, ["min", "max", "mean", "std", "zeros"]].tolist() == pytest.approx(figures, abs=1e-4)


def test_a_trace_is_not_changed_by_its_caller():
    model, x = block()
    trace, before = model.trace(x, device="cpu", max_bytes=0), model.run(x, device="cpu")["y"]
    x[:] = 0
    assert_close(trace["cosine"], before)
    with pytest.raises(ValueError, match="read-only"):
        trace["x"][:] = 0
    assert trace.get("absent") is None
    with pytest.raises(tl.TractlabError, match=r"no tensor or node 'xx'.*'x'"):
        trace["xx"]


def test_nan_and_inf_are_counted_apart_from_the_finite_values():
    x = np.float32([-1, -2, 0, 1, np.e])
    trace = graph_model([node("Log", "x", "y")], {"x": x}).trace(x, device="cpu")
    assert trace.table().iloc[1][["nan", "inf", "min", "max"]].tolist() == pytest.approx([2, 1, 0, 1])
    assert "first appears in 'y'" in repr(trace)


def test_memory_stays_bounded():
    x = normal(1 << 18)
    model = graph_model([node("Neg", f"t{i}", f"t{i + 1}") for i in range(64)], {"t0": x})
    model.cut(outputs="t8").trace(x, device="cpu", max_bytes=4 * x.nbytes).table()
    tracemalloc.start()
    trace = model.trace(x, device="cpu", max_bytes=4 * x.nbytes)
    assert np.array_equal(trace["t64"], x) and np.array_equal(trace["t3"], -x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes


def test_only_what_is_asked_for_is_compiled_and_only_once(monkeypatch):
    model, made = tall(2), []
    monkeypatch.setattr(stretches, "_MOST_NODES", 10)
    monkeypatch.setattr(stretches, "Plan", lambda *arguments: made.append(Plan(*arguments)) or made[-1])
    for seed in (0, 1):
        x = normal(1, 4, 8, 8, seed=seed)
        assert_close(model.trace(x, device="cpu")["block0/j"], by_onnxruntime(model, {"x": x})["block0/j"])
    assert len(made) == 1
    plan = weakref.ref(made.pop())
    del model
    gc.collect()
    assert plan() is None


def test_a_model_that_cannot_run_is_traced_up_to_a_cut():
    with pytest.raises(tl.TractlabError, match=r"'mystery' cannot run.*model\.cut"):
        blocked().trace()
    assert blocked().cut(outputs="r").trace(device="cpu")["r"].min() == 0


def test_stepping_shows_what_each_node_read_and_wrote():
    model, x = block()
    visits = list(model.trace(x, device="cpu").steps())
    assert [visit.node for visit in visits] == [*model.trace(x, device="cpu").graph.nodes]
    assert np.array_equal(visits[1].outputs["r"], np.maximum(visits[1].inputs["c"], 0))


def test_a_replaced_tensor_feeds_the_rest():
    model, x = block()
    trace, other = model.trace(x, device="cpu"), normal(1, 16, 12, 12, seed=5)
    changed = trace.replace("r", other)
    assert_close(changed.outputs["y"], by_onnxruntime(model.cut("r"), {"r": other})["y"])
    assert_close(changed["c"], trace["c"])
    assert not trace.replace("w1", np.zeros((16, 3, 3, 3)))["c"].std(axis=(2, 3)).round(5).any()
    assert not trace.replace("x", 0 * x)["c"].std(axis=(2, 3)).round(5).any()
    with pytest.raises(tl.TractlabError, match="expected shape 1x16x12x12"):
        trace.replace("r", other[:, :3])


def test_a_cut_is_a_model_that_can_be_saved(tmp_path):
    model, x = block()
    expected, part = by_onnxruntime(model, {"x": x}), model.cut("a", ["join"])
    assert (list(part.inputs), [n.name for n in part.graph.nodes]) == (["a", "x"], ["conv", "relu", "narrow", "join"])
    part.save(tmp_path / "part.onnx")
    assert_close(tl.load(tmp_path / "part.onnx").run([expected["a"], x], device="cpu")["j"], expected["j"])
    with pytest.raises(tl.TractlabError, match="'p' cannot be an input"):
        model.cut("p", "r")


FIELDS = {
    "windows": [
        node("Conv", "x w", "a", strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1], group=2),
        node("AveragePool", "a", "y", kernel_shape=[2, 3], strides=[1, 2], pads=[1, 1, 0, 0], ceil_mode=1),
    ],
    "branches": [
        node("AveragePool", "x", "a", kernel_shape=[3, 1], pads=[1, 0, 1, 0]),
        node("Concat", "x a", "b", axis=1),
        node("Transpose", "b", "c", perm=[0, 2, 3, 1]),
        node("Slice", "c five zero one back", "y"),
    ],
    "pad and resize": [
        node("Pad", "x pads", "a"),
        node("Resize", ["a", "", "scales"], "b", mode="linear"),
        node("ReduceSum", "b one", "y", keepdims=0),
    ],
    "rows": [node("Reshape", "x rows", "a"), node("MatMul", "a m", "y")],
}


@pytest.mark.parametrize("name", FIELDS)
def test_a_receptive_field_is_the_box_of_the_inputs_that_matter(name):
    constants = {"w": np.ones((4, 1, 3, 2), "f"), "m": np.ones((42, 3), "f"), "scales": np.float32([1, 1, 2, 1.5])}
    constants |= {
        "five": [5],
        "zero": [0],
        "one": [1],
        "back": [-2],
        "pads": [0, 0, 1, 2, 0, 0, 0, 1],
        "rows": [1, 2, 42],
    }
    x = np.zeros((1, 2, 7, 6), np.float32)
    model = graph_model(FIELDS[name], {"x": x}, constants)
    session = onnx_runtime().InferenceSession(model_bytes(model.graph))
    nudges = np.eye(x.size, dtype=np.float32).reshape(-1, *x.shape)
    reached = np.array([session.run(None, {"x": nudge})[0] != 0 for nudge in nudges])
    trace = model.trace(x, device="cpu")
    for position in list(np.ndindex(reached.shape[1:]))[::7]:
        cells = np.nonzero(reached[(slice(None), *position)].reshape(x.shape))
        if cells[0].size:
            box = trace.receptive_field("y", position)["x"]
            slack = name == "pad and resize"  # a tap whose weight is zero still counts
            for span, axis in zip(box, cells):
                assert 0 <= axis.min() - span.start <= slack and 0 <= span.stop - axis.max() - 1 <= slack, position
    with pytest.raises(tl.TractlabError, match="not in 'y'"):
        trace.receptive_field("y", (99,))
