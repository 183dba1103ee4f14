"""Each op's rule against ONNX Runtime. The kernels behind them are tested on every device as tasks."""

import itertools

import numpy as np
import pytest

import tractlab as tl
from tests.runtime_oracle import checked_plan, normal
from tractlab.ops.axes import VIEWS
from tractlab.ops.registry import RULES
from tractlab.testing import node

X, VOLUME = normal(2, 6, 5, 7), normal(2, 4, 5, 3, 4)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def case(op, *arrays, fed=1, outputs=1, opset=21, **attributes):
    label = "-".join([op, *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(op, arrays, attributes, fed, outputs, opset, id=label)


def plan_of(op, arrays, attributes, fed, outputs, opset, **options):
    names = ["" if array is None else f"x{index}" for index, array in enumerate(arrays)]
    named = {name: np.asarray(array) for name, array in zip(names, arrays) if name}
    inputs = {name: named.pop(name) for name in names[:fed]}
    only = node(op, names, [f"y{index}" for index in range(outputs)], **attributes)
    return checked_plan([only], inputs, named, opset=opset, **options)


UNARY = (
    "Neg Abs Floor Ceil Exp Tanh Erf Reciprocal Relu LeakyRelu ThresholdedRelu Sigmoid HardSigmoid HardSwish Elu Selu"
)
REDUCTIONS = "Sum Mean Prod Max Min L1 L2 SumSquare LogSum LogSumExp"
MODES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric")

EVERY_DEVICE = [
    case("Conv", X, normal(8, 3, 3, 2), normal(8), group=2, strides=(2, 1), pads=(1, 0, 2, 1), dilations=(1, 2)),
    case("ConvTranspose", X, normal(6, 2, 3, 1), normal(4), group=2, strides=(1, 2), pads=(1, 0, 0, 0)),
    case("Gemm", normal(5, 3), normal(4, 5), normal(4), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("BatchNormalization", X, normal(6), normal(6, seed=1), normal(6, seed=2), np.abs(normal(6, seed=3))),
    case("Conv", VOLUME, normal(8, 2, 3, 2, 1), normal(8), group=2, strides=(2, 1, 1), pads=(2, 0, 0, 1, 1, 0)),
    case("GroupNormalization", X, normal(6), normal(6, seed=1), num_groups=2),
    case("LRN", X * 9, size=3, alpha=0.1),
    case("Pad", X, ints(0, 0, 1, -1, 0, 0, 0, 2), floats(1.5).reshape(())),
    case("ReduceMean", X, ints(1, 2), keepdims=0),
    case("MaxPool", X, outputs=2, kernel_shape=(2, 3), strides=(2, 2), storage_order=1),
]
CASES = [
    *(case(op, X) for op in [*UNARY.split(), "Celu", "Softplus", "Softsign", "Mish", "Gelu", "Identity", "Dropout"]),
    *(case(op, np.abs(X)) for op in ("Sqrt", "Log")),
    *(case(op, X, normal(6, 1, 7), fed=2) for op in ("Add", "Sub", "Mul", "Div", "PRelu")),
    *(case(op, X, normal(7), normal(5, 1), fed=2) for op in ("Sum", "Mean", "Max", "Min")),
    *(case("Pow", np.abs(X), floats(p)) for p in (2, 3, 0.3)),
    case("Pow", X, ints(5)),
    case("Sub", normal(3), floats(2).reshape(1, 1)),
    case("Gelu", X, approximate="tanh"),
    case("Clip", X, None, floats(0.5).reshape(())),
    case("Clip", X, floats(-1).reshape(()), floats(0.5).reshape(()), fed=3),
    case("Clip", X, opset=10, min=-0.5, max=0.25),
    case("Cast", X, to=10),
    *(case(f"Reduce{op}", np.abs(X), ints(*axes)) for op in REDUCTIONS.split() for axes in ((1,), (2, -1))),
    case("ReduceSum", X, keepdims=0),
    case("ReduceMax", X, opset=11, axes=(0, 3)),
    *(case(op, X, axis=1, opset=opset) for op in ("Softmax", "LogSoftmax") for opset in (11, 13)),
    case("Conv", normal(2, 6, 11), normal(4, 6, 3), strides=(2,), auto_pad="SAME_LOWER"),
    case("Conv", normal(1, 3, 9, 8), normal(5, 3, 3, 3), auto_pad="SAME_UPPER", strides=(2, 2)),
    *(
        case("ConvTranspose", X, normal(6, 3, k, 2), normal(3), strides=(s, 2), dilations=(d, 1), pads=(p, 0, 1, 1))
        for k, s, d, p in [(3, 2, 1, 1), (1, 3, 1, 0), (3, 2, 2, 2), (4, 3, 2, 3), (2, 1, 3, 4)]
    ),
    case("ConvTranspose", X, normal(6, 3, 3, 3), strides=(2, 2), output_padding=(1, 0)),
    case("ConvTranspose", X, normal(6, 3, 3, 3), strides=(2, 2), auto_pad="SAME_UPPER"),
    case("ConvTranspose", X, normal(6, 3, 3, 3), strides=(2, 2), output_shape=(10, 14)),
    case("ConvTranspose", normal(1, 2, 5), normal(2, 3, 4), strides=(2,)),
    case("Gemm", normal(3, 5), normal(5, 4), normal(3, 1), fed=2, alpha=2.0),
    case("Gemm", normal(3, 5), normal(5, 4), normal(3, 4)),
    case("Gemm", normal(3, 1), normal(1, 1)),
    *(
        case("MatMul", normal(*a), normal(*b), fed=fed)
        for (a, b), fed in itertools.product([((2, 3, 5), (5, 4)), ((5,), (5, 4)), ((2, 1, 3, 5), (4, 5, 2))], (1, 2))
    ),
    case("MatMul", normal(2, 3, 5), normal(5), fed=2),
    *(
        case("Resize", X, None, floats(1, 1, 1.7, 0.63), mode=mode, coordinate_transformation_mode=transform)
        for mode in ("nearest", "linear")
        for transform in MODES
    ),
    case("Resize", X, None, None, ints(10, 3), axes=(2, 3), nearest_mode="ceil"),
    case("Resize", X, floats(1, 1, 2, 0.5), opset=10),
    case("Upsample", X, floats(1, 1, 2, 3), opset=9, mode="linear"),
    *(case("Pad", X, ints(0, 0, 2, 1, 0, 1, 0, 3), mode=mode) for mode in ("edge", "reflect", "wrap")),
    case("Pad", X, opset=10, pads=(0, 1, 0, 0, 0, 0, 2, 0), value=3.0),
    case("Concat", X, normal(2, 6, 0, 7), normal(2, 6, 2, 7), fed=2, axis=-2),
    case("Split", X, outputs=3, axis=3, num_outputs=3),
    case("Split", X, ints(1, 5), outputs=2, axis=1),
    case("Expand", normal(3, 1), ints(2, 1, 4)),
    *(case("DepthToSpace", normal(2, 8, 3, 2), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    case("SpaceToDepth", normal(2, 3, 4, 6), blocksize=2),
    *(case("Gather", X, np.array(picks), axis=-1) for picks in (-2, [5, 3, 1], [[0, 0], [-1, 2]])),
    case("Gather", X > 0, ints(1, 3), axis=1),
    case("LayerNormalization", X, normal(7)),
    case("LayerNormalization", X, normal(5, 7), normal(5, 7, seed=1), axis=2, epsilon=0.5, fed=3),
    case("RMSNormalization", X, normal(7), opset=23),
    *(case("InstanceNormalization", x, normal(6), normal(6, seed=1)) for x in (X, normal(2, 6, 9))),
    case("GroupNormalization", X, normal(3), normal(3, seed=1), num_groups=3, opset=18),
    case("Conv", VOLUME, normal(3, 4, 2, 3, 3), dilations=(3, 1, 1), auto_pad="NOTSET", pads=(4, 1, 1, 0, 1, 1)),
    case("ConvTranspose", VOLUME, normal(4, 3, 4, 2, 2), strides=(2, 2, 2), pads=(1, 0, 0, 1, 0, 0)),
    *(case("Conv", X, normal(2, 6, 3, 3), dilations=(6, 7), pads=pads) for pads in ((6, 7, 6, 7), (9, 0, 2, 9))),
    case("Squeeze", normal(1, 3, 1)),
    case("Unsqueeze", X > 0, ints(-1, 0)),
]
PARAMETERS = ("op", "arrays", "attributes", "fed", "outputs", "opset")


@pytest.mark.parametrize(PARAMETERS, CASES)
def test_a_rule_gives_onnx_runtimes_answer(op, arrays, attributes, fed, outputs, opset):
    plan = plan_of(op, arrays, attributes, fed, outputs, opset)
    assert {step.engine for step in plan.steps} == {"tractlab"}


@pytest.mark.parametrize(PARAMETERS, EVERY_DEVICE)
def test_a_rule_stays_on_the_device(op, arrays, attributes, fed, outputs, opset, device):
    plan = plan_of(op, arrays, attributes, fed, outputs, opset, device=device)
    assert {(step.engine, step.device) for step in plan.steps} == {("tractlab", device)}


@pytest.mark.parametrize(
    (*PARAMETERS, "reason"),
    [
        (*case("Conv", VOLUME, normal(4, 1, 2, 2, 2), group=4).values, "no depthwise convolution over three"),
        (*case("Gather", X, ints(1, 0), fed=2).values, "indices are not constant"),
        (*case("LayerNormalization", X, normal(7), outputs=3).values, "statistics"),
        (*case("Conv", X, normal(2, 6, 1, 1), fed=2).values, "'x1' are not constant"),
        (*case("Resize", X, None, floats(1, 1, 2, 2), mode="cubic").values, "nearest and linear"),
        (*case("Add", ints(1, 2), ints(3, 4), fed=2).values, "not int64"),
        (*case("Sin", X).values, "no kernel for Sin"),
    ],
)
def test_what_has_no_kernel_falls_back_with_its_reason(op, arrays, attributes, fed, outputs, opset, reason):
    (step,) = plan_of(op, arrays, attributes, fed, outputs, opset).steps
    assert step.engine == "onnxruntime"
    assert reason in step.reason


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "message"),
    [
        ("MaxPool", [X], {"kernel_shape": (9, 9)}, "MaxPool 'y0': kernel 9x9 does not fit the padded input 5x7"),
        ("MaxPool", [X], {}, "kernel_shape"),
        ("Conv", [X, normal(2, 5, 1, 1)], {}, "weights 2x5x1x1 in 1 groups do not suit the input 2x6x5x7"),
        ("Add", [X, normal(3)], {}, "2x6x5x7 and 3 do not broadcast"),
        ("Gather", [X, ints(0, 2)], {}, "indices run from 0 to 2 on an axis of 2"),
        ("GroupNormalization", [X, normal(6), normal(6)], {"num_groups": 4}, "4 groups do not divide"),
        ("Transpose", [X], {"perm": (0, 0, 1, 2)}, "name an axis twice"),
    ],
)
@pytest.mark.filterwarnings("ignore:the model can be viewed")
def test_a_malformed_node_is_named(op, arrays, attributes, message):
    with pytest.raises(tl.TractlabError, match=message):
        tl.testing.run_op(op, arrays, attributes, device="cpu")


@pytest.mark.parametrize(("offset", "spread", "dtype"), [(3000, 1, "float32"), (0, 1000, "float16")])
def test_a_norm_survives_a_large_mean_and_squares_past_float16(offset, spread, dtype):
    x = (X * spread + offset).astype(dtype)
    (y,) = tl.testing.run_op("LayerNormalization", [x, np.ones(7, dtype)], device="cpu")
    x = x.astype(np.float64)
    tl.testing.assert_close(y, (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True), 1e-3)


@pytest.mark.parametrize(PARAMETERS, [one for one in CASES if RULES[one.values[0]] in VIEWS])
def test_a_view_of_a_constant_is_folded(op, arrays, attributes, fed, outputs, opset):
    assert not plan_of(op, arrays, attributes, 0, outputs, opset).steps


def test_celu_with_a_negative_alpha():
    (y,) = tl.testing.run_op("Celu", [X], {"alpha": -2.0}, device="cpu")
    tl.testing.assert_close(y, np.maximum(X, 0) + np.minimum(0, -2 * np.expm1(X / -2)))


def test_sum_pool_is_an_op(device):
    (y,) = tl.testing.run_op("SumPool", [X[:, :, :4, :6]], {"kernel_shape": (2, 3), "strides": (2, 3)}, device=device)
    tl.testing.assert_close(y, X[:, :, :4, :6].reshape(2, 6, 2, 2, 2, 3).sum((3, 5)))


def test_a_pool_with_no_kernel_still_keeps_our_rules():
    x = np.arange(32, dtype=np.float32).reshape(1, 2, 2, 2, 2, 2)
    x[0, 0, 0, 0, 0, 0] = np.nan
    (y,) = tl.testing.run_op("GlobalMaxPool", [x], device="cpu")
    np.testing.assert_array_equal(y.ravel(), [np.nan, 31])


@pytest.mark.parametrize(
    ("start", "end", "plain"), [(-1, -(2**63), True), (-1, -3, True), (-99, -99, False), (-1, 2**63 - 1, False)]
)
@pytest.mark.parametrize("size", [0, 4])
def test_only_a_plain_flip_may_stay_in_a_library_run(start, end, plain, size):
    nodes = [node("Sin", "x", "s"), node("Slice", "s start end axis step", "f"), node("Sin", "f", "y")]
    x, bounds = normal(size), {"start": [start], "end": [end], "axis": [0], "step": [-1]}
    plan = tl.testing.graph_model(nodes, {"x": x}, bounds).compile("cpu")
    kept = x[:1] if start == -99 else x[start:end:-1]
    tl.testing.assert_close(plan.run(x)["y"], np.sin(np.sin(kept)))
    assert (len(plan.steps) == 1) == plain
