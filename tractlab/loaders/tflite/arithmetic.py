"""TFLite's elementwise ops, reductions and spectra."""

from functools import partial

import numpy as np

from tractlab.core.errors import ModelError, UnsupportedError
from tractlab.loaders.tflite.call import Call, Rule, longs

_SAME = {
    **{name: name.title() for name in ("ADD", "SUB", "MUL", "DIV", "POW", "ABS", "NEG", "EXP", "LOG", "SQRT", "SIGN")},
    **{name: name.title() for name in ("TANH", "ELU", "RELU", "FLOOR", "CEIL", "ROUND", "SIN", "COS")},
    **{name: name.title() for name in ("EQUAL", "LESS", "GREATER")},
    "LESS_EQUAL": "LessOrEqual",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
    "LOGICAL_NOT": "Not",
    "LOGISTIC": "Sigmoid",
    "HARD_SWISH": "HardSwish",
    "PRELU": "PRelu",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "ADD_N": "Sum",
    "SELECT_V2": "Where",
    "LOG_SOFTMAX": "LogSoftmax",
}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_ALL": "ReduceMin",
}


def same(call: Call, op: str) -> str:
    return call.activated(call.emit(op, *call.xs()))


def squared_difference(call: Call) -> str:
    difference = call.emit("Sub", call.x(), call.x(1))
    return call.emit("Mul", difference, difference)


def floor_div(call: Call) -> str:
    if call.scalar(0).dtype.kind == "f":
        return call.emit("Floor", call.emit("Div", call.x(), call.x(1)))
    return call.emit("Div", call.emit("Sub", call.x(), floor_mod(call)), call.x(1))


def floor_mod(call: Call) -> str:
    if call.scalar(0).dtype.kind == "f":
        return call.emit("Sub", call.x(), call.emit("Mul", floor_div(call), call.x(1)))
    return call.emit("Mod", call.x(), call.x(1))


def select(call: Call) -> str:
    """Unlike SELECT_V2, a vector of conditions picks whole rows."""
    rows = call.rank() == 1 < call.rank(1)
    condition = call.emit("Unsqueeze", call.x(), longs(range(1, call.rank(1)))) if rows else call.x()
    return call.emit("Where", condition, call.x(1), call.x(2))


def softmax(call: Call) -> str:
    beta = call.option("Beta", 1.0)
    return call.emit("Softmax", call.x() if beta == 1 else call.emit("Mul", call.x(), call.scalar(beta)))


def l2_normalization(call: Call) -> str:
    norm = call.emit("Max", call.emit("ReduceL2", call.x(), longs([-1])), call.scalar(1e-6))
    return call.activated(call.emit("Div", call.x(), norm))


def reduction(call: Call, op: str) -> str:
    axes = longs(sorted({axis % call.rank() for axis in call.ints(1)} if call.rank() else ()))
    return call.emit(op, call.x(), axes, keepdims=int(call.option("KeepDims")), noop_with_empty_axes=1)


def position(call: Call, op: str) -> str:
    return call.cast(call.emit(op, call.x(), axis=call.ints(1)[0], keepdims=0), call.result.dtype)


def top_k(call: Call) -> list[str]:
    values, indices = call.emit_many("TopK", 2, call.x(), call.int64(1))
    return [values, call.cast(indices, call.operator.outputs[1].dtype)]


def cast(call: Call) -> str:
    call.on_codes = True
    return call.cast(call.x(), call.result.dtype)


def dequantize(call: Call) -> str:
    """Float16 weights are widened here and now, so that the layers that read them see constants."""
    if call.tensor().quantization:
        return call.x()
    if (value := call.draft.constants.get(call.x())) is not None:
        return call.draft.constant(f"{call.x()}/real", value.astype(np.float32))
    return call.cast(call.x(), np.float32)


def rfft2d(call: Call) -> str:
    """ONNX has no complex tensors, so a spectrum gets a last axis that holds the real and the imaginary part."""
    rank, (height, width) = call.rank(), call.ints(1)
    if min(height, width) < 1 or (height * width).bit_count() != 1:
        raise ModelError(f"its lengths must be powers of two, got {height} and {width}")
    x = call.emit("Unsqueeze", call.x(), longs([rank]))
    y = call.emit("DFT", x, longs(width), longs(rank - 1), onesided=1)
    return y if height == call.tensor().signature[-2] == 1 else call.emit("DFT", y, longs(height), longs(rank - 2))


def complex_part(call: Call, part: int | None) -> str:
    if call.tensor().dtype != np.complex64:
        raise UnsupportedError("its input is not complex")
    if part is None:
        return call.emit("ReduceL2", call.x(), longs([-1]), keepdims=0)
    return call.emit("Gather", call.x(), longs(part), axis=-1)


RULES: dict[str, Rule] = {
    **{name: partial(same, op=op) for name, op in _SAME.items()},
    **{name: partial(reduction, op=op) for name, op in _REDUCTIONS.items()},
    "RELU6": lambda call: call.clamped(call.x(), 0, 6),
    "RELU_N1_TO_1": lambda call: call.clamped(call.x(), -1, 1),
    "RELU_0_TO_1": lambda call: call.clamped(call.x(), 0, 1),
    "LEAKY_RELU": lambda call: call.emit("LeakyRelu", call.x(), alpha=float(call.option("Alpha"))),
    "GELU": lambda call: call.emit("Gelu", call.x(), approximate="tanh" if call.option("Approximate") else "none"),
    "RSQRT": lambda call: call.emit("Reciprocal", call.emit("Sqrt", call.x())),
    "SQUARE": lambda call: call.emit("Mul", call.x(), call.x()),
    "NOT_EQUAL": lambda call: call.emit("Not", same(call, "Equal")),
    "SQUARED_DIFFERENCE": squared_difference,
    "FLOOR_DIV": floor_div,
    "FLOOR_MOD": floor_mod,
    "SELECT": select,
    "SOFTMAX": softmax,
    "L2_NORMALIZATION": l2_normalization,
    "ARG_MAX": partial(position, op="ArgMax"),
    "ARG_MIN": partial(position, op="ArgMin"),
    "TOPK_V2": top_k,
    "CAST": cast,
    "QUANTIZE": Call.x,
    "DEQUANTIZE": dequantize,
    "RFFT2D": rfft2d,
    "REAL": partial(complex_part, part=0),
    "IMAG": partial(complex_part, part=1),
    "COMPLEX_ABS": partial(complex_part, part=None),
}
