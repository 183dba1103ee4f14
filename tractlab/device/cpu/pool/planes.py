"""The strategy for small planes, channels first: a few whole planes are read as one run of full vectors.

Short rows would leave most lanes empty. Here each tap is a shuffle of the run, and the axes are folded in turn.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from tractlab.core.view import Array
from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import BYTES_PER_NANOSECOND, Design, Frame, Stage
from tractlab.device.cpu.memory import offset
from tractlab.device.cpu.pool.band import reciprocal
from tractlab.device.cpu.pool.fold import Fold, Partial
from tractlab.device.cpu.pool.lines import Line
from tractlab.device.cpu.pool.ranks import fold_for
from tractlab.device.cpu.shuffles import gather
from tractlab.device.cpu.target import Target
from tractlab.tasks.pool import Pooling

_MOST_CELLS, _MOST_TAPS = 2048, 9
"""Of one plane, and along one axis."""


def fits(task: Pooling) -> bool:
    images = [replace(view, shape=(1, *view.shape[1:])) for view in (task.x, task.y)]
    small = math.prod(max(axis.size, axis.out) for axis in task.window) <= _MOST_CELLS
    return small and max(task.window.kernel) <= _MOST_TAPS and all(image.is_dense() for image in images)


def instructions(task: Pooling, lanes: int, group: int) -> int:
    """About how many it takes to pool a group of planes."""
    fold, total = fold_for(task), 0
    for sources in _sources(task, lanes, group):
        vectors = np.sort(sources // lanes)
        distinct = (np.diff(vectors, prepend=-1) > 0).sum(-1)
        total += int(np.maximum(distinct - 1, distinct > 0).sum() + (distinct > 0).sum())
    loads, stores = (-(-group * math.prod(view.shape[2:]) // lanes) for view in (task.x, task.y))
    return total + loads * (fold.weight - 1) + stores * fold.parting


def design(task: Pooling, knobs: Knobs, target: Target) -> Design:
    lanes, group, (batch, channels) = knobs["vector"], min(knobs["unroll"], task.x.shape[1]), task.x.shape[:2]
    inputs, outputs = (group * math.prod(view.shape[2:]) for view in (task.x, task.y))
    grid = [batch, -(-channels // group)]

    def emit(b: Builder, frame: Frame) -> None:
        fold, x, y = fold_for(task).bound(frame.operands)
        shares = reciprocal(reduce(np.multiply.outer, [np.array(task.counts(axis)) for axis in task.window])).ravel()
        with b.loop(frame.first, frame.last) as item:
            n, index = b.unravel(item, grid)
            corner = [n, b.tile_start(index, group, channels)]
            source, place = x + offset(corner, task.x.strides), y + offset(corner, task.y.strides)

            def read(vector: int) -> Partial:
                start = vector * lanes
                if knobs["prefetch"]:
                    ((source + start).view(np.uint8) + knobs["prefetch"]).prefetch()
                return fold.load(source + start, lanes, range(-start, inputs - start))

            line: Line = cache(read)
            for sources in _sources(task, lanes, group):
                line = _folded(b, fold, line, sources)
            for start in range(0, outputs, lanes):
                total = fold.present(b, line(start // lanes), lanes)
                if task.kind == "avg":
                    total *= b.constant(shares.take(range(start, start + lanes), mode="wrap").tolist(), total.type)
                fold.store(place + start, fold.leave(total), min(lanes, outputs - start))

    steps = math.prod(grid) * instructions(task, lanes, group) / 12
    return Design([Stage(emit, math.prod(grid), max(task.nbytes / BYTES_PER_NANOSECOND, steps))])


def _sources(task: Pooling, lanes: int, group: int) -> list[Array]:
    """For each axis in turn, by vector, tap and lane: which cell of the previous result it reads, or -1 for none."""
    shape, found = [group, *task.window.sizes], []
    for number, axis in enumerate(task.window, 1):
        cells = np.arange(math.prod(shape)).reshape(math.prod(shape[:number]), axis.size, -1)
        at = np.add.outer(np.arange(axis.kernel) * axis.dilation, axis.start(0) + np.arange(axis.out) * axis.stride)
        inside = ((at >= 0) & (at < axis.size))[..., None]
        taps = np.where(inside, cells.take(at, 1, mode="clip"), -1).swapaxes(0, 1).reshape(axis.kernel, -1)
        whole = np.full((axis.kernel, -(-taps.shape[1] // lanes) * lanes), -1)
        whole[:, : taps.shape[1]] = taps
        found.append(whole.reshape(axis.kernel, -1, lanes).swapaxes(0, 1))
        shape[number] = axis.out
    return found


def _folded(b: Builder, fold: Fold, line: Line, sources: Array) -> Line:
    lanes = sources.shape[-1]

    def tap(cells: Sequence[int]) -> Partial:
        if max(cells) < 0:
            return None
        picks = [None if cell < 0 else cell for cell in cells]
        moved = gather(lambda vector: fold.present(b, line(vector), lanes), lanes, picks)
        present = [lane for lane, cell in enumerate(cells) if cell >= 0]
        return moved if len(present) == lanes else b.select(b.mask(present, lanes), moved, fold.neutral)

    return cache(lambda vector: fold.all(map(tap, sources[vector].tolist())))
