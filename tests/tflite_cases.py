"""Small TFLite graphs that between them use every translated op."""

import numpy as np

from tests.tflite_models import Op, T, const, schema

RNG = np.random.default_rng(0)
SAME, VALID, RELU, RELU1, RELU6 = 0, 1, 1, 2, 3


def image(*shape):
    return T(shape or (2, 7, 6, 4))


def weights(*shape, dtype="float32"):
    return const(RNG.standard_normal(shape) * 0.5, dtype)


def codes(dtype, shape=(), scale=0.05):
    return T(shape, dtype, scale, {"int8": -7, "uint8": 121, "int16": 0}[dtype])


def one(op, inputs, options="", out=None, **fields):
    return [Op(op, inputs, out if isinstance(out, list) else [out or T()], options, fields)]


def window(padding=SAME, activation=0, h=2, w=1, **fields):
    return dict(padding=padding, strideH=h, strideW=w, fusedActivationFunction=activation, **fields)


def pool(op, x, out=None, **settings):
    return one(op, [x], "Pool2D", out, **window(filterHeight=3, filterWidth=2, **settings))


def quantized_layer(op, dtype, shape, axis, x_shape, options, **fields):
    """Per-channel weights for int8, and one scale with a zero point for uint8."""
    scale = np.float32(0.002 + 0.001 * np.arange(shape[axis]) if dtype == "int8" else 0.004)
    low, zero = (-127, 0) if dtype == "int8" else (0, 130)
    w = const(RNG.integers(low, low + 255, shape), dtype, scale=scale, zero=zero, axis=axis)
    bias = const(RNG.integers(-999, 999, shape[axis]), scale=scale * np.float32(0.05))
    return one(op, [codes(dtype, x_shape), w, bias], options, codes(dtype, scale=0.09), **fields)


def float16_weights():
    w = T()
    return [
        Op("DEQUANTIZE", [weights(3, 3, 3, 4, dtype="float16")], [w]),
        *one("CONV_2D", [image(), w, weights(3)], "Conv2D", **window()),
    ]


def sparse_weights():
    """Two 1x2 blocks in the first row and one in the third."""
    rows = schema.DimensionMetadataT(denseSize=3)
    columns = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT([0, 2, 2, 3]), 3, schema.Uint8VectorT([0, 2, 1]))
    layout = schema.SparsityParametersT([0, 1, 2], [1], [rows, columns, schema.DimensionMetadataT(denseSize=2)])
    stored, w = T((3, 6), value=np.arange(1, 7, dtype=np.float32), sparsity=layout), T()
    return [Op("DENSIFY", [stored], [w]), *one("FULLY_CONNECTED", [image(2, 6), w, None], "FullyConnected")]


def computed_shape():
    x, shape, batch, wanted = T((1, 3, 4), signature=(-1, 3, 4)), T(dtype="int32"), T(dtype="int32"), T(dtype="int32")
    return [
        Op("SHAPE", [x], [shape], "Shape", {"outType": schema.TensorType.INT32}),
        *one("STRIDED_SLICE", [shape, const([0]), const([1]), const([1])], "StridedSlice", batch, shrinkAxisMask=1),
        *one("PACK", [batch, const(12)], "Pack", wanted, valuesCount=2),
        *one("RESHAPE", [x, wanted]),
    ]


def spectrum(op, lengths):
    complex_, flat = T(dtype="complex64"), T(dtype="complex64")
    return [
        Op("RFFT2D", [image(3, lengths[0], 12), const(lengths)], [complex_]),
        Op("RESHAPE", [complex_, const([3, -1])], [flat]),
        *one(op, [flat]),
    ]


def on_positive(op, *more):
    positive = T()
    return [Op("EXP", [image()], [positive]), *one(op, [positive, *more])]


def on_conditions(op, *more, out=None, shape=(3, 4), **settings):
    flags = T(dtype="bool")
    return [Op("LESS", [image(*shape), const(0, "float32")], [flags]), *one(op, [flags, *more], out=out, **settings)]


