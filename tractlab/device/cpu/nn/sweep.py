"""Walks a grid of any strides in vectors, for the kernels that need to know where each one is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tractlab.core.view import Shape, View
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import Frame
from tractlab.device.cpu.memory import Pointer, offset
from tractlab.device.cpu.values import Index, Value

CYCLES_PER_NANOSECOND = 3.0


class Cursor(NamedTuple):
    """`used` neighbours along `axis`, starting at `position`, in the first lanes of a vector."""

    position: tuple[Index, ...]
    axis: int
    used: int
    lanes: int

    def address(self, pointer: Pointer, strides: Shape) -> Pointer:
        return pointer + offset(self.position, strides)

    def load(self, pointer: Pointer, strides: Shape) -> Value:
        return self.address(pointer, strides).load(self.lanes, self.used, strides[self.axis] if self.used > 1 else 1)

    def store(self, pointer: Pointer, strides: Shape, value: Value) -> None:
        self.address(pointer, strides).store(value, self.used, strides[self.axis] if self.used > 1 else 1)


@dataclass(frozen=True)
class Sweep:
    """A grid cut into work items: one per `segment` vectors of each line along `axis`."""

    shape: Shape
    axis: int
    lanes: int
    segment: int

    @property
    def grid(self) -> Shape:
        return tuple(-(-n // (self.lanes * self.segment)) if a == self.axis else n for a, n in enumerate(self.shape))

    @property
    def items(self) -> int:
        return math.prod(self.grid)

    def cursors(self, b: Builder, frame: Frame) -> Iterator[Cursor]:
        """The caller's loop body is written once for whole vectors, and once for a line's ragged end."""
        span, length = self.lanes * self.segment, self.shape[self.axis]
        with b.loop(frame.first, frame.last) as item:
            position = b.unravel(item, self.grid)
            start = position[self.axis] * span
            for index, count in vectors(b, length, self.lanes, start, start + span):
                position[self.axis] = index
                yield Cursor(tuple(position), self.axis, count, self.lanes)


def vectors(b: Builder, length: int, lanes: int, start: Index, stop: Index) -> Iterator[tuple[Index, int]]:
    """The first index and the count of each vector of a line that starts in `range(start, stop)`."""
    whole = length - length % lanes
    if whole:
        with b.loop(start, b.minimum(stop, whole), lanes) as index:
            yield index, lanes
    if whole < length:
        for at_end in b.branch(stop >= length):
            if at_end:
                yield whole, length - whole


def vector_axis(views: Sequence[View], lanes: int, work: float) -> tuple[int, float]:
    """The axis to lay vectors along, and the cycles per element then. `work` is the cycles of arithmetic per vector.

    A view that is not contiguous along it moves one element at a time, which can still beat a mostly empty vector.
    """

    def cycles(axis: int) -> float:
        length = max(1, views[0].shape[axis])
        scattered = sum(abs(view.strides[axis]) > 1 for view in views)
        return 1.5 * scattered + (4 + math.ceil(length / lanes) * (len(views) + work)) / length

    best = min(reversed(range(views[0].rank)), key=cycles)
    return best, cycles(best)
