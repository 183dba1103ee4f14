"""The strided copy: runs along the output's innermost axis, or tiles transposed in registers."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tractlab.core.view import View
from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import BYTES_PER_NANOSECOND, Design, Family
from tractlab.device.cpu.shuffles import floor_power, gather, transposed
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.tiles import SHORT, Step, Tile, simplified, tiled
from tractlab.tasks.copy import Copy

_ITEM_BYTES = 1 << 17


def design(task: Copy, knobs: Knobs, target: Target) -> Design:
    x, y = simplified([task.x, task.y])
    if x.dtype == y.dtype:  # Equal types are moved as bits.
        x, y = (replace(view, dtype=np.dtype(f"u{view.dtype.itemsize}")) for view in (x, y))
    lanes = min(target.width(x.dtype), target.width(y.dtype))
    inner = y.rank - 1
    across = next((axis for axis in range(inner) if x.strides[axis] == 1), None)
    if across is None or y.strides[inner] != 1 or abs(x.strides[inner]) <= 1:
        sizes, step = _run(x, y, lanes)
    else:
        sizes, step = _transpose(x, y, across, lanes)
    tile = tuple(sizes.get(axis, 1) for axis in range(y.rank))
    nanoseconds = task.nbytes / BYTES_PER_NANOSECOND + y.size / math.prod(tile) / 2
    return tiled([x, y], tile, step, step.__name__, _ITEM_BYTES // (math.prod(tile) * y.dtype.itemsize), nanoseconds)


def _run(x: View, y: View, lanes: int) -> tuple[dict[int, int], Step]:
    """One vector along the innermost axis."""
    stride, contiguous = x.strides[-1], y.strides[-1] == 1
    lanes = min(lanes if contiguous and abs(stride) <= 4 else 4, floor_power(y.shape[-1]))

    def run(b: Builder, tiles: Sequence[Tile]) -> None:
        source, destination = tiles
        destination.start.store(source.start.load(lanes, stride=source.strides[-1]), stride=destination.strides[-1])

    def thin(b: Builder, tiles: Sequence[Tile]) -> None:
        source, destination = tiles
        # The last vector is drawn back, so that nothing past the last element is read.
        starts = [min(index * lanes, (lanes - 1) * stride + 1 - lanes) for index in range(stride)]
        places = (divmod(lane * stride, lanes) for lane in range(lanes))
        positions = [2 * index * lanes + lane - starts[index] for index, lane in places]
        vector = gather([(source.start + start).load(lanes) for start in starts].__getitem__, lanes, positions)
        destination.start.store(vector, stride=destination.strides[-1])

    return {y.rank - 1: lanes}, thin if 1 < stride <= min(4, lanes) else run


def _transpose(x: View, y: View, across: int, lanes: int) -> tuple[dict[int, int], Step]:
    """A tile that is read along `across`, the input's innermost axis, and written along the output's."""
    inner = y.rank - 1
    rows, columns = y.shape[across], y.shape[inner]

    def split(b: Builder, tiles: Sequence[Tile]) -> None:
        (source, _), (destination, y_strides) = tiles
        vectors = [(source + index * lanes).load(lanes) for index in range(rows)]
        for row in range(rows):
            vector = gather(vectors.__getitem__, lanes, range(row, rows * lanes, rows))
            (destination + row * y_strides[across]).store(vector)

    def interleave(b: Builder, tiles: Sequence[Tile]) -> None:
        (source, x_strides), (destination, _) = tiles
        vectors = [(source + column * x_strides[inner]).load(lanes) for column in range(columns)]
        for start in range(0, columns * lanes, lanes):
            positions = [at % columns * lanes + at // columns for at in range(start, start + lanes)]
            (destination + start).store(gather(vectors.__getitem__, lanes, positions))

    def square(b: Builder, tiles: Sequence[Tile]) -> None:
        (source, x_strides), (destination, y_strides) = tiles
        vectors = [(source + column * x_strides[inner]).load(side) for column in range(side)]
        for row, vector in enumerate(transposed(vectors)):
            (destination + row * y_strides[across]).store(vector)

    if x.strides[inner] == rows <= SHORT and columns >= lanes:
        return {inner: lanes, across: rows}, split
    if y.strides[across] == columns <= SHORT and rows >= lanes:
        return {inner: columns, across: lanes}, interleave
    # Output rows a whole number of pages apart share one cache set, which holds only eight of them.
    side = min(lanes, 16 if y.strides[across] * y.dtype.itemsize % 4096 else 8, floor_power(min(rows, columns)))
    return {inner: side, across: side}, square


FAMILIES = {Copy: Family(design)}
