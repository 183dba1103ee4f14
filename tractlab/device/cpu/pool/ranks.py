"""Maxima taken over integers that are in the same order as the cells they stand for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tractlab.core.view import View, merge_axes
from tractlab.device.cpu.memory import Pointer, offset
from tractlab.device.cpu.pool.fold import Fold
from tractlab.device.cpu.values import INDEX, Value
from tractlab.tasks.pool import Pooling

_HALF_NANS = 0x3FF
"""How many float16 bit patterns of each sign are NaN."""
_PLACE_BITS = 31
_LAST_PLACE = (1 << _PLACE_BITS) - 1
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


def fold_for(task: Pooling, terms: int = 0) -> Fold:
    """The fold of a strategy whose longest chain of additions has this many terms."""
    if task.indices:
        return Keys(task, np.dtype(np.int64))
    if task.kind == "max" and task.x.dtype == task.y.dtype == np.float16:
        return HalfRanks(task, np.dtype(np.int16))
    return Fold.of(task, terms)


class HalfRanks(Fold):
    """float16 as int16, which needs no conversion and half the vectors."""

    @property
    def weight(self) -> int:
        return 4

    def bound(self, operands: Sequence[Pointer]) -> tuple[Self, Pointer, Pointer]:
        return self, operands[0].view(np.int16), operands[1].view(np.int16)

    def leave(self, total: Value) -> Value:
        return _sign_folded(total + _HALF_NANS)

    def _enter(self, cells: Value, source: Pointer, stride: int) -> Value:
        # The subtraction wraps the negative NaNs round to the top, and leaves -inf as the least integer.
        rank: Value = _sign_folded(cells) - _HALF_NANS
        return rank


@dataclass(frozen=True)
class Keys(Fold):
    """A cell's rank above its place in memory, counted backwards: the largest key is the first maximum, with its index.

    A float's key ends in its sign, since the two zeros share a rank.
    """

    operands: Sequence[Pointer] = ()

    @staticmethod
    def fit(task: Pooling) -> bool:
        """Whether a key has room for a rank and a place, and places follow the order that decides ties."""
        x, (plane,) = task.x, merge_axes([replace(task.x, shape=(1, 1, *task.window.sizes))])
        ordered = min(x.strides) >= 0 and not x.overlaps_itself and plane.order == tuple(range(plane.rank))
        small = x.dtype.itemsize <= 4 and x.reach.stop * x.dtype.itemsize <= _LAST_PLACE
        return ordered and small and task.indices is not None and task.indices.strides == task.y.strides

    @property
    def weight(self) -> int:
        return 14

    @property
    def parting(self) -> int:
        return 30

    def bound(self, operands: Sequence[Pointer]) -> tuple[Self, Pointer, Pointer]:
        return replace(self, operands=operands), operands[0], operands[1]

    def store(self, place: Pointer, result: Value, count: int | None = None, stride: int = 1) -> None:
        b, (x, y, indices), empty = place.builder, self.operands, result.equals(self.neutral)
        value, distance = result >> _PLACE_BITS, (~result & _LAST_PLACE).to(np.uint32)
        if x.dtype.kind == "f":
            magnitude = b.maximum(value, -value).to(np.uint32)
            value = (magnitude | distance << 31).view(np.float32)
        place.store(b.select(empty, Fold.of(self.task).neutral, value), count, stride)
        index = b.select(empty, -1, self._index(distance // x.dtype.itemsize).to(INDEX))
        (indices + (place.address - y.address) // y.dtype.itemsize).store(index, count, stride)

    def _enter(self, cells: Value, source: Pointer, stride: int) -> Value:
        b = source.builder
        lanes = [_LAST_PLACE - lane * stride * source.dtype.itemsize for lane in range(cells.lanes)]
        places = b.constant(lanes, INDEX.times(cells.lanes)) - (source.address - self.operands[0].address)
        if cells.type.kind == "f":
            magnitude, sign = abs(cells).view(np.int32), cells.view(np.int32) >> 31
            cells = b.select(magnitude > _INFINITY, _NAN, (magnitude ^ sign) - sign)
            places += sign.to(INDEX)
        key: Value = (cells.to(INDEX) << _PLACE_BITS) + places
        return key

    def _index(self, distance: Value) -> Value:
        """From a cell's distance in elements to its index."""
        x, spatial = self.task.x, range(2, self.task.x.rank)
        numbering = View.dense(np.int64, x.shape, [0, 1, *(spatial[::-1] if self.task.storage_order else spatial)])
        memory, numbering = merge_axes([view.transposed(x.order) for view in (x, numbering)])
        position = []
        for stride in memory.strides:
            position.append(distance // stride)
            distance -= position[-1] * stride
        return distance.builder.lift(offset(position, numbering.strides), distance.type)


def _sign_folded(bits: Value) -> Value:
    """From sign and magnitude to two's complement, and back."""
    folded: Value = bits ^ (bits >> 15 & 0x7FFF)
    return folded
