"""The strategy for very wide windows on few channels: lanes lie along the taps of one output position.

Unlike `spans` it allows padding and interleaved channels, since each run's length is found at run time.
"""

import math
from contextlib import ExitStack

from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import BYTES_PER_NANOSECOND, Design, Frame, Stage
from tractlab.device.cpu.memory import Pointer, Variable, offset
from tractlab.device.cpu.pool.fold import Fold
from tractlab.device.cpu.pool.geometry import divisor, most_cells, reading, taps
from tractlab.device.cpu.pool.ranks import fold_for
from tractlab.device.cpu.shuffles import ceil_power
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import Index
from tractlab.tasks.pool import Pooling


def fold_of(task: Pooling) -> Fold:
    return fold_for(task, most_cells(task) // 4)


def interleaved(task: Pooling) -> int:
    """How many channels one run holds."""
    return task.x.shape[1] if task.channels_last else 1


def fits(task: Pooling, lanes: int) -> bool:
    last, channels = task.window.axes[-1], interleaved(task)
    contiguous = last.dilation == 1 and task.x.strides[-1] == channels
    return contiguous and channels <= lanes and min(last.kernel, last.size) * channels >= 4 * lanes


def design(task: Pooling, knobs: Knobs, target: Target) -> Design:
    lanes, channels = knobs["vector"], interleaved(task)
    step = lanes // channels * channels
    grid = [task.x.shape[0], task.x.shape[1] // channels, *task.window.out]

    def emit(b: Builder, frame: Frame) -> None:
        fold, x, y = fold_of(task).bound(frame.operands)

        def add_run(total: Variable, start: Pointer, length: Index) -> None:
            block = step * knobs["unroll"]
            whole = length // block * block
            with b.loop(0, whole, block) as at:
                parts = [fold.load(start + at + ahead, lanes, range(step)) for ahead in range(0, block, step)]
                total.set(fold.combine(fold.combine(*parts), total.get()))
            with b.loop(whole, length, step) as at:
                mask = b.first_lanes(b.minimum(length - at, step), lanes)
                total.set(fold.combine(fold.load_where(start + at, mask), total.get()))

        with b.loop(frame.first, frame.last) as item:
            n, plane, *outputs = position = b.unravel(item, grid)
            total, (*outer, (last, column)) = b.variable(fold.nothing(b, lanes)), zip(task.window, outputs)
            first, stop = taps(b, last, column)
            with ExitStack() as loops:
                row = [reading(axis, at, loops.enter_context(b.loop(*taps(b, axis, at)))) for axis, at in outer]
                start = x + offset([n, plane, *row, reading(last, column, first)], task.x.strides)
                add_run(total, start, (stop - first) * channels)
            spare = [None] * (ceil_power(channels) - channels)
            pixels = [total.get().pick([*range(at, at + channels), *spare]) for at in range(0, step, channels)]
            result = fold.combine(*pixels)
            result = result / divisor(b, task, outputs, result.type) if task.kind == "avg" else fold.leave(result)
            fold.store(y + offset(position, task.y.strides), result, channels)

    steps = task.y.size * (most_cells(task) * fold_of(task).weight / step / 8 + 8)
    return Design([Stage(emit, math.prod(grid), task.nbytes / BYTES_PER_NANOSECOND + steps)])
