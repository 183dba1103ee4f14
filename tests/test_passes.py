import numpy as np
import pytest

import tractlab as tl
from tests.random_graphs import random_graph
from tests.runtime_oracle import checked_plan, normal, ops_of
from tractlab.device.registry import find_device
from tractlab.testing import node

X = {"x": normal(1, 16, 6, 5)}
NORM = {"gain": normal(8), "shift": normal(8, seed=1), "mean": normal(8, seed=2), "var": np.abs(normal(8, seed=3))}
WEIGHTS = {"w1": normal(8, 16, 1, 1), "w2": normal(8, 16, 1, 1, seed=1), "w3": normal(8, 16, 3, 3), "b": normal(8)}


def test_scales_and_an_activation_fold_into_their_convolution():
    nodes = [
        node("Pad", "x pads", "p"),
        node("Conv", "p w3 b", "c"),
        node("BatchNormalization", "c gain shift mean var", "n"),
        node("Sub", "column n", "s"),
        node("Sigmoid", "s", "g"),
        node("Mul", "s g", "y"),
    ]
    constants = WEIGHTS | NORM | {"pads": np.array([0, 0, 1, 0, 0, 0, 2, 1]), "column": normal(8, 1, 1)}
    plan = checked_plan(nodes, X, constants)
    assert ops_of(plan) == ["Conv"]
    assert set(plan.table().query("op == 'Conv'").nodes.item()) == set("pcnsgy")
    assert plan.changes().set_index("pass").changed["fold_scales"] == ("c", "p", "n", "s")
    assert len(ops_of(checked_plan(nodes, X, constants, passes=False))) == 6
    assert "Pad" in ops_of(checked_plan(nodes, X, constants, passes={"fold_pads": False}))


def test_a_zero_pad_stays_before_a_max_pool():
    nodes = [node("Pad", "x pads", "p"), node("MaxPool", "p", "y", kernel_shape=(2, 2))]
    plan = checked_plan(nodes, {"x": -np.abs(X["x"])}, {"pads": np.array([0, 0, 1, 1, 0, 0, 1, 1])})
    assert ops_of(plan) == ["Pad", "MaxPool"]


def test_transposes_cancel_across_elementwise_ops_and_concat():
    nodes = [
        node("Conv", "x w1", "a"),
        node("Conv", "x w3", "b1", pads=(1, 1, 1, 1)),
        *(node("Transpose", name, f"{name}t", perm=(0, 2, 3, 1)) for name in ("a", "b1")),
        node("Mul", "at gain", "m"),
        node("Concat", "m b1t", "c", axis=3),
        node("Transpose", "c", "ct", perm=(0, 3, 1, 2)),
        node("GlobalMaxPool", "ct", "y"),
    ]
    plan = checked_plan(nodes, X, WEIGHTS | NORM)
    assert ops_of(plan) == ["Conv", "Conv", "Concat", "GlobalMaxPool"]
    assert not next(step for step in plan.steps if step.op == "Concat").tasks


@pytest.mark.parametrize("counted", [0, 1])
def test_an_average_pool_moves_behind_its_convolution_and_siblings_merge(counted):
    nodes = [
        node("AveragePool", "x", "p", kernel_shape=(3, 3), pads=(1, 1, 1, 1), count_include_pad=counted),
        node("Conv", "p w1 b", "c1"),
        node("Conv", "x w2 b", "c2"),
        node("Relu", "c2", "r"),
        node("Mul", "c1 r", "y"),
    ]
    plan = checked_plan(nodes, X, WEIGHTS, passes={"fuse_formulas": False})
    assert ops_of(plan).count("Conv") == 1
    assert next(step for step in plan.steps if step.op == "AveragePool").tasks[0].x.shape[1] == 8


def test_a_spelt_out_gelu_fuses_into_its_dense_layer():
    nodes = [
        node("MatMul", "x w", "m"),
        node("Add", "m b", "a"),
        node("Div", "a root", "d"),
        node("Erf", "d", "e"),
        node("Add", "e one", "g"),
        node("Mul", "a g", "y"),
    ]
    constants = {"w": normal(5, 8), "b": normal(8), "root": np.float32(2**0.5), "one": np.float32(1)}
    assert ops_of(checked_plan(nodes, X, constants)) == ["MatMul"]
    assert len(ops_of(checked_plan([*nodes, node("Neg", "a", "other")], X, constants))) == 3


