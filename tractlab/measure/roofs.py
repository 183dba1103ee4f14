"""The speed of a device's arithmetic and of its memory, as its own kernels reach them."""

from functools import cache

import numpy as np

from tractlab.core.view import View, channels_last
from tractlab.core.window import Window
from tractlab.device.base import Address, Call, Device
from tractlab.device.check import place
from tractlab.measure.timer import SelfTimed, clock
from tractlab.tasks.base import Task
from tractlab.tasks.conv import Convolution
from tractlab.tasks.copy import Copy

_COPIED_ELEMENTS = 1 << 24
_CHANNELS = 512


@cache
def roofs(device: Device, threads: int | None) -> tuple[float, float]:
    """GFLOP/s of a large float32 matrix product, and GB/s of a large copy. Data that stays in a cache can beat that."""
    side = 128 if device.kind == "gpu" else 32
    image = View.dense(np.float32, (1, _CHANNELS, side, side), channels_last(4))
    product = Convolution(image, image, Window.resolve((side, side), 1))
    line = View.dense(np.float32, (_COPIED_ELEMENTS,))
    copy = Copy(line, line)
    return product.flops / _seconds(device, product, threads) / 1e9, copy.nbytes / _seconds(device, copy, threads) / 1e9


def _seconds(device: Device, task: Task, threads: int | None) -> float:
    weights = [np.ones(shape, np.float32) for shape in task.weights]
    kernel = device.compile(task, {"threads": threads} if threads else {}, weights)
    operands = [place(device, view, np.ones((), view.dtype)) for view in (*task.inputs, *task.outputs)]
    scratch = [Address(device.allocate(kernel.scratch))] if kernel.scratch else []
    return min(clock(SelfTimed(device.record([Call(kernel, (*operands, *scratch))]).time), 0.2).samples)