def strided(begin, end, steps, **masks):
    return one("STRIDED_SLICE", [image(), const(begin), const(end), const(steps)], "StridedSlice", **masks)


def float_cases():
    unary = "ABS NEG EXP TANH ELU RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 FLOOR CEIL ROUND SIN COS SIGN LOGISTIC"
    for op in (*unary.split(), "HARD_SWISH", "SQUARE", "LOG_SOFTMAX"):
        yield op, one(op, [image()])
    for op in ("LOG", "SQRT", "RSQRT"):
        yield op, on_positive(op)
    for op in ("ADD", "SUB", "MUL", "DIV"):
        yield op, one(op, [image(), image(6, 1)], op.title(), fusedActivationFunction=RELU6)
    for op in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "PRELU"):
        yield op, one(op, [image(), weights(1, 1, 4)])
    for op in ("FLOOR_DIV", "FLOOR_MOD"):
        yield f"{op} int", one(op, [T((9, 1), "int32"), const([3, -3, 1])], out=T(dtype="int32"))
    for op in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        yield op, one(op, [T((9,), "int32"), const(1)], out=T(dtype="bool"))
    for op in ("LOGICAL_AND", "LOGICAL_OR"):
        yield op, on_conditions(op, const([1, 0, 0, 1], "bool"), out=T(dtype="bool"))
    for op in ("REDUCE_ANY", "REDUCE_ALL"):
        yield op, on_conditions(op, const([0]), out=T(dtype="bool"), options="Reducer")
    for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
        yield op, one(op, [image(), const([1, -2, 2])], "Reducer", keepDims=op == "SUM")
    for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        yield op, pool(op, image(), activation=RELU1)
        yield f"{op} valid", pool(op, image(), padding=VALID)
    for op, name in (("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")):
        for flags in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            for size in ([14, 3], [41, 4]):
                yield f"{op} {size} {[*flags]}", one(op, [image(), const(size)], name, **flags)
    for padding, size, kernel in ((SAME, [14, 18], 3), (SAME, [13, 16], 4), (VALID, [15, 18], 3), (VALID, [14, 18], 2)):
        operands = [const([2, *size, 3]), weights(3, kernel, kernel, 4), image(), weights(3)]
        yield (
            f"TRANSPOSE_CONV {padding} {kernel}",
            one("TRANSPOSE_CONV", operands, "TransposeConv", **window(padding, w=3)),
        )
    yield from layer_cases().items()
    yield from move_cases().items()


