"""Aligned host memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.errors import OutOfMemoryError
from tractlab.core.text import size_text
from tractlab.core.view import Array, View

LINE = 64
"""The bytes of a cache line, and of the widest vector."""


def allocate(nbytes: int, modulus: int = LINE, remainder: int = 0) -> Array:
    """Uninitialised bytes whose address leaves this remainder. By default they start a cache line."""
    try:
        memory = np.empty(nbytes + modulus, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise OutOfMemoryError(f"the host has no room for {size_text(nbytes)}; use a smaller input") from None
    start = (remainder - memory.ctypes.data) % modulus
    return memory[start : start + nbytes]


def aligned(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    """An uninitialised row-major array that starts a cache line."""
    view = View.dense(dtype, shape)
    return view.over(allocate(view.nbytes))
