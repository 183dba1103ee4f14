"""`diff` names the node at fault, and no other."""

from dataclasses import replace

import numpy as np
import pytest

import tractlab as tl
from tests.explored import block, normal
from tractlab.device.registry import find_device
from tractlab.tasks.conv import Convolution
from tractlab.tasks.formula import IDENTITY
from tractlab.tasks.pool import Pooling
from tractlab.testing import graph_model, node


def plant(monkeypatch, device, spoil):
    """Make the device compile another task than it is given, wherever `spoil` returns one."""
    target = find_device(device)
    build = target.compile_all
    monkeypatch.setattr(
        target, "compile_all", lambda asked: build([r._replace(task=spoil(r.task) or r.task) for r in asked])
    )


def test_sides_that_agree_have_no_first(device):
    model, x = block()
    result = tl.diff(model, x, "onnxruntime", device)
    assert result.first is None
    assert {"r", "j", "p", "y"} <= set(result.table()["tensor"])
    assert result.table()["error"].max() < 1e-5


@pytest.mark.parametrize("swapped", [False, True])
def test_a_wrong_kernel_is_found_and_later_nodes_only_inherit(monkeypatch, device, swapped):
    model, x = block()
    plant(
        monkeypatch, device, lambda task: isinstance(task, Pooling) and task.kind == "max" and replace(task, kind="avg")
    )
    result = tl.diff(model, x, *("onnxruntime", device)[:: -1 if swapped else 1])
    assert result.first == "pool"
    table = result.table().set_index("tensor")
    assert table.loc["p", "own_error"] > 0.1 > 1e-5 > table.loc["p", "inherited_error"]
    assert table.loc["y", "inherited_error"] > 0.1 > 1e-5 > table.loc["y", "own_error"]


@pytest.mark.parametrize("swapped", [False, True])
def test_a_fault_in_only_the_fused_kernel_cannot_hide(monkeypatch, swapped):
    model, x = block()
    plant(
        monkeypatch,
        "cpu",
        lambda t: isinstance(t, Convolution) and t.epilogue != IDENTITY and replace(t, epilogue=IDENTITY),
    )
    sides = ("cpu", {"device": "cpu", "passes": False})[:: -1 if swapped else 1]
    result = tl.diff(model, x, *sides)
    assert result.first == "conv"
    assert result.table().query("own_error > 1e-4")["nodes"].tolist() == [("conv", "relu")]


@pytest.mark.parametrize(("gains", "culprit"), [((1e5, 1), "conv"), ((1, 1e5), "gain")])
def test_a_float16_overflow_is_found_at_its_node_even_inside_a_fusion(device, gains, culprit):
    nodes = [
        node("MaxPool", "x", "first", kernel_shape=[2, 2]),
        node("Conv", "first w", "conv"),
        node("Relu", "conv", "relu"),
        node("Mul", "relu k", "gain"),
        node("AveragePool", "gain", "mean", kernel_shape=[2, 2]),
        node("Softmax", "mean", "y"),
    ]
    x = np.abs(normal(1, 8, 6, 6))
    model = graph_model(
        nodes, {"x": x}, {"w": np.full((8, 8, 1, 1), gains[0] / 4, "f"), "k": np.float32(gains[1] / 2 + 0.5)}
    )
    result = tl.diff(model, x, "cpu", {"device": device, "precision": "float16"})
    assert result.first == culprit
    table = result.table().set_index("tensor")
    assert np.isinf(table["own_error"]).sum() == 1
    assert table.loc["y", "not_finite_b"] > 0 == table.loc["y", "not_finite_a"]


def test_rounding_in_float16_is_no_fault_and_a_nan_on_both_sides_is_no_difference():
    model, x = block()
    half = {"device": "cpu", "precision": "float16"}
    assert tl.diff(model, x, "cpu", half).first is None
    assert tl.diff(model, x, "cpu", half, tolerance=1e-6).first == "conv"
    x[0, 0, 0, 0] = np.nan
    assert tl.diff(model, x, "cpu", half).first is None


def test_the_far_tail_of_a_peers_sigmoid_is_no_fault():
    x = normal(200) - 14
    assert tl.diff(graph_model([node("Sigmoid", "x", "y")], {"x": x}), x, "onnxruntime", "cpu").first is None


def test_a_peer_does_not_round_the_weights_of_a_tflite_model_again(models):
    assert tl.diff(tl.load(models / "tiny_resnet8_int8.tflite"), b="cpu").first is None


def test_shapes_that_depend_on_data_are_followed():
    nodes = [
        node("Relu", "x", "r"),
        node("NonZero", "r", "n"),
        node("Cast", "n", "c", to=1),
        node("Unsqueeze", "c axes", "u"),
        node("MaxPool", "u", "y", kernel_shape=[2]),
    ]
    result = tl.diff(graph_model(nodes, {"x": normal(4, 5)}, {"axes": [0]}), None, "onnxruntime", "cpu")
    assert (result.first, result.table()["tensor"].iloc[-1]) == (None, "y")


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("onnxruntme", "may also be a peer"),
        ({"precison": 1}, "no option 'precison'"),
        (3, "a side is"),
        ("torch", "cannot run a model"),
    ],
)
def test_a_side_that_makes_no_sense_is_refused(side, message):
    with pytest.raises(tl.TractlabError, match=message):
        tl.diff(block()[0], None, "cpu", side)
