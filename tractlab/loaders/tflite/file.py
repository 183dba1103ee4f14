"""The main graph of a TFLite flatbuffer as plain values. Nothing after this module touches an offset."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import ml_dtypes
import numpy as np
import tflite

from tractlab.core.errors import ModelError, TractlabError, blame
from tractlab.core.graph import Dim
from tractlab.core.text import dims
from tractlab.core.view import Array, Shape
from tractlab.loaders.limits import MAX_NODES
from tractlab.loaders.weights import Weights, frozen
from tractlab.ops.proto import text


def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if isinstance(code, int)}


_OPS, _OPTIONS, _TYPES = _names(tflite.BuiltinOperator), _names(tflite.BuiltinOptions), _names(tflite.TensorType)
_SPECIAL_TYPES = {"STRING": object, "INT4": np.int8, "BFLOAT16": ml_dtypes.bfloat16, "RESOURCE": None, "VARIANT": None}


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (code - zero_point)`, with one scale in all or one for each position along `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """`shape` is the size that the file was saved with, and `signature` has None where that may change."""

    name: str
    dtype: np.dtype[Any] | None
    shape: Shape
    signature: tuple[Dim, ...]
    value: Array | None
    quantization: Quantization | None


@dataclass(frozen=True)
class Operator:
    op: str
    custom: bool
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class File:
    description: str
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def parse(data: bytes) -> File:
    try:
        return _file(data)
    except TractlabError:
        raise
    except (struct.error, IndexError, KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        # A flatbuffer has no checks of its own: damage shows as a read that goes astray.
        raise ModelError(f"the TFLite file is truncated or damaged; download or convert it again ({error})") from None


def _file(data: bytes) -> File:
    model = tflite.Model.GetRootAs(data)
    if model.Version() != 3 or not model.SubgraphsLength():
        raise ValueError(f"schema version {model.Version()} with {model.SubgraphsLength()} graphs")
    graph, weights = model.Subgraphs(0), Weights(None)
    if (count := max(graph.TensorsLength(), graph.OperatorsLength())) > min(MAX_NODES, len(data) // 4):
        raise ValueError(f"it claims {count:,} tensors or ops")
    tensors: dict[str, Tensor] = {}
    for index in range(graph.TensorsLength()):
        name = text(graph.Tensors(index).Name() or "") or f"tensor_{index}"
        while name in tensors:
            name += f"_{index}"
        with blame(f"tensor {name!r}"):
            tensors[name] = _tensor(name, graph.Tensors(index), model, data, weights)
    # A dict, so that a negative index is an error too.
    table = dict(enumerate(tensors.values()))
    return File(
        text(model.Description() or ""),
        tuple(tensors.values()),
        tuple(_operator(graph.Operators(index), model, table) for index in range(graph.OperatorsLength())),
        tuple(table[index] for index in _listed(graph.InputsAsNumpy())),
        tuple(table[index] for index in _listed(graph.OutputsAsNumpy())),
    )


def _listed(vector: Any) -> tuple[Any, ...]:
    """An absent vector reads as the number 0."""
    return tuple(vector.tolist()) if isinstance(vector, np.ndarray) else ()


def _tensor(name: str, tensor: Any, model: Any, data: bytes, weights: Weights) -> Tensor:
    kind, shape = _TYPES.get(tensor.Type()), _listed(tensor.ShapeAsNumpy())
    if kind is None or min(shape, default=0) < 0:
        raise ModelError(f"type {tensor.Type()} with shape {list(shape[:32])} is not valid, or newer than this reader")
    scalar = _SPECIAL_TYPES.get(kind, kind.lower())
    dtype = None if scalar is None else np.dtype(scalar)
    signature = _listed(tensor.ShapeSignatureAsNumpy())
    sizes = tuple(None if size < 0 else size for size in signature) if len(signature) == len(shape) else shape
    value = None
    if dtype is not None and (raw := _buffer(model, tensor.Buffer(), data)).size:
        if sparsity := tensor.Sparsity():
            value = weights.scattered(
                _sparse_positions(sparsity, shape, raw.size // dtype.itemsize), raw.view(dtype), shape
            )
        else:
            value = frozen(_values(raw, kind, dtype, shape))
    elif dtype is not None and (tensor.IsVariable() or 0 in sizes):
        value = np.broadcast_to(np.zeros((), dtype), shape)
    quantized = dtype is not None and dtype.kind in "iu"
    return Tensor(name, dtype, shape, sizes, value, _quantization(tensor.Quantization(), shape) if quantized else None)


def _buffer(model: Any, index: int, data: bytes) -> Array:
    if index >= max(1, model.BuffersLength()):
        raise ModelError(f"its buffer {index} is missing from the file")
    if index and (buffer := model.Buffers(index)).Offset() > 1:
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    return np.asarray(buffer.DataAsNumpy()) if index and buffer.DataLength() else np.empty(0, np.uint8)


def _values(raw: Array, kind: str, dtype: np.dtype[Any], shape: Shape) -> Array:
    count = math.prod(shape)
    if kind == "STRING":
        ends = raw[4 : 8 + 4 * count].view(np.int32).tolist()
        return np.array([text(raw[a:b].tobytes()) for a, b in pairwise(ends)], object).reshape(shape)
    nbytes = -(-count // 2) if kind == "INT4" else count * dtype.itemsize
    if raw.size != nbytes:
        raise ModelError(f"it holds {raw.size:,} bytes, but {kind.lower()} of shape {dims(shape)} takes {nbytes:,}")
    if kind == "INT4":
        return (np.stack([raw << 4, raw], 1).view(np.int8) >> 4).reshape(-1)[:count].reshape(shape)
    return np.require(raw.view(dtype).reshape(shape), requirements="A")


def _sparse_positions(sparsity: Any, shape: Shape, count: int) -> Array:
    """The coordinates of each stored value. Levels are dense or compressed; those past the rank run inside blocks."""
    order, blocks = _listed(sparsity.TraversalOrderAsNumpy()), _listed(sparsity.BlockMapAsNumpy())
    positions = np.zeros((1, len(shape)), np.int64)
    for level, axis in enumerate(order):
        layout = sparsity.DimMetadata(level)
        if layout.Format() == tflite.DimensionType.DENSE:
            if not 0 < len(positions) * layout.DenseSize() <= max(count, max(shape) * 1024):
                raise ValueError("a sparse tensor has more positions than values")
            repeats, steps = layout.DenseSize(), np.tile(np.arange(layout.DenseSize()), len(positions))
        else:
            repeats = np.diff(_index_vector(layout.ArraySegmentsType(), layout.ArraySegments()))
            steps = _index_vector(layout.ArrayIndicesType(), layout.ArrayIndices())
            if repeats.sum() != len(steps):
                raise ValueError("the segments of a sparse tensor do not fit its indices")
        positions = positions.repeat(repeats, 0)
        if axis >= len(shape):
            axis = blocks[axis - len(shape)]
            positions[:, axis] *= layout.DenseSize()
        positions[:, axis] += steps
    return positions


def _index_vector(kind: int, table: Any) -> Array:
    vector = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(_listed(vector.ValuesAsNumpy()), np.int64)


def _quantization(found: Any, shape: Shape) -> Quantization | None:
    if not found or not (scale := _listed(found.ScaleAsNumpy())):
        return None
    zero_point = _listed(found.ZeroPointAsNumpy()) or (0,)
    # Some converters give a bias the axis of its weights.
    axis = found.QuantizedDimension() if len(scale) > 1 and len(shape) > 1 else 0
    if len(zero_point) not in (1, len(scale)) or (len(scale) > 1 and shape[axis : axis + 1] != (len(scale),)):
        raise ModelError(f"{len(scale)} scales and {len(zero_point)} zero points do not fit shape {dims(shape)}")
    return Quantization(scale, zero_point * (len(scale) // len(zero_point)), axis)


def _operator(operator: Any, model: Any, tensors: Mapping[int, Tensor]) -> Operator:
    if operator.OpcodeIndex() >= model.OperatorCodesLength():
        raise ValueError(f"operator code {operator.OpcodeIndex()} is missing")
    code = model.OperatorCodes(operator.OpcodeIndex())
    op = _OPS.get(code.BuiltinCode(), f"BUILTIN_{code.BuiltinCode()}")
    return Operator(
        text(code.CustomCode() or op) if op == "CUSTOM" else op,
        op == "CUSTOM",
        tuple(None if index == -1 else tensors[index] for index in _listed(operator.InputsAsNumpy())),
        tuple(tensors[index] for index in _listed(operator.OutputsAsNumpy())),
        _options(operator),
    )


def _options(operator: Any) -> dict[str, Any]:
    """Every field of the op's options, under the names of the generated reader, such as `StrideW`."""
    table, kind = operator.BuiltinOptions(), getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), ""), None)
    if table is None or kind is None:
        return {}
    options = kind()
    options.Init(table.Bytes, table.Pos)
    fields: dict[str, Any] = {}
    for name, member in vars(kind).items():
        if name.endswith("AsNumpy"):
            fields[name.removesuffix("AsNumpy")] = _listed(member(options))
        elif callable(member) and member.__code__.co_argcount == 1 and not name.endswith(("Length", "IsNone")):
            value = member(options)
            fields[name] = text(value or "") if value is None or isinstance(value, bytes) else value
    return fields
