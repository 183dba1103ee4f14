"""A changing input size reuses library sessions, and still gives the right results."""

import signal
import threading

import numpy as np
import pytest

import tractlab as tl
from tests.onnx_text import on_onnxruntime, parsed
from tractlab.core.match import mismatch
from tractlab.device import library
from tractlab.device.ort import onnx_runtime
from tractlab.runtime import compiler

TAIL = (
    "s = Sin(p) shape = Shape(s) n = Slice(shape, two, three) wanted = Concat<axis = 0>(n, rest) y = Reshape(s, wanted)"
)


@pytest.mark.parametrize("head", ["p = Cos(x)", "c = Cos(x) p = MaxPool<kernel_shape = [2]>(c)"])
def test_new_sizes_open_no_new_sessions(head, monkeypatch):
    model = parsed(f"g (float[1, 2, T] x) => (y) {{ {head} {TAIL} }}", two=[2], three=[3], rest=[-1])
    plan, opened, open_session = tl.load(model).compile(device="cpu"), [], library.on_runtime
    monkeypatch.setattr(library, "on_runtime", lambda *arguments: opened.append(size) or open_session(*arguments))
    for size in (5, 9, 3, 5, 4):
        inputs = {"x": np.random.default_rng(size).standard_normal((1, 2, size), np.float32)}
        assert mismatch(plan.run(inputs)["y"], *on_onnxruntime(model, inputs)) is None
    assert set(opened) == {5, 9}


def test_a_slice_that_may_step_backwards_is_never_left_to_a_library():
    text = "g (float[T] x) => (y) { s = Sin(x) n = Shape(x) step = Sub(three, n) y = Slice(s, far, far, zero, step) }"
    plan = tl.load(parsed(text, three=[3], far=[-99], zero=[0])).compile(device="cpu")
    assert plan.run(np.ones(2))["y"].shape == (0,)
    np.testing.assert_allclose(plan.run(np.ones(4))["y"], [np.sin(1)], 1e-6)


@pytest.mark.parametrize(
    ("last", "options", "engine"),
    [
        ("Neg(t)", {}, "onnxruntime"),
        ("Neg(t)", {"passes": {"fuse_chains": False}}, "tractlab"),
        ("MaxPool<kernel_shape = [1]>(t)", {}, "tractlab"),
    ],
)
def test_a_large_model_compiles_only_the_sizes_that_recur(last, options, engine, monkeypatch):
    monkeypatch.setattr(compiler, "LARGE", 1)
    plan = tl.load(parsed(f"g (float[1, 2, T] x) => (y) {{ t = Relu(x) y = {last} }}")).compile(device="cpu", **options)

    def engine_at(size):
        x = np.linspace(-1, 1, 2 * size, dtype=np.float32).reshape(1, 2, size)
        np.testing.assert_array_equal(abs(plan.run(x)["y"]), np.maximum(x, 0))
        return plan.steps[0].engine

    ours = "tractlab"
    assert list(map(engine_at, (2, 3, 4, 5, 2, 5, 5, 6))) == [ours, ours, ours, engine, ours, engine, ours, engine]
    plan.prepare(np.zeros((1, 2, 7), np.float32))
    assert engine_at(7) == ours


def test_an_interrupt_stops_a_large_run_after_brief_small_ones(monkeypatch):
    sessions, failures = onnx_runtime().InferenceSession, []
    run = sessions.run

    def watched(session, names, feeds, *options):
        if any(value.size > 1000 for value in feeds.values()):
            threading.Timer(0.1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        try:
            return run(session, names, feeds, *options)
        except Exception as error:
            failures.append(str(error))
            raise

    monkeypatch.setattr(sessions, "run", watched)
    monkeypatch.setattr(compiler, "LARGE", 1)
    body = " ".join(f"y{i + 1} = MatMul(y{i}, y0)" for i in range(300))
    plan = tl.load(parsed(f"g (float[n, n] y0) => (float[n, n] y300) {{ {body} }}")).compile(device="cpu")
    for size in range(2, compiler.PATIENCE + 4):
        plan.run(np.eye(size))
    with pytest.raises(KeyboardInterrupt):
        plan.run(np.eye(2000))
    assert ["terminate" in failure for failure in failures] == [True]
    np.testing.assert_array_equal(plan.run(np.eye(5))["y300"], np.eye(5))