def layer_cases():
    dilated = window(h=1, dilationHFactor=2, dilationWFactor=3)
    return {
        "CONV_2D": one("CONV_2D", [image(), weights(5, 2, 3, 4), weights(5)], "Conv2D", **window(activation=RELU)),
        "CONV_2D dilated": one("CONV_2D", [image(), weights(5, 2, 3, 4), weights(5)], "Conv2D", **dilated),
        "CONV_2D grouped": one("CONV_2D", [image(), weights(6, 3, 3, 2), weights(6)], "Conv2D", **window(VALID)),
        "CONV_2D float16": float16_weights(),
        "DEPTHWISE_CONV_2D": one(
            "DEPTHWISE_CONV_2D",
            [image(), weights(1, 3, 2, 8), weights(8)],
            "DepthwiseConv2D",
            **window(depthMultiplier=2),
        ),
        "FULLY_CONNECTED": one("FULLY_CONNECTED", [image(), weights(5, 24), weights(5)], "FullyConnected"),
        "FULLY_CONNECTED rows": one(
            "FULLY_CONNECTED", [image(), weights(5, 4), weights(5)], "FullyConnected", keepNumDims=True
        ),
        "DENSIFY": sparse_weights(),
        "BATCH_MATMUL": one("BATCH_MATMUL", [image(2, 4, 3), image(5, 4)], "BatchMatMul", adjX=True, adjY=True),
        "LOCAL_RESPONSE_NORMALIZATION": one(
            "LOCAL_RESPONSE_NORMALIZATION",
            [image()],
            "LocalResponseNormalization",
            radius=1,
            bias=2,
            alpha=0.3,
            beta=0.6,
        ),
        "L2_NORMALIZATION": one("L2_NORMALIZATION", [image()], "L2Norm"),
        "SOFTMAX": one("SOFTMAX", [image()], "Softmax", beta=0.5),
        "LEAKY_RELU": one("LEAKY_RELU", [image()], "LeakyRelu", alpha=0.3),
        "GELU": one("GELU", [image()], "Gelu", approximate=True),
        "POW": on_positive("POW", const(1.5, "float32")),
        "ADD_N": one("ADD_N", [image(), image(), image()]),
        "LOGICAL_NOT": on_conditions("LOGICAL_NOT", out=T(dtype="bool")),
        "SELECT": on_conditions("SELECT", image(4, 4), image(4, 4), shape=(4,)),
        "SELECT_V2": on_conditions("SELECT_V2", image(4, 4), image(4, 4), shape=(4,)),
        "ARG_MAX": one("ARG_MAX", [image(), const(-1)], "ArgMax", T(dtype="int32"), outputType=schema.TensorType.INT32),
        "ARG_MIN": one("ARG_MIN", [image(), const(1)], "ArgMin", T(dtype="int64"), outputType=schema.TensorType.INT64),
        "TOPK_V2": one("TOPK_V2", [image(), const(2)], out=[T(), T(dtype="int32")]),
        "CAST": one("CAST", [image()], out=T(dtype="int32")),
        "COMPLEX_ABS": spectrum("COMPLEX_ABS", [1, 16]),
        "REAL": spectrum("REAL", [4, 8]),
        "IMAG": spectrum("IMAG", [2, 16]),
    }


def move_cases():
    widths = const([[0, 0], [1, 2], [3, 0], [0, 1]])
    return {
        "RESHAPE": one("RESHAPE", [image()], "Reshape", newShape=[-1, 8]),
        "RESHAPE computed": computed_shape(),
        "SQUEEZE": one("SQUEEZE", [image(1, 3, 1)], "Squeeze", squeezeDims=[-1]),
        "EXPAND_DIMS": one("EXPAND_DIMS", [image(), const(-2)]),
        "TRANSPOSE": one("TRANSPOSE", [image(), const([3, 0, 2, 1])]),
        "CONCATENATION": one("CONCATENATION", [image(), image()], "Concatenation", axis=-1),
        "UNPACK": one("UNPACK", [image()], "Unpack", [T(), T()], num=2, axis=0),
        "SPLIT": one("SPLIT", [const(2), image()], "Split", [T(), T(), T()], numSplits=3),
        "SPLIT_V": one("SPLIT_V", [image(), const([2, -1, 1]), const(1)], "SplitV", [T(), T(), T()], numSplits=3),
        "SLICE": one("SLICE", [image(), const([0, 2, 1, 0]), const([1, -1, 3, 4])]),
        "STRIDED_SLICE": strided([1, -1, 5, 1], [2, 0, 0, 99], [1, -2, -1, 2], endMask=2, beginMask=1),
        "STRIDED_SLICE shrink": strided([1, -1, 1, 0], [2, 0, 4, 4], [1] * 4, shrinkAxisMask=3),
        "STRIDED_SLICE ellipsis": strided(
            [0, 0, 0, 2], [1, 0, 0, 3], [1] * 4, ellipsisMask=2, newAxisMask=4, shrinkAxisMask=8
        ),
        "REVERSE_V2": one("REVERSE_V2", [image(), const([2])]),
        "GATHER": one("GATHER", [image(), const([[3, 0], [1, 1]])], "Gather", axis=2),
        "GATHER_ND": one("GATHER_ND", [image(), const([[1, 6], [0, 2]])]),
        "TILE": one("TILE", [image(), const([1, 2, 1, 3])]),
        "BROADCAST_TO": one("BROADCAST_TO", [image(3, 1), const([2, 3, 4])]),
        "FILL": one("FILL", [const([2, 3]), T()]),
        "RANGE": one("RANGE", [T((), "int32"), const(9), const(2)], out=T(dtype="int32")),
        "PAD": one("PAD", [image(), widths]),
        "PADV2": one("PADV2", [image(), widths, const([2.5], "float32")]),
        "MIRROR_PAD": one("MIRROR_PAD", [image(), widths], "MirrorPad", mode=0),
        "MIRROR_PAD symmetric": one("MIRROR_PAD", [image(), widths], "MirrorPad", mode=1),
        "DEPTH_TO_SPACE": one("DEPTH_TO_SPACE", [image(1, 2, 3, 8)], "DepthToSpace", blockSize=2),
        "SPACE_TO_DEPTH": one("SPACE_TO_DEPTH", [image(1, 4, 6, 3)], "SpaceToDepth", blockSize=2),
        "SPACE_TO_BATCH_ND": one("SPACE_TO_BATCH_ND", [image(), const([2, 3]), const([[1, 0], [1, 2]])]),
        "BATCH_TO_SPACE_ND": one("BATCH_TO_SPACE_ND", [image(12, 2, 3, 2), const([2, 3]), const([[1, 0], [1, 2]])]),
    }


