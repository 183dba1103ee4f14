"""TFLite's convolutions, pools, resizes and matrix products. ONNX's take NCHW, so each stands between transposes."""

import math
from functools import partial
from typing import Any

import numpy as np

from tractlab.core.errors import ModelError, UnsupportedError
from tractlab.loaders.tflite.call import BOUNDS, Call, Rule, longs

_FLOAT32_TAPS = 1024
"""Up to this many 8-bit codes in a window, float32 tells a tie in their average from its neighbours."""


def _sliding(call: Call) -> dict[str, Any]:
    return {
        "strides": (call.option("StrideH"), call.option("StrideW")),
        "auto_pad": "VALID" if call.option("Padding") else "SAME_UPPER",
    }


def _convolve(call: Call, weights: str, groups: int) -> str:
    dilations = call.option("DilationHFactor", 1), call.option("DilationWFactor", 1)
    bias = call.optional(2)
    sliding = _sliding(call)
    if sliding == {"strides": (1, 1), "auto_pad": "SAME_UPPER"} and dilations != (1, 1):
        # ONNX Runtime refuses to pad a dilated kernel itself.
        totals = [(size - 1) * dilation for size, dilation in zip(call.tensor(1).shape[1:3], dilations)]
        sliding = {"pads": (*(total // 2 for total in totals), *(total - total // 2 for total in totals))}
    y = call.emit("Conv", call.nchw(), weights, *bias, group=groups, dilations=dilations, **sliding)
    return call.nhwc(call.activated(y))


def conv(call: Call) -> str:
    return _convolve(call, call.nchw(1), call.tensor().shape[3] // call.tensor(1).shape[3])


def depthwise_conv(call: Call) -> str:
    return _convolve(call, call.permuted(call.x(1), (3, 0, 1, 2)), call.tensor().shape[3])


def transpose_conv(call: Call) -> str:
    """The padding is that of the convolution which maps the wanted output back to the input."""
    strides, same, image = _sliding(call)["strides"], not call.option("Padding"), call.tensor(2)
    known = call.tensor(0).name in call.draft.constants and None not in image.signature[1:3]
    before, after, extra = [], [], []
    for axis, (kernel, stride) in enumerate(zip(call.tensor(1).shape[1:3], strides), 1):
        size = image.shape[axis]
        full = (size - 1) * stride + kernel
        out = call.ints(0)[axis] if known else size * stride if same else max(full, size * stride)
        before.append(max(0, (-(-out // stride) - 1) * stride + kernel - out) // 2 if same else 0)
        after.append(max(0, full - before[-1] - out))
        extra.append(max(0, before[-1] + out - full))
    weights, bias = call.permuted(call.x(1), (3, 0, 1, 2)), call.optional(3)
    geometry = {"strides": strides, "pads": (*before, *after), "output_padding": tuple(extra)}
    return call.nhwc(call.activated(call.emit("ConvTranspose", call.nchw(2), weights, *bias, **geometry)))


def fully_connected(call: Call) -> str:
    if call.option("WeightsFormat"):
        raise UnsupportedError("shuffled weights")
    x, depth, bias = call.x(), call.tensor(1).shape[1], call.optional(2)
    if call.option("KeepNumDims") and call.rank() != 2:
        y = call.emit("MatMul", x, call.permuted(call.x(1), (1, 0)))
        return call.activated(call.emit("Add", y, *bias) if bias else y)
    if call.tensor().shape[1:] != (depth,):
        x = call.emit("Reshape", x, longs([-1, depth]))
    return call.activated(call.emit("Gemm", x, call.x(1), *bias, transB=1))


def batch_matmul(call: Call) -> str:
    def operand(index: int, adjoint: str) -> str:
        *batch, rows, columns = range(call.rank(index))
        return call.permuted(call.x(index), (*batch, columns, rows)) if call.option(adjoint) else call.x(index)

    return call.emit("MatMul", operand(0, "AdjX"), operand(1, "AdjY"))


def _pool(call: Call, op: str, x: str) -> str:
    return call.emit(op, x, kernel_shape=(call.option("FilterHeight"), call.option("FilterWidth")), **_sliding(call))


def max_pool(call: Call) -> str:
    same_scale = call.tensor().quantization == call.result.quantization
    call.on_codes = (
        same_scale and call.result.dtype in (np.int8, np.uint8) and not call.option("FusedActivationFunction")
    )
    return call.nhwc(call.activated(_pool(call, "MaxPool", call.nchw())))


def average_pool(call: Call) -> str:
    quantization, dtype = call.result.quantization, call.result.dtype
    if quantization is None or dtype is None:
        return call.nhwc(call.activated(_pool(call, "AveragePool", call.nchw())))
    # TFLite averages the stored codes and rounds half away from zero. Round goes to even, so ties are nudged outwards.
    call.on_codes = True
    narrow = dtype.itemsize == 1 and call.option("FilterHeight") * call.option("FilterWidth") <= _FLOAT32_TAPS
    wide, nudge = (np.float32, 1 + 2**-20) if narrow else (np.float64, 1 + 2**-48)
    mean = _pool(call, "AveragePool", call.cast(call.nchw(), wide))
    y = call.emit("Round", call.emit("Mul", mean, np.array(nudge, wide)))
    if bounds := BOUNDS.get(call.option("FusedActivationFunction")):
        steps = np.array(bounds) / quantization.scale[0]
        codes = np.trunc(steps + np.copysign(0.5, steps)) + quantization.zero_point[0]
        y = call.emit("Clip", y, *(np.array(code, wide) for code in codes))
    return call.nhwc(call.cast(y, dtype))


def l2_pool(call: Call) -> str:
    x = call.nchw()
    return call.nhwc(call.activated(call.emit("Sqrt", _pool(call, "AveragePool", call.emit("Mul", x, x)))))


def local_response_norm(call: Call) -> str:
    size = 2 * call.option("Radius") + 1
    settings = {
        "alpha": call.option("Alpha", 0.0) * size,
        "beta": call.option("Beta", 0.0),
        "bias": call.option("Bias", 0.0),
    }
    return call.nhwc(call.emit("LRN", call.nchw(), size=size, **settings))


def resize(call: Call, mode: str) -> str:
    corners, centres = call.option("AlignCorners"), call.option("HalfPixelCenters")
    sizes = call.tensor().signature[1:3]
    if mode == "nearest" and None not in sizes and call.tensor(1).name in call.draft.constants:
        pairs = list(zip(call.tensor().shape[1:3], call.ints(1)))
        if corners or not all(math.log2(new / old).is_integer() for old, new in pairs):
            return _gather_nearest(call, pairs, corners, centres)
    settings = {
        "coordinate_transformation_mode": "align_corners" if corners else "half_pixel" if centres else "asymmetric",
        "nearest_mode": "round_prefer_ceil" if corners or centres else "floor",
    }
    return call.nhwc(call.emit("Resize", call.nchw(), "", "", call.int64(1), axes=(2, 3), mode=mode, **settings))


def _gather_nearest(call: Call, pairs: list[tuple[int, int]], corners: bool, centres: bool) -> str:
    """TFLite multiplies by a rounded ratio where Resize divides, and at a tie that picks another pixel."""
    y = call.x()
    for axis, (old, new) in enumerate(pairs, 1):
        if new > 1 << 20:
            raise ModelError(f"it resizes an axis to {new:,} pixels")
        inset = int(bool(corners) and new > 1)
        positions = (np.arange(new, dtype=np.float32) + 0.5 * bool(centres)) * (np.float32(old - inset) / (new - inset))
        y = call.emit("Gather", y, longs(np.floor(positions + 0.5 * bool(corners)).clip(0, old - 1)), axis=axis)
    return y


def rearrange_depth(call: Call, op: str) -> str:
    return call.nhwc(call.emit(op, call.nchw(), blocksize=call.option("BlockSize")))


RULES: dict[str, Rule] = {
    "CONV_2D": conv,
    "DEPTHWISE_CONV_2D": depthwise_conv,
    "TRANSPOSE_CONV": transpose_conv,
    "FULLY_CONNECTED": fully_connected,
    "BATCH_MATMUL": batch_matmul,
    "MAX_POOL_2D": max_pool,
    "AVERAGE_POOL_2D": average_pool,
    "L2_POOL_2D": l2_pool,
    "LOCAL_RESPONSE_NORMALIZATION": local_response_norm,
    "RESIZE_BILINEAR": partial(resize, mode="linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(resize, mode="nearest"),
    "DEPTH_TO_SPACE": partial(rearrange_depth, op="DepthToSpace"),
    "SPACE_TO_DEPTH": partial(rearrange_depth, op="SpaceToDepth"),
}
