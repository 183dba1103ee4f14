"""Walks views of one shape in tiles, for the kernels that treat every element alike.

Sizes and long strides are read from a table, so one compilation serves every shape that has the same tile. The last
tile of an axis is drawn back to end with it, and redoes part of the one before.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tractlab.core.view import Shape, View, merge_axes
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import Design, Frame, Stage
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.values import Index, Value

SHORT = 7
"""The longest stride within a tile that is written into the code."""
_FEW = 4
"""An innermost axis of up to this many vectors is unrolled, since setting up a loop would take longer."""


class Tile(NamedTuple):
    """One view's part of a tile. A stride is an int if it is short and the tile extends along its axis."""

    start: Pointer
    strides: Sequence[Index]


Step = Callable[[Builder, Sequence[Tile]], None]
"""Writes the work on one tile."""


def simplified(views: Sequence[View]) -> tuple[View, ...]:
    """Views of one shape in the memory order of the last, with as few axes as can be, but at least one."""
    merged = merge_axes([view.transposed(views[-1].order) for view in views])
    return merged if merged[0].rank else tuple(view.broadcast((1,)) for view in merged)


def tiled(views: Sequence[View], tile: Shape, step: Step, key: Hashable, room: int, nanoseconds: float) -> Design:
    """A kernel over a task's operands, with about `room` tiles to a work item.

    The repr of `key` must say all that `step` depends on, apart from the tile, the types and the short strides.
    """
    shape, rank = views[0].shape, len(tile)
    counts = [-(-n // size) for n, size in zip(shape, tile)]
    along = [axis for axis in range(rank) if tile[axis] > 1]
    unrolled = shape[-1] if counts[-1] <= (_FEW if len(along) < 2 else 1) else 0
    block = _block(counts, along, room, counts[-1] if unrolled else 1)
    grid = [-(-count // size) for count, size in zip(counts, block)]
    spans = [count * size for count, size in zip(block, tile)]
    table = np.array([shape, grid, spans, *(view.strides for view in views)], np.int64)
    short = tuple(tuple(s if size > 1 and abs(s) <= SHORT else None for s, size in zip(v.strides, tile)) for v in views)
    ragged = tuple(n % size > 0 for n, size in zip(shape, tile))

    def emit(b: Builder, frame: Frame) -> None:
        words = frame.weight(0, np.int64)
        rows = [[(words + (row * rank + axis)).load() for axis in range(rank)] for row in range(len(table))]
        sizes, blocks, lengths, *read = rows
        strides = [[value if s is None else s for s, value in zip(*pair)] for pair in zip(short, read)]

        def nest(axis: int, corner: Sequence[Value], starts: Sequence[Pointer]) -> None:
            if axis == rank:
                step(b, [*map(Tile, starts, strides)])
                return
            if unrolled and axis == rank - 1:
                for cell in range(0, unrolled, tile[axis]):
                    at: Index = min(cell, unrolled - tile[axis])
                    nest(rank, corner, [start + at * each[axis] for start, each in zip(starts, strides)])
                return
            first = corner[axis] * lengths[axis]
            with b.loop(first, b.minimum(first + lengths[axis], sizes[axis]), tile[axis]) as index:
                at = b.minimum(index, sizes[axis] - tile[axis]) if ragged[axis] else index
                nest(axis + 1, corner, [start + at * each[axis] for start, each in zip(starts, strides)])

        with b.loop(frame.first, frame.last) as item:
            corner = [b.lift(item)]
            for count in blocks[:0:-1]:
                corner[:1] = corner[0] // count, corner[0] % count
            nest(0, corner, [operand.view(view.dtype) for operand, view in zip(frame.operands, views)])

    code = (key, tile, tuple(view.dtype for view in views), short, ragged, unrolled)
    return Design([Stage(emit, math.prod(grid), nanoseconds)], pack=lambda weights: [table], key=code)


def _block(counts: list[int], along: list[int], room: int, innermost: int) -> list[int]:
    """How many tiles an item has along each axis: about `room` in all, in a square where two axes are tiled."""
    block = [1] * (len(counts) - 1) + [innermost]
    for axes in (along, *([axis] for axis in reversed(range(len(counts))))):
        while math.prod(block) < room and (growing := [axis for axis in axes if block[axis] < counts[axis]]):
            axis = min(growing, key=block.__getitem__)
            block[axis] = min(counts[axis], 2 * block[axis])
    return block
