"""Unpooling: clear the output, then scatter."""

import numpy as np

from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import BYTES_PER_NANOSECOND, Design, Frame, Stage
from tractlab.device.cpu.target import Target
from tractlab.tasks.pool import Unpooling


def design(task: Unpooling, knobs: Knobs, target: Target) -> Design:
    size, itemsize = task.y.size, task.y.dtype.itemsize

    def clear(b: Builder, frame: Frame) -> None:
        start = frame.operands[2] + frame.first
        b.call("llvm.memset.p0.i64", None, start, "i8 0", (frame.last - frame.first) * itemsize, "i1 0")

    def scatter(b: Builder, frame: Frame) -> None:
        x, indices, y = frame.operands
        with b.loop(0, task.x.size) as at:
            index = (indices + at).load()
            with b.when(index.to(np.uint64) < size):
                (y.view(f"u{itemsize}") + index).store((x.view(f"u{itemsize}") + at).load())

    # The last of a repeated index wins, so the scatter is one item.
    return Design([Stage(clear, size, task.y.nbytes / BYTES_PER_NANOSECOND), Stage(scatter, 1, task.x.size)])
