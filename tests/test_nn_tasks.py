"""Every neural-network task on every device, against references that are themselves held against plain loops."""

import itertools
import math

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from tests.nn_cases import MAKERS, case
from tractlab.core.match import mismatch
from tractlab.core.view import View
from tractlab.device.check import Problem, fault
from tractlab.device.registry import find_device
from tractlab.tasks.conv import MatMul
from tractlab.tasks.elementwise import Elementwise
from tractlab.tasks.examples import convolution, examples
from tractlab.tasks.formula import IDENTITY, PRIMITIVES, apply, argument
from tractlab.tasks.reduce import Reduction, Softmax

FAMILIES = ["conv", "matmul", "elementwise", "reduce", "softmax", "resample"]


def single(*shape):
    return View.dense("float32", shape)


def case_count(device):
    """An OpenCL driver for CPUs takes about a second to compile each kernel."""
    return 30 if device.name == "cpu" else 12 if device.kind == "gpu" else 3


@pytest.mark.parametrize("name", MAKERS)
def test_random_tasks(device, name):
    device = find_device(device)
    for seed in range(case_count(device) * (2 if name == "convolution" else 1)):
        task = case(name, seed)
        assert fault(device, task) is None, (seed, task)


@pytest.mark.parametrize("family", FAMILIES)
def test_examples_under_every_strategy(device, family):
    device = find_device(device)
    for task in examples()[family]:
        for strategy in device.space(task).get("strategy", [None]):
            assert fault(device, task, {"strategy": strategy} if strategy else {}) is None, (strategy, task)


@pytest.mark.parametrize(
    "task",
    [
        convolution((1, 8, 9, 9), 12, 3, epilogue=apply("max", IDENTITY, 0)),
        convolution((1, 8, 9, 9), 8, 3, stride=2, groups=8),
        Reduction(single(40, 9), single(40, 1), "max"),
        Softmax(single(40, 9), single(40, 9), 1),
    ],
    ids=["conv", "depthwise", "max", "softmax"],
)
def test_nan_and_infinity_reach_only_their_own_outputs(device, task):
    assert fault(find_device(device), task, extremes=True) is None


def test_primitives_on_special_values(device):
    """One kernel picks the primitive by its first argument, and each result is held to a relative tolerance."""
    device = find_device(device)
    a, b = argument(1), argument(2)
    arity = {"add": 2, "sub": 2, "mul": 2, "div": 2, "max": 2, "min": 2, "pow": 2, "if_less": 4}
    formula = a
    for number, op in reversed(list(enumerate(PRIMITIVES))):
        formula = apply("if_less", argument(0), number + 0.5, apply(op, *(a, b, 1, 2)[: arity.get(op, 1)]), formula)
    values = [0, 1e-5, -0.3, 0.7, 1, -1, 2, -2.5, 3, -3, 50, -50, np.inf, -np.inf, np.nan]
    inputs = list(np.array(list(itertools.product(range(len(PRIMITIVES)), values, values)), np.float32).T)
    with np.errstate(over="ignore"):
        exact = formula.evaluate(inputs).astype(np.float32)
    scale = np.where(np.isfinite(exact), np.maximum(np.abs(exact), 1e-30), 1)
    view = single(len(scale))
    task = Elementwise(formula / argument(3), (view,) * 4, view)
    problem = Problem(task, [*inputs, scale], [], [exact / scale])
    assert problem.fault(device, device.compile(task)) is None


@pytest.mark.parametrize(
    "task",
    [
        convolution((1, 4, 2, 5), 4, 3, padding="valid"),
        MatMul(single(3, 0), single(0, 5), single(3, 5)),
        Reduction(single(3, 0), single(3, 1), "add"),
        Softmax(single(0, 4), single(0, 4), 1),
        Elementwise(IDENTITY + 1, (single(),), single()),
    ],
    ids=["no outputs", "no terms", "empty sum", "no rows", "scalar"],
)
def test_empty_and_scalar_tasks(device, task):
    assert fault(find_device(device), task) is None


@pytest.mark.parametrize("seed", range(20))
def test_convolution_reference_matches_onnx_runtime(seed):
    task = case("convolution", seed, "float32")
    problem = Problem.seeded(task)
    node = helper.make_node(
        "Conv",
        ["x", "w", "b"],
        ["y"],
        group=task.groups,
        strides=[axis.stride for axis in task.window],
        dilations=[axis.dilation for axis in task.window],
        pads=[axis.before for axis in task.window] + [axis.after for axis in task.window],
    )
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xwby")
    graph = helper.make_graph([node], "conv", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    feeds = dict(zip("xwb", map(np.ascontiguousarray, [problem.inputs[0], *problem.weights])))
    (total,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert mismatch(problem.expected[0], task.epilogue.evaluate([total, *problem.inputs[1:]])) is None


def loop_reduction(task, x, index):
    terms = task.before.evaluate([x[tuple(slice(None) if n == 1 else i for i, n in zip(index, task.y.shape))]])
    total = {"add": math.fsum, "mul": math.prod, "max": max, "min": min}[task.combine](np.ravel(terms).tolist())
    return task.after.evaluate([np.array(total)])


def loop_softmax(task, x, index):
    row = x[(*index[: task.axis], slice(None), *index[task.axis + 1 :])]
    share = math.exp(x[index]) / math.fsum(map(math.exp, row))
    return math.log(share) if task.log else share


def loop_resample(task, x, index):
    def sources(taps, i):
        if taps and taps.high:
            return [(taps.low[i], 1 - taps.share[i]), (taps.high[i], taps.share[i])]
        return [(taps.low[i] if taps else i, 1)]

    corners = (zip(*corner) for corner in itertools.product(*map(sources, task.axes, index)))
    return sum(float(x[cell]) * math.prod(shares) for cell, shares in corners)


@pytest.mark.parametrize("name", ["reduction", "softmax", "resample"])
def test_references_match_plain_loops(name):
    loop = {"reduction": loop_reduction, "softmax": loop_softmax, "resample": loop_resample}[name]
    for seed in range(12):
        problem = Problem.seeded(case(name, seed, "float32"))
        (expected,) = problem.expected
        for index in itertools.islice(np.ndindex(expected.shape), 0, None, 1 + expected.size // 40):
            assert expected[index] == pytest.approx(loop(problem.task, problem.inputs[0], index), rel=1e-6, abs=1e-7)
