"""The strided copy: runs along the output's innermost axis, or tiles transposed in registers."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tractlab.core.view import View, merge_axes
from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import BYTES_PER_NANOSECOND, Design, Family, Frame, Routine, Stage
from tractlab.device.cpu.memory import Pointer, offset
from tractlab.device.cpu.shuffles import floor_power, gather, transposed
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import INDEX, Index, Value
from tractlab.tasks.copy import Copy

Step = Callable[[Pointer, Pointer], None] | Routine
"""Copies one tile, given the addresses of its first element. A routine also takes the two views' row strides."""

_ITEM_BYTES = 1 << 17
_FEW = 7
"""The most interleaved channels that are moved by shuffling whole vectors."""


def design(task: Copy, knobs: Knobs, target: Target) -> Design:
    x, y = _simplified(task)
    lanes = min(target.width(x.dtype), target.width(y.dtype))
    inner = y.rank - 1
    across = next((axis for axis in range(inner) if x.strides[axis] == 1), None)
    if across is None or y.strides[inner] != 1 or abs(x.strides[inner]) <= 1:
        tile, step = _run(x, y, lanes)
    else:
        tile, step = _transpose(x, y, across, lanes)
    shape = [tile.get(axis, 1) for axis in range(y.rank)]
    counts = [-(-n // size) for n, size in zip(y.shape, shape)]
    block = _block(counts, list(tile), _ITEM_BYTES // (math.prod(shape) * y.dtype.itemsize))
    grid = [-(-count // size) for count, size in zip(counts, block)]

    def emit(b: Builder, frame: Frame) -> None:
        source, destination = frame.operands[0].view(x.dtype), frame.operands[1].view(y.dtype)

        def copy(source: Pointer, destination: Pointer) -> None:
            if isinstance(step, Routine):
                row_strides = b.lift(x.strides[inner]), b.lift(y.strides[across or 0])
                b.call(frame.routines[0], None, source, destination, *row_strides)
            else:
                step(source, destination)

        def nest(corner: list[Index], position: list[Index]) -> None:
            axis = len(position)
            if axis == y.rank:
                copy(source + offset(position, x.strides), destination + offset(position, y.strides))
                return
            with b.block(corner[axis], block[axis], counts[axis]) as index:
                nest(corner, [*position, b.tile_start(index, shape[axis], y.shape[axis])])

        with b.loop(frame.first, frame.last) as item:
            nest(b.unravel(item, grid), [])

    stage = Stage(emit, math.prod(grid), task.nbytes / BYTES_PER_NANOSECOND + math.prod(counts) / 2)
    return Design([stage], routines=[step] if isinstance(step, Routine) else [])


def _simplified(task: Copy) -> tuple[View, View]:
    """Both views in the output's memory order, with as few axes as can be. Equal types are moved as bits."""
    views = merge_axes([view.transposed(task.y.order) for view in (task.x, task.y)])
    if not views[0].rank:
        views = tuple(View.dense(view.dtype, [1]) for view in views)
    x, y = views
    bits = np.dtype(f"u{x.dtype.itemsize}")
    return (replace(x, dtype=bits), replace(y, dtype=bits)) if x.dtype == y.dtype else (x, y)


def _block(counts: list[int], tiled: list[int], room: int) -> list[int]:
    """How many tiles an item has along each axis: about `room` in all, in a square where two axes are tiled."""
    block = [1] * len(counts)
    for axes in (tiled, *([axis] for axis in reversed(range(len(counts))))):
        while math.prod(block) < room and (growing := [axis for axis in axes if block[axis] < counts[axis]]):
            axis = min(growing, key=block.__getitem__)
            block[axis] = min(counts[axis], 2 * block[axis])
    return block


def _run(x: View, y: View, lanes: int) -> tuple[dict[int, int], Step]:
    """One vector along the innermost axis."""
    stride, contiguous = x.strides[-1], y.strides[-1] == 1
    lanes = min(lanes if contiguous and abs(stride) <= 4 else 4, floor_power(y.shape[-1]))

    def load(source: Pointer) -> Value:
        if not 1 < stride <= min(4, lanes):
            return source.load(lanes, stride=stride)
        # The last vector is drawn back, so that nothing past the last element is read.
        starts = [min(index * lanes, (lanes - 1) * stride + 1 - lanes) for index in range(stride)]
        places = (divmod(lane * stride, lanes) for lane in range(lanes))
        positions = [2 * index * lanes + lane - starts[index] for index, lane in places]
        return gather([(source + start).load(lanes) for start in starts].__getitem__, lanes, positions)

    return {y.rank - 1: lanes}, lambda source, destination: destination.store(load(source), stride=y.strides[-1])


def _transpose(x: View, y: View, across: int, lanes: int) -> tuple[dict[int, int], Step]:
    """A tile that is read along `across`, the input's innermost axis, and written along the output's."""
    inner = y.rank - 1
    rows, columns, x_step, y_step = y.shape[across], y.shape[inner], x.strides[inner], y.strides[across]

    def split(source: Pointer, destination: Pointer) -> None:
        vectors = [(source + index * lanes).load(lanes) for index in range(rows)]
        for row in range(rows):
            (destination + row * y_step).store(gather(vectors.__getitem__, lanes, range(row, rows * lanes, rows)))

    def interleave(source: Pointer, destination: Pointer) -> None:
        vectors = [(source + column * x_step).load(lanes) for column in range(columns)]
        for start in range(0, columns * lanes, lanes):
            positions = [at % columns * lanes + at // columns for at in range(start, start + lanes)]
            (destination + start).store(gather(vectors.__getitem__, lanes, positions))

    def square(source: Pointer, destination: Pointer, x_step: Index = x_step, y_step: Index = y_step) -> None:
        for row, vector in enumerate(transposed([(source + column * x_step).load(side) for column in range(side)])):
            (destination + row * y_step).store(vector)

    def routine(b: Builder) -> None:
        with b.function("routine", x.dtype, y.dtype, INDEX, INDEX) as arguments:
            square(*arguments)

    if x_step == rows <= _FEW and columns >= lanes:
        return {inner: lanes, across: rows}, split
    if y_step == columns <= _FEW and rows >= lanes:
        return {inner: columns, across: lanes}, interleave
    # Output rows a whole number of pages apart share one cache set, which holds only eight of them.
    side = min(lanes, 16 if y_step * y.dtype.itemsize % 4096 else 8, floor_power(min(rows, columns)))
    # A large square takes longer to compile than all the loops round it, so copies share it.
    return {inner: side, across: side}, Routine(("square", x.dtype, y.dtype, side), routine) if side >= 8 else square


FAMILIES = {Copy: Family(design)}