@pytest.mark.parametrize(("middle", "fused"), [((0, 4, -1), True), ((2, 4, -1), False)])
def test_pytorchs_group_norm_is_one_step_with_its_activation(middle, fused):
    nodes = [
        node("Reshape", "x middle", "r"),
        node("InstanceNormalization", "r gain shift", "n"),
        node("Reshape", "n whole", "back"),
        node("Mul", "back column", "m"),
        node("Relu", "m", "y"),
    ]
    constants = {"middle": middle, "whole": X["x"].shape, "column": normal(16, 1, 1)}
    plan = checked_plan(nodes, X, constants | {"gain": normal(4), "shift": normal(4, seed=1)})
    assert (ops_of(plan) == ["GroupNormalization"]) == fused


@pytest.mark.parametrize(
    "test", [node("IsNaN", "x", "c"), node("Less", "x half", "c"), node("Greater", "x half", "c"), None]
)
def test_a_where_becomes_a_formula_unless_a_library_runs_anyway(test):
    x = {"x": np.array([np.nan, -np.inf, -1, 0, 0.5, 2, np.inf], np.float32)}
    constants = {"half": np.float32(0.5), "seven": np.float32(7)} | ({} if test else {"c": np.arange(7) % 2 == 0})
    nodes = [*filter(None, [test]), node("Where", "c seven x", "y")]
    assert {step.engine for step in checked_plan(nodes, x, constants).steps} == {"tractlab"}
    assert [step.engine for step in checked_plan([*nodes, node("Sign", "y", "z")], x, constants).steps] == [
        "onnxruntime"
    ]


@pytest.mark.parametrize("zero", [np.int8(-3), np.uint8(128)])
def test_a_quantised_round_trip_is_a_formula_that_rounds_ties_to_even(zero):
    x = np.array([*np.arange(-140, 140, 0.25), 0.49999997, -0.49999997, np.inf], np.float32) / 4
    nodes = [node("QuantizeLinear", "x scale zero", "q"), node("DequantizeLinear", "q scale zero", "y")]
    plan = checked_plan(nodes, {"x": x}, {"scale": np.float32(0.25), "zero": zero}, tolerance=0)
    assert [step.engine for step in plan.steps] == ["tractlab"]


def test_indices_that_nothing_reads_are_dropped():
    plan = checked_plan([node("MaxPool", "x", "y i", kernel_shape=(2, 2))], X, outputs=["y"])
    assert plan.steps[0].tasks[0].indices is None


def test_views_move_no_data():
    nodes = [
        node("Transpose", "x", "t", perm=(0, 1, 3, 2)),
        node("Slice", "t start end axis step", "s"),
        node("Unsqueeze", "s axis", "u"),
        node("Exp", "u", "e"),
        node("ReduceSum", "e", "y"),
    ]
    bounds = {"start": [-1], "end": [0], "axis": [1], "step": [-2]}
    plan = checked_plan(nodes, X, bounds, passes=False)
    assert [step.op for step in plan.steps if step.tasks] == ["Exp", "ReduceSum"]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_the_layout_of_pools_can_be_forced(layout):
    nodes = [node("MaxPool", "x", "p", kernel_shape=(2, 2)), node("Conv", "p w1", "c"), node("GlobalLpPool", "c", "y")]
    table = checked_plan(nodes, X, WEIGHTS, layout=layout.lower()).table()
    assert list(table[table.op.str.endswith("Pool")].layout) == [layout, layout]


def test_cheap_ops_stay_inside_a_library_run_but_pools_do_not():
    nodes = [
        node("Sin", "x", "a"),
        node("Transpose", "a", "t", perm=(0, 1, 3, 2)),
        node("Cos", "t", "c"),
        node("AveragePool", "c", "p", kernel_shape=(2, 2)),
        node("Relu", "p", "y"),
    ]
    table = checked_plan(nodes, X).table()
    assert list(zip(table.nodes, table.engine)) == [
        (("a", "t", "c"), "onnxruntime"),
        (("p",), "tractlab"),
        (("y",), "tractlab"),
    ]


def test_an_unknown_pass_is_refused():
    with pytest.raises(tl.TractlabError, match=r"no pass 'fuse'.*fuse_epilogues"):
        tl.zoo.tiny_cnn().compile("cpu", passes=["fuse"])


def test_random_graphs_agree_with_passes_on_and_off(device):
    quick = device == "cpu" or find_device(device).kind == "gpu"
    for seed in range(30 if device == "cpu" else 8 if quick else 2):
        nodes, inputs, constants, outputs = random_graph(seed)
        for passes in (None, False):
            try:
                checked_plan(nodes, inputs, constants, outputs, device=device, passes=passes)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}, passes={passes}: {error}") from None
