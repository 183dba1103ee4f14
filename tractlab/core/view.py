"""How a tensor lies in memory. Layouts, slices, transposes and broadcasts are all strides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

ALIGN = 16
"""The widest alignment, in bytes, that a kernel may be told to rely on."""


def channels_last(rank: int) -> tuple[int, ...]:
    """The memory order of a canonical (N, C, ...) tensor that keeps its channels innermost."""
    return (0, *range(2, rank), 1) if rank > 1 else tuple(range(rank))


@dataclass(frozen=True, slots=True)
class View:
    """A type, a shape and strides in elements, which may be zero or negative.

    The address of element [0, ..., 0] comes separately, so one kernel serves every offset. That address is a multiple
    of `align` bytes. The stride of an axis of size 1 means nothing.
    """

    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    align: int = ALIGN

    @classmethod
    def dense(cls, dtype: DTypeLike, shape: Sequence[int], order: Sequence[int] | None = None) -> Self:
        """A view with no gaps. `order` lists the axes from outermost to innermost; the default is row-major."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= max(1, shape[axis])
        return cls(np.dtype(dtype), tuple(shape), tuple(strides))

    @classmethod
    def of(cls, array: Array) -> Self:
        """The view that an aligned NumPy array has of its memory."""
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return cls(array.dtype, array.shape, strides, math.gcd(ALIGN, array.ctypes.data))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of its distinct elements."""
        return math.prod(n for n, stride in zip(self.shape, self.strides) if stride or not n) * self.dtype.itemsize

    @property
    def reach(self) -> range:
        """The element offsets from the lowest that it touches to the highest."""
        ends = [(n - 1) * stride for n, stride in zip(self.shape, self.strides)]
        return range(sum(e for e in ends if e < 0), sum(e for e in ends if e > 0) + 1) if self.size else range(0)

    @property
    def order(self) -> tuple[int, ...]:
        """Its axes from the largest stride to the smallest."""
        return tuple(sorted(range(self.rank), key=lambda axis: (-abs(self.strides[axis]), self.shape[axis] == 1)))

    @property
    def overlaps_itself(self) -> bool:
        """False where each axis steps past all those inside it, so that no two elements can share memory."""
        span = 0
        for axis in reversed(self.order if self.size else ()):
            if self.shape[axis] > 1 and abs(self.strides[axis]) <= span:
                return True
            span += (self.shape[axis] - 1) * abs(self.strides[axis])
        return False

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether it lies as `View.dense` would lay it out."""
        wanted = View.dense(self.dtype, self.shape, order).strides
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted)) or not self.size

    def transposed(self, axes: Sequence[int]) -> Self:
        return self._laid([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def broadcast(self, shape: Sequence[int]) -> Self:
        lead = len(shape) - self.rank
        kept = (stride if n == wanted else 0 for n, stride, wanted in zip(self.shape, self.strides, shape[lead:]))
        return self._laid(shape, (0,) * lead + tuple(kept))

    def _laid(self, shape: Sequence[int], strides: Sequence[int]) -> Self:
        return type(self)(self.dtype, tuple(shape), tuple(strides), self.align)

    def sliced(self, axis: int, picks: range) -> tuple[Self, int]:
        """The view of positions `picks` along `axis`, and how many bytes its first element lies from this one's."""
        shape, strides = list(self.shape), list(self.strides)
        offset = picks.start * strides[axis] * self.dtype.itemsize if picks else 0
        shape[axis] = len(picks)
        strides[axis] *= picks.step if len(picks) > 1 else 1
        return replace(self, shape=tuple(shape), strides=tuple(strides), align=math.gcd(self.align, offset)), offset

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        """The same elements in row-major order under another shape, or None where that takes a copy."""
        if self.size <= 1:
            return self._laid(shape, View.dense(self.dtype, shape).strides)
        (whole,) = merge_axes([self])
        runs = list(zip(whole.shape, whole.strides))
        strides, left, step = [], 1, 1
        for n in reversed(shape):
            if left == 1 and n > 1:
                left, step = runs.pop()
            if left % n:
                return None
            strides.append(step)
            left, step = left // n, step * n
        return self._laid(shape, strides[::-1])

    def over(self, memory: Array, offset: int = 0) -> Array:
        """A NumPy array of this view onto contiguous `memory`, with its first element `offset` bytes in."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, memory, offset, [s * self.dtype.itemsize for s in self.strides])


def merge_axes(views: Sequence[View]) -> tuple[View, ...]:
    """Views of one shape with axes of size 1 dropped, and neighbours joined where they are one run in every view."""
    shape: list[int] = []
    columns: list[list[int]] = []
    for axis, n in enumerate(views[0].shape):
        column = [view.strides[axis] for view in views]
        if n == 1:
            continue
        if columns and all(outer == inner * n for outer, inner in zip(columns[-1], column)):
            shape[-1], columns[-1] = shape[-1] * n, column
        else:
            shape.append(n)
            columns.append(column)
    return tuple(v._laid(shape, [c[i] for c in columns]) for i, v in enumerate(views))
