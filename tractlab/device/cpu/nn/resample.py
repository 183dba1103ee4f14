"""Resampling: each vector of outputs blends the vectors that the tables point at."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import Design, Frame, Stage
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.nn.sweep import CYCLES_PER_NANOSECOND, Cursor, Sweep, vector_axis
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import FLOAT, Value
from tractlab.tasks.resample import Resample, Taps

_GATHERED = 2
"""To the choice of the vector axis, a resampled axis looks like one with this stride."""


def design(task: Resample, knobs: Knobs, target: Target) -> Design:
    order = task.y.order
    x, y, axes = task.x.transposed(order), task.y.transposed(order), [task.axes[axis] for axis in order]
    staying = tuple(0 if taps else stride for taps, stride in zip(axes, x.strides))
    read = replace(y, strides=tuple(_GATHERED if taps else stride for taps, stride in zip(axes, x.strides)))
    corners = 1 << sum(bool(taps and taps.high) for taps in axes)
    vector, cycles = vector_axis([y, *[read] * corners], target.lanes, corners)
    sweep = Sweep(y.shape, vector, target.lanes, segment=64)
    # The vector axis comes last, since its taps give every lane an address of its own.
    resampled = sorted(((axis, taps) for axis, taps in enumerate(axes) if taps), key=lambda pair: pair[0] == vector)

    def emit(b: Builder, frame: Frame) -> None:
        tables = {
            axis: [b.table(np.array(picks, np.int64) * x.strides[axis]) for picks in (taps.low, taps.high) if picks]
            for axis, taps in resampled
        }
        shares = {axis: b.table(np.array(taps.share, np.float32)) for axis, taps in resampled}

        def blend(cursor: Cursor, source: Pointer, left: Sequence[tuple[int, Taps]]) -> Value:
            if not left:
                return source.load(cursor.lanes, cursor.used, x.strides[vector] if cursor.used > 1 else 1)
            axis, index = left[0][0], cursor.position[left[0][0]]
            if axis == vector:
                sides = [_gather(source, table + index, cursor) for table in tables[axis]]
            else:
                sides = [blend(cursor, source + (table + index).load(), left[1:]) for table in tables[axis]]
            if len(sides) == 1:
                return sides[0]
            share = (shares[axis] + index).load(cursor.lanes, cursor.used, int(axis == vector))
            return b.fma(share, sides[1], (1.0 - share) * sides[0])

        for cursor in sweep.cursors(b, frame):
            source = cursor.address(frame.operands[0], staying)
            cursor.store(frame.operands[1], y.strides, blend(cursor, source, resampled))

    return Design([Stage(emit, sweep.items, y.size * cycles / CYCLES_PER_NANOSECOND)])


def _gather(source: Pointer, offsets: Pointer, cursor: Cursor) -> Value:
    vector = source.builder.constant(0, FLOAT.times(cursor.lanes))
    for lane in range(cursor.used):
        vector = vector.with_lane(lane, (source + (offsets + lane).load()).load())
    return vector
