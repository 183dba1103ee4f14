"""PyTorch's tensors, read from their own attributes. Its side of DLPack takes longer than most kernels."""

import math
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from tractlab.core.view import ALIGN, Array, Shape, View

_TYPES = {f"torch.{np.dtype(code)}": np.dtype(code) for code in ("f2", "f4", "f8", "u1", "i1", "i4", "i8")}

Form = tuple[Any, Shape, Shape, int]
"""A tensor's type, shape, strides and alignment, which are quicker to gather and to hash than its view."""


def host_memory(x: Any) -> Array | None:
    """A plain tensor on the CPU as a NumPy array."""
    try:
        return x.numpy() if type(x).__module__ == "torch" and x.is_cpu else None
    except AttributeError, RuntimeError, TypeError:  # DLPack says what is wrong.
        return None


def gpu_memory(x: Any) -> tuple[int, int, Form] | None:
    """The GPU, address and form of a plain tensor, while PyTorch is on its default stream.

    That stream is ours too, so kernels and the reuse of memory are in order with no event.
    """
    if type(x).__module__ != "torch":
        return None
    torch = sys.modules["torch"]
    try:
        if not x.is_cuda or x.requires_grad or x.is_neg() or x.layout is not torch.strided or torch.version.hip:
            return None
        ordinal, pointer = x.get_device(), x.data_ptr()
        # `torch.cuda.current_stream` takes as long as a launch.
        if not pointer or torch._C._cuda_getCurrentRawStream(ordinal):
            return None
        return ordinal, pointer, (x.dtype, x.shape, x.stride(), math.gcd(ALIGN, pointer))
    except AttributeError, RuntimeError:  # DLPack says what is wrong.
        return None


@lru_cache(256)
def view_of(form: Form) -> View | None:
    """None for the types that are left to DLPack."""
    dtype, shape, strides, align = form
    return View(_TYPES[str(dtype)], tuple(shape), strides, align) if str(dtype) in _TYPES else None
