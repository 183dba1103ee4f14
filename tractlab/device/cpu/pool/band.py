"""A band of output rows, and the input rows under it."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tractlab.core.view import Array
from tractlab.core.window import Axis
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.pool.fold import Fold, Partial
from tractlab.device.cpu.pool.geometry import Geometry, reading, taps
from tractlab.device.cpu.pool.lines import slide
from tractlab.device.cpu.values import Index, Value
from tractlab.tasks.pool import Pooling

UNROLLED_ROWS = 64
"""A window with more input rows than this is folded by a loop, one output row at a time."""


def is_looped(geometry: Geometry) -> bool:
    return geometry.depth.axis.kernel * geometry.rows.axis.kernel > UNROLLED_ROWS


def reach(axis: Axis, count: int) -> list[int]:
    """The positions, from the first window's first tap, that `count` successive windows read."""
    return sorted({out * axis.stride + tap * axis.dilation for out in range(count) for tap in range(axis.kernel)})


def reciprocal(counts: Array) -> Array:
    """Infinite for a count of 0, which makes the average of no cells NaN."""
    with np.errstate(divide="ignore"):
        shares: Array = 1 / counts
    return shares


class _Tap(NamedTuple):
    position: Index
    """Drawn into the input, so that it is always safe to read."""
    inside: Value | None
    """Whether it counts, unless it always may."""


class Band:
    """`count` output rows from row `first` of one output slice, in the plane at `x`."""

    def __init__(self, task: Pooling, fold: Fold, x: Pointer, slice: Index, first: Index, count: int) -> None:
        self._b, self._task, self._fold, self._geometry, self._x = x.builder, task, fold, Geometry.of(task), x
        self._slice, self._first, self.count = slice, first, count
        self._rows: dict[int, list[tuple[Pointer, list[Value]]]] = {}
        if is_looped(self._geometry):
            return
        depth, rows = self._geometry.depth, self._geometry.rows
        for (at, row), (_, layer) in itertools.product(
            self._taps(rows.axis, first, count), self._taps(depth.axis, slice, 1)
        ):
            pointer = x + (layer.position * depth.x + row.position * rows.x)
            self._rows.setdefault(at, []).append(
                (pointer, [tap.inside for tap in (layer, row) if tap.inside is not None])
            )

    def column(self, shift: Index, at: int, lanes: int, run: range) -> list[Partial]:
        """For each output row, the vertical fold of the vector that is `shift + at` elements into the input rows."""
        fold = self._fold
        if is_looped(self._geometry):
            return [self._looped(shift + at, lanes, run)]

        def load(pointer: Pointer, conditions: Sequence[Value]) -> Value:
            cells = fold.load(pointer + shift + at, lanes, run)
            for condition in conditions:
                cells = fold.only_if(condition, cells)
            return cells

        read = cache(lambda row: fold.all(itertools.starmap(load, self._rows.get(row, ()))))
        return list(slide(fold, self._geometry.rows.axis, read, self.count))

    def prefetch(self, shift: Index, at: int) -> None:
        """Ask for a place in each input row that the band before did not read."""
        for layers in list(self._rows.values())[-self.count * self._geometry.rows.axis.stride :]:
            for pointer, _ in layers:
                (pointer + shift + at).prefetch()

    def divisor(self, row: Index) -> Index:
        """How many input rows the average of this output row counts."""
        b, counted, rows = self._b, self._task.count_include_pad, self._geometry.rows.axis
        if self._fold.kind != "avg":
            return 1
        among = None if isinstance(row, Value) else range(row, row + rows.out - self.count + 1)
        top, bottom = taps(b, rows, self._first + row, padding=counted, among=among)
        front, back = taps(b, self._geometry.depth.axis, self._slice, padding=counted)
        count: Index = (bottom - top) * (back - front)
        return count

    def averaged(self, total: Value, rows: Index, columns: Sequence[int]) -> Value:
        """`total` over `rows` times each lane's count of columns."""
        b, counts = self._b, np.resize(np.array(columns, np.float64), total.lanes)
        most = self._geometry.depth.axis.kernel * self._geometry.rows.axis.kernel
        if not isinstance(rows, Value):
            share = b.constant(reciprocal(rows * counts).tolist(), total.type)
        elif is_looped(self._geometry):
            share = 1 / (b.constant(counts.tolist(), total.type) * rows.to(total.type))
        else:
            shares = reciprocal(np.outer(range(most + 1), counts)).astype(self._fold.working)
            share = (b.table(shares) + rows * total.lanes).load(total.lanes)
        average: Value = total * share
        return average

    def _taps(self, axis: Axis, first: Index, count: int) -> list[tuple[int, _Tap]]:
        b, found = self._b, []
        # Reading an edge row again changes no maximum, as long as that row belongs to the same windows.
        may_repeat = self._fold.kind == "max" and axis.dilation == 1 and bool(axis.taps(0) and axis.taps(axis.out - 1))
        for at in reach(axis, count):
            position = first * axis.stride + (at - axis.before)
            if not isinstance(position, Value):
                found += [(at, _Tap(position, None))] if 0 <= position < axis.size else []
                continue
            drawn = b.maximum(position, 0) if at < axis.before else position
            drawn = b.minimum(drawn, axis.size - 1) if axis.start(axis.out - count) + at >= axis.size else drawn
            found.append((at, _Tap(drawn, None if may_repeat or drawn is position else drawn.equals(position))))
        return found

    def _looped(self, at: Index, lanes: int, run: range) -> Value:
        b, fold, depth, rows = self._b, self._fold, self._geometry.depth, self._geometry.rows
        total = b.variable(fold.nothing(b, lanes))
        with b.loop(*taps(b, depth.axis, self._slice)) as down, b.loop(*taps(b, rows.axis, self._first)) as across:
            layer, row = reading(depth.axis, self._slice, down), reading(rows.axis, self._first, across)
            cells = fold.load(self._x + (layer * depth.x + row * rows.x) + at, lanes, run)
            total.set(fold.combine(cells, total.get()))
        return total.get()
