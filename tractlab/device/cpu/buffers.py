"""Aligned host memory."""

import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.errors import OutOfMemoryError
from tractlab.core.text import size_text
from tractlab.core.view import Array, View

LINE = 64
"""The bytes of a cache line, and of the widest vector."""
HOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 1 << 48
"""macOS and Linux may grant more memory than they have, and then end the process that uses it. Windows refuses."""


def allocate(nbytes: int, modulus: int = LINE, remainder: int = 0) -> Array:
    """Uninitialised bytes whose address leaves this remainder. By default they start a cache line."""
    if nbytes <= HOST_BYTES:
        with suppress(MemoryError):
            memory = np.empty(nbytes + modulus, np.uint8)
            start = (remainder - memory.ctypes.data) % modulus
            return memory[start : start + nbytes]
    raise OutOfMemoryError(f"the host has no room for {size_text(nbytes)}; use a smaller input")


def aligned(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    """An uninitialised row-major array that starts a cache line."""
    view = View.dense(dtype, shape)
    return view.over(allocate(view.nbytes))
