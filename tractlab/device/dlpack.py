"""DLPack capsules for CUDA memory. NumPy makes and frees them, so no Python code runs in a capsule's destructor."""

import ctypes
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.view import ALIGN, View

HOST, CUDA = 1, 2
ON_CUDA = (CUDA, 13)
"""Plain and managed memory."""
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


class _Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor(capsule: Any) -> _Tensor:
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def unpack(capsule: Any) -> tuple[int, View]:
    """The address and view in a capsule. The memory lives for as long as the capsule is held."""
    tensor = _tensor(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits % 8:
        name = "bfloat16" if tensor.code == 4 else f"DLPack type {tensor.code} of {tensor.bits} bits"
        raise ArgumentError(f"{name} is not supported; convert the array to float16 or float32")
    dtype, rank = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}"), tensor.rank
    shape, pointer = tuple(tensor.shape[:rank]) if rank else (), tensor.data + tensor.byte_offset
    strides = tuple(tensor.strides[:rank]) if tensor.strides else View.dense(dtype, shape).strides
    # CuPy divides a negative stride in bytes as if it were unsigned. Multiplying back in 64 bits undoes that.
    strides = tuple(ctypes.c_int64(stride * dtype.itemsize).value // dtype.itemsize for stride in strides)
    return pointer, View(dtype, shape, strides, math.gcd(ALIGN, pointer))


def pack(pointer: int, view: View, ordinal: int, owner: object) -> Any:
    """A capsule that keeps `owner` alive. The NumPy array in it points at the GPU, and is never read."""
    strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
    interface = {
        "version": 3,
        "data": (pointer, False),
        "typestr": view.dtype.str,
        "shape": view.shape,
        "strides": strides,
    }
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = CUDA, ordinal
    return capsule
