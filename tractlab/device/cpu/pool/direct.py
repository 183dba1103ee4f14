"""The strategy for every pool: loops over the taps of one output position, with lanes across the channels."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tractlab.core.view import View
from tractlab.device.base import Knobs
from tractlab.device.cpu.buffers import LINE
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import BYTES_PER_NANOSECOND, Design, Frame, Stage
from tractlab.device.cpu.memory import Pointer, offset
from tractlab.device.cpu.pool.fold import Fold
from tractlab.device.cpu.pool.geometry import Dimension, dimensions, divisor, most_cells, reading, taps
from tractlab.device.cpu.pool.ranks import fold_for
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import INDEX, Index, Type, Value
from tractlab.tasks.pool import Pooling

_MANY_TAPS = 32
"""Among more cells than this, a new maximum is rare enough for a branch to beat a chain of selects."""


def fold_of(task: Pooling) -> Fold:
    """Indices are carried beside the values, not in keys."""
    return Fold.of(task) if task.indices else fold_for(task, max(min(axis.kernel, axis.size) for axis in task.window))


def design(task: Pooling, knobs: Knobs, target: Target) -> Design:
    fold, (batch, channels, *spatial) = fold_of(task), dimensions(task)
    lanes = knobs["vector"]
    span = min(lanes * knobs["unroll"], channels.axis.size)
    starts = [min(start, span - lanes) for start in range(0, span, lanes)]
    blocks = -(-channels.axis.size // span)
    # The items follow the memory order.
    place = len(spatial) + 1 if task.channels_last else 1
    grid = [batch.axis.size, *task.window.out]
    grid.insert(place, blocks)

    def emit(b: Builder, frame: Frame) -> None:
        _, x, y = fold.bound(frame.operands)
        with b.loop(frame.first, frame.last) as item:
            position = b.unravel(item, grid)
            channel = b.tile_start(position.pop(place), span, channels.axis.size)
            n, *outputs = position
            for_vectors = [[n, channel + start, *outputs] for start in starts]
            source = x + offset([n, channel], task.x.strides)

            def read(cell: Sequence[Index]) -> list[Value]:
                pixel = source + offset(cell, task.x.strides[2:])
                for line in range(0, span * x.dtype.itemsize, LINE) if knobs["prefetch"] else ():
                    (pixel.view(np.uint8) + (line + knobs["prefetch"])).prefetch()
                return [fold.load(pixel + start * channels.x, lanes, stride=channels.x) for start in starts]

            if task.indices:
                totals, cells = _first_maximum(b, task, fold, lanes, len(starts), outputs, read)
                for at, cell in zip(for_vectors, cells):
                    _store_indices(task, task.indices, frame.operands[2], at, cell)
            else:
                totals = _folded(b, fold, lanes, len(starts), list(zip(spatial, outputs)), read, [])
            for at, total in zip(for_vectors, totals):
                result = total / divisor(b, task, outputs, total.type) if task.kind == "avg" else fold.leave(total)
                (y + offset(at, task.y.strides)).store(result, stride=channels.y)

    reads = task.y.size * most_cells(task)
    # A tap takes its share of the instructions, or the wait for the tap before, whichever is longer.
    work = span * fold.weight / (8 * lanes if channels.x == 1 else 8)
    steps = reads / span * (max(1, work) * (3 if task.indices else 1))
    return Design([Stage(emit, math.prod(grid), task.nbytes / BYTES_PER_NANOSECOND + steps + 2 * math.prod(grid))])


def _folded(
    b: Builder,
    fold: Fold,
    lanes: int,
    vectors: int,
    axes: Sequence[tuple[Dimension, Index]],
    read: Callable[[Sequence[Index]], list[Value]],
    cell: Sequence[Index],
) -> list[Value]:
    """Each axis has totals of its own, which keeps the chains of additions short."""
    if not axes:
        return read(cell)
    (axis, _, _), output = axes[0]
    totals = [b.variable(fold.nothing(b, lanes)) for _ in range(vectors)]
    with b.loop(*taps(b, axis, output)) as tap:
        for total, part in zip(
            totals, _folded(b, fold, lanes, vectors, axes[1:], read, [*cell, reading(axis, output, tap)])
        ):
            total.set(fold.combine(part, total.get()))
    return [total.get() for total in totals]


def _first_maximum(
    b: Builder,
    task: Pooling,
    fold: Fold,
    lanes: int,
    vectors: int,
    outputs: Sequence[Index],
    read: Callable[[Sequence[Index]], list[Value]],
) -> tuple[list[Value], list[Value]]:
    """The maxima, and the number of each one's cell within its plane, or -1."""
    sizes = task.window.sizes
    numbering = View.dense(np.int64, sizes, range(len(sizes))[::-1] if task.storage_order else None).strides
    number = Type("i", 32 if math.prod(sizes) < 2**31 else 64, lanes)
    best = [b.variable(fold.nothing(b, lanes)) for _ in range(vectors)]
    # The first cell stands until another beats the least value.
    ends = [taps(b, axis, output) for axis, output in zip(task.window, outputs)]
    corner = [reading(axis, output, first) for axis, output, (first, _) in zip(task.window, outputs, ends)]
    start = b.lift(offset(corner, numbering))
    for first, stop in ends:
        start = b.select(b.lift(first) < stop, start, -1)
    where = [b.variable(start.to(number), number) for _ in range(vectors)]

    def visit(cell: list[Index]) -> None:
        if len(cell) < len(sizes):
            axis, output = task.window.axes[len(cell)], outputs[len(cell)]
            with b.loop(*ends[len(cell)]) as tap:
                visit([*cell, reading(axis, output, tap)])
            return
        for value, index, new in zip(best, where, read(cell)):
            old = value.get()
            wins = ~(new <= old) & old.ordered(old) if fold.working.kind == "f" else new > old
            place = b.lift(offset(cell, numbering)).to(number)
            if lanes == 1 and task.window.taps > _MANY_TAPS:
                with b.when(wins, rarely=True):
                    value.set(new)
                    index.set(place)
            else:
                value.set(b.select(wins, new, old))
                index.set(b.select(wins, place, index.get()))

    visit([])
    return [value.get() for value in best], [index.get() for index in where]


def _store_indices(task: Pooling, view: View, indices: Pointer, position: Sequence[Index], cell: Value) -> None:
    b, plane = cell.builder, math.prod(task.window.sizes)
    first = (position[0] * task.x.shape[1] + position[1]) * plane
    planes = b.constant([lane * plane for lane in range(cell.lanes)], INDEX.times(cell.lanes)) + first
    numbers = b.select(cell < 0, -1, planes + cell.to(INDEX))
    (indices + offset(position, view.strides)).store(numbers, stride=view.strides[1])
