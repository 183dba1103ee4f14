"""Control flow whose bodies hold pools, against ONNX Runtime where that is right and by hand where it is not."""

import signal
import threading

import numpy as np
import pytest

import tractlab as tl
from tests.onnx_text import on_onnxruntime, parsed

POOL = "MaxPool<kernel_shape = [2], pads = [0, 1]>"
X = np.random.default_rng(0).standard_normal((3, 1, 2, 5)).astype(np.float32)
ROW = "float[1, 2, 5]"

IF = f"""g ({ROW} x, bool c) => (float[1, 2, ?] y) {{ n = Neg(x) z = If(c) <
    then_branch = t () => (float[1, 2, 4] r) {{ m = Mul(n, two) r = MaxPool<kernel_shape = [2]>(m) }},
    else_branch = e () => ({ROW} r) {{ r = Add(n, x) }}> y = {POOL}(z) }}"""
LOOP = f"""g ({ROW} x, int64 trips, bool c) => ({ROW} y, float[?, 1, 2, 5] all) {{ y, all = Loop(trips, c, x) <body =
    b (int64 i, bool going, {ROW} s) => (bool more, {ROW} next, {ROW} out) {{
        more = Less(i, limit) p = {POOL}(s) next = Sub(p, x) out = Mul(s, two) }}> }}"""
SCAN_BODY = (
    f"body = b ({ROW} s, {ROW} row) => ({ROW} next, {ROW} out) {{ p = {POOL}(s) next = Add(p, row) out = Neg(p) }}"
)
SCAN = f"""g ({ROW} x, float[1, 3, 2, 5] rows) => ({ROW} y, float[1, 2, 5, 3] all) {{ y, all = Scan(x, rows) <
    num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
    scan_output_directions = [1], {SCAN_BODY}> }}"""
OLD_SCAN = f"""g (int64[3] lengths, float[3, 1, 2, 5] x, float[3, 3, 1, 2, 5] rows) => (float[3, 1, 2, 5] y, all) {{
    y, all = Scan(lengths, x, rows) <num_scan_inputs = 1, directions = [1], {SCAN_BODY}> }}"""
MAP = f"""g (seq({ROW}) xs, {ROW} x) => (seq({ROW}) y) {{
    y = SequenceMap(xs, x) <body = b ({ROW} a, {ROW} k) => ({ROW} r) {{ p = {POOL}(a) r = Add(p, k) }}> }}"""
WEIGHTS = {"two": np.float32(2), "limit": 3}


def loop_inputs(trips, going=True):
    return {"x": X[0], "trips": np.array(trips), "c": np.array(going)}


@pytest.mark.parametrize(
    ("text", "opset", "runs"),
    [
        (IF, 17, [{"x": X[0], "c": np.array(c)} for c in (True, False, True)]),
        (LOOP, 17, [loop_inputs(2), loop_inputs(2**62), loop_inputs(0), loop_inputs(5, False)]),
        (SCAN, 17, [{"x": X[0], "rows": X.transpose(1, 0, 2, 3).copy()}]),
        (OLD_SCAN, 8, [{"lengths": np.array([3, 1, 2]), "x": X, "rows": np.stack([X, -X, 2 * X])}]),
        (MAP, 17, [{"xs": list(X), "x": X[1]}]),
    ],
    ids=["If", "Loop", "Scan", "Scan-8", "SequenceMap"],
)
def test_control_flow_matches_onnxruntime(text, opset, runs, device):
    model = parsed(text, opset, **WEIGHTS)
    plan = tl.load(model).compile(device=device)
    assert "onnxruntime" not in {step.engine for step in plan.steps if step.op in ("If", "Loop", "Scan", "SequenceMap")}
    for inputs in runs:
        for got, want in zip(plan.run(inputs).values(), on_onnxruntime(model, inputs), strict=True):
            np.testing.assert_allclose(got, want, 1e-6, strict=True)


def test_our_rules_hold_two_subgraphs_deep(device):
    model = parsed(
        """g (float[1, 1, 4] x, bool c) => (float[1, 1, ?] y) { y = Loop(one, c, x) <body =
            b (int64 i, bool going, float[1, 1, ?] s) => (bool going, float[1, 1, ?] next) { next = If(c) <
                then_branch = t () => (float[1, 1, ?] r) { r = MaxPool<kernel_shape = [2], pads = [0, 2]>(s) },
                else_branch = e () => (float[1, 1, ?] r) { r = Identity(s) }> }> }""",
        one=1,
    )
    y = tl.load(model).run([[[[1, np.nan, 2, 3]]], True], device=device)["y"]
    np.testing.assert_array_equal(y, [[[np.nan, np.nan, 3, 3, -np.inf]]])


@pytest.mark.parametrize("op", [POOL, "Neg"])
def test_an_interrupt_stops_an_endless_loop(op):
    model = parsed(
        f"""g ({ROW} x, int64 trips) => ({ROW} y) {{ y = Loop(trips, , x) <body =
            b (int64 i, bool going, {ROW} s) => (bool going, {ROW} next) {{ next = {op}(s) }}> }}"""
    )
    plan = tl.load(model).compile(device="cpu")
    expected = plan.run([X[0], 2])["y"]
    threading.Timer(0.1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        plan.run([X[0], 2**62])
    np.testing.assert_array_equal(plan.run([X[0], 2])["y"], expected)