def quantized_cases():
    shape = (2, 7, 6, 4)
    for dtype in ("int8", "uint8"):
        other = "uint8" if dtype == "int8" else "int8"
        x, same, wide = (
            lambda s=s, d=dtype, scale=scale: codes(d, s, scale) for s, scale in ((shape, 0.05), ((), 0.05), ((), 0.09))
        )
        probabilities = T((), dtype, 1 / 256, -128 if dtype == "int8" else 0)
        cases = {
            "CONV_2D": quantized_layer("CONV_2D", dtype, (5, 3, 3, 4), 0, shape, "Conv2D", **window(activation=RELU6)),
            "DEPTHWISE_CONV_2D": quantized_layer(
                "DEPTHWISE_CONV_2D", dtype, (1, 3, 3, 4), 3, shape, "DepthwiseConv2D", **window(depthMultiplier=1)
            ),
            "FULLY_CONNECTED": quantized_layer("FULLY_CONNECTED", dtype, (5, 4), 0, (3, 4), "FullyConnected"),
            "ADD": one("ADD", [x(), codes(dtype, shape, 0.02)], "Add", wide(), fusedActivationFunction=RELU),
            "MUL": one("MUL", [x(), codes(dtype, shape, 0.02)], "Mul", wide()),
            "MEAN": one("MEAN", [x(), const([1, 2])], "Reducer", codes(dtype, scale=0.02)),
            "SOFTMAX": one("SOFTMAX", [x()], "Softmax", probabilities, beta=1),
            "QUANTIZE": one("QUANTIZE", [image()], out=same()),
            "QUANTIZE again": one("QUANTIZE", [x()], out=codes(other, scale=0.07)),
            "exact DEQUANTIZE": one("DEQUANTIZE", [x()]),
            "exact PAD": one("PAD", [x(), const([[0, 0], [1, 1], [0, 2], [0, 0]])], out=same()),
            "exact RESHAPE": one("RESHAPE", [x(), const([-1])], out=same()),
            "exact MAX_POOL_2D": pool("MAX_POOL_2D", x(), same()),
            "exact MAX_POOL_2D relu": pool("MAX_POOL_2D", x(), same(), activation=RELU1),
            "exact AVERAGE_POOL_2D": pool("AVERAGE_POOL_2D", x(), same()),
            "exact AVERAGE_POOL_2D relu": pool("AVERAGE_POOL_2D", x(), same(), activation=RELU),
        }
        yield from ((f"{name} {dtype}", ops) for name, ops in cases.items())
    yield "exact AVERAGE_POOL_2D int16", pool("AVERAGE_POOL_2D", codes("int16", shape), codes("int16"))
    yield (
        "CONCATENATION uint8",
        one(
            "CONCATENATION",
            [codes("uint8", shape), codes("uint8", shape, 0.02)],
            "Concatenation",
            codes("uint8"),
            axis=1,
        ),
    )


CASES = dict([*float_cases(), *quantized_cases()])
