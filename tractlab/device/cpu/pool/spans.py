"""The strategy for global pools and large, far-apart windows, where each row of a window is a run in memory.

Vectors lie along the runs. Several outputs are folded side by side, and their lanes are then folded all at once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tractlab.core.view import View, merge_axes
from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import BYTES_PER_NANOSECOND, Design, Frame, Stage
from tractlab.device.cpu.memory import Pointer, offset
from tractlab.device.cpu.pool.fold import Fold
from tractlab.device.cpu.pool.geometry import dimensions
from tractlab.device.cpu.pool.ranks import fold_for
from tractlab.device.cpu.shuffles import floor_power
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import Value
from tractlab.tasks.pool import Pooling

UNROLLED = 4
"""The most vectors in a run that is read without a loop."""


@dataclass(frozen=True)
class Spans:
    cells: View
    """One window's cells."""
    corners: View
    """The first cell of every window."""
    y: View

    @classmethod
    def of(cls, task: Pooling) -> Self | None:
        """None unless every window lies inside the input and is made of runs."""
        if any(len(axis.interior) < axis.out for axis in task.window):
            return None
        every = dimensions(task)
        (cells,) = merge_axes(
            [View(task.x.dtype, task.window.kernel, tuple(x * axis.dilation for axis, x, _ in every[2:]))]
        )
        corners = replace(task.x, shape=task.y.shape, strides=tuple(x * axis.stride for axis, x, _ in every))
        corners, y = merge_axes([corners, task.y]) if task.y.size > 1 else [View.dense(task.y.dtype, [1])] * 2
        return cls(cells, corners, y) if cells.strides[-1:] == (1,) else None

    def fold(self, task: Pooling) -> Fold:
        return fold_for(task, self.cells.size // 16)


def design(task: Pooling, knobs: Knobs, target: Target) -> Design:
    spans = Spans.of(task)
    assert spans
    lanes, total = knobs["vector"], spans.y.shape[-1]
    group = min(floor_power(min(knobs["unroll"], total)), lanes)
    grid = [*spans.y.shape[:-1], -(-total // group)]

    def emit(b: Builder, frame: Frame) -> None:
        fold, x, y = spans.fold(task).bound(frame.operands)
        with b.loop(frame.first, frame.last) as item:
            *position, index = b.unravel(item, grid)
            position.append(b.tile_start(index, group, total))
            corner = x + offset(position, spans.corners.strides)
            sources = [corner + member * spans.corners.strides[-1] for member in range(group)]
            result = _across_lanes(fold, _windows(b, fold, lanes, spans.cells, sources, knobs["prefetch"]))
            result = result / spans.cells.size if task.kind == "avg" else fold.leave(result)
            fold.store(y + offset(position, spans.y.strides), result, stride=spans.y.strides[-1])

    steps = task.y.size * (spans.cells.size * spans.fold(task).weight / lanes / 8 + 1)
    return Design([Stage(emit, math.prod(grid), task.nbytes / BYTES_PER_NANOSECOND + steps)])


def _windows(b: Builder, fold: Fold, lanes: int, cells: View, sources: Sequence[Pointer], prefetch: int) -> list[Value]:
    """Per window, a vector whose lanes fold to its result."""
    rows, length = cells.shape[:-1], cells.shape[-1]
    whole, rest = divmod(length, lanes)
    looped = whole if whole > UNROLLED else 0

    def load(place: Pointer) -> Value:
        if prefetch:
            (place.view(np.uint8) + prefetch).prefetch()
        return fold.load(place, lanes)

    def ending(row: Pointer) -> list[Value]:
        parts = [load(row + index * lanes) for index in range(looped, whole)]
        if rest and whole and fold.kind == "max":
            return [*parts, fold.load(row + (length - lanes), lanes)]
        return [*parts, fold.load(row + whole * lanes, lanes, range(-whole * lanes, rest))] if rest else parts

    if not rows and not looped:
        return [fold.combine(*ending(source)) for source in sources]
    totals = [b.variable(fold.nothing(b, lanes)) for _ in sources]
    with b.loop(0, math.prod(rows)) as row:
        starts = [source + offset(b.unravel(row, rows), cells.strides) for source in sources]
        if looped:
            with b.loop(0, looped * lanes, lanes) as at:
                for total, start in zip(totals, starts):
                    total.set(fold.combine(load(start + at), total.get()))
        for total, start in zip(totals, starts):
            total.set(fold.combine(*ending(start), total.get()))
    return [total.get() for total in totals]


def _across_lanes(fold: Fold, vectors: Sequence[Value]) -> Value:
    """One lane per vector, holding the fold of all its lanes."""
    count = len(vectors)

    def paired(low: Value, high: Value | None) -> Value:
        cells = low.lanes * (1 if high is None else 2)
        return fold.combine(low.pick(range(0, cells, 2), high), low.pick(range(1, cells, 2), high))

    while len(vectors) > 1:
        vectors = [paired(low, high) for low, high in zip(vectors[::2], vectors[1::2])]
    result = vectors[0]
    while result.lanes > count:
        result = paired(result, None)
    return result
