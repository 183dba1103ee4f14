"""ONNX tensors as read-only arrays, each checked against its shape. External data is mapped, not copied."""

import math
import mmap
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tractlab.core.errors import ModelError
from tractlab.core.text import dims, size_text
from tractlab.core.view import Array
from tractlab.loaders.limits import MAX_SPARSE_BYTES
from tractlab.ops.proto import element_type, text

_PACKED_BITS = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


class Weights:
    """Reads the tensors of one model, whose external data must lie in the folder of its file, `path`."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: dict[str, memoryview] = {}
        self._expanded = 0

    def dense(self, tensor: onnx.TensorProto) -> Array:
        dtype, shape = element_type(tensor.data_type), _checked_shape(tuple(tensor.dims))
        nbytes = -(-math.prod(shape) * _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8)
        raw: bytes | memoryview | None = None
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external({entry.key: text(entry.value) for entry in tensor.external_data}, nbytes)
        elif tensor.HasField("raw_data") and not dtype.hasobject:
            raw = tensor.raw_data
        if raw is not None and len(raw) != nbytes:
            raise ModelError(f"it holds {len(raw):,} bytes, but {dtype} of shape {dims(shape)} takes {nbytes:,}")
        try:
            if raw is None:
                array = numpy_helper.to_array(tensor)
            elif dtype.name in _PACKED_BITS:
                array = numpy_helper.to_array(
                    onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(raw))
                )
            else:
                array = np.require(np.frombuffer(raw, dtype).reshape(shape), requirements="A")
        except (ValueError, TypeError, OverflowError) as error:
            raise ModelError(f"its values do not fit {dtype} of shape {dims(shape)}: {error}") from None
        return frozen(array)

    def sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        return self.scattered(self.dense(tensor.indices), self.dense(tensor.values), _checked_shape(tuple(tensor.dims)))

    def scattered(self, indices: Array, values: Array, shape: tuple[int, ...]) -> Array:
        """Zeros, but for `values` at `indices`, which are flat or a row of coordinates each."""
        self._expanded += math.prod(shape) * values.itemsize
        if self._expanded > MAX_SPARSE_BYTES:
            raise ModelError(f"sparse weights would expand to {size_text(self._expanded)}; the limit is 4 GiB")
        try:
            array = np.zeros(shape, values.dtype)
            array.reshape(-1)[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(f"its sparse indices do not fit shape {dims(shape)}: {error}") from None
        return frozen(array)

    def _external(self, entries: dict[str, str], nbytes: int) -> memoryview:
        location = entries.get("location", "")
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or nbytes)
        except ValueError:
            raise ModelError(f"its external data has an offset or length that is no number: {entries}") from None
        if location not in self._files:
            self._files[location] = self._mapped(location)
        data = self._files[location]
        if min(offset, length) < 0 or offset + length > len(data):
            raise ModelError(
                f"external data file {location!r} is too short: it has {len(data):,} bytes, and the tensor lies at "
                f"{offset:,} to {offset + length:,}; download or export it again"
            )
        return data[offset : offset + length]

    def _mapped(self, location: str) -> memoryview:
        if self._path is None:
            raise ModelError(f"its values are in the external data file {location!r}; load the model by its path")
        folder = self._path.parent
        try:
            path = (folder / location).resolve()
            # Download caches link a model and its data to two files that lie side by side somewhere else.
            if not any(path.is_relative_to(home) for home in (folder.resolve(), self._path.resolve().parent)):
                raise ModelError(f"external data {location!r} lies outside the model's folder {folder}")
            if not path.is_file():
                raise ModelError(f"external data file {location!r} is missing; put it in {folder}")
            with path.open("rb") as file:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b"")
        except (OSError, ValueError, RuntimeError) as error:
            raise ModelError(f"external data file {location!r} cannot be read: {error}") from None


def frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _checked_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if min(shape, default=0) < 0:
        raise ModelError(f"its shape {list(shape)} has a negative size")
    return shape
