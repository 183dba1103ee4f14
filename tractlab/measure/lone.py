"""Times single kernels, on data that is already on their device."""

from functools import cache

import numpy as np

from tractlab.core.view import View, channels_last
from tractlab.core.window import Window
from tractlab.device.base import Device
from tractlab.device.calls import program_of
from tractlab.device.check import place
from tractlab.measure.timer import SelfTimed, clock
from tractlab.tasks.base import Task
from tractlab.tasks.conv import Convolution
from tractlab.tasks.copy import Copy

_COPIED_ELEMENTS = 1 << 24
_CHANNELS = 512
_TRIES = 40
"""A roof is the best single call, so that a busy moment does not lower it."""


def contender(device: Device, task: Task, threads: int | None = None) -> SelfTimed:
    rng, weights = np.random.default_rng(0), [np.ones(shape, np.float32) for shape in task.weights]
    kernel = device.compile(task, {"threads": threads} if threads else {}, weights)
    inputs = (place(device, view, rng.integers(0, 100, view.shape, np.uint8)) for view in task.inputs)
    operands = (*inputs, *(place(device, view) for view in task.outputs))
    return SelfTimed(program_of(device, kernel, operands).time)


@cache
def roofs(device: Device, threads: int | None) -> tuple[float, float]:
    """GFLOP/s of a large float32 matrix product, and GB/s of a large copy. Data that stays in a cache can beat that."""
    side = 128 if device.kind == "gpu" else 32
    image = View.dense(np.float32, (1, _CHANNELS, side, side), channels_last(4))
    line = View.dense(np.float32, (_COPIED_ELEMENTS,))
    product, copy = Convolution(image, image, Window.resolve((side, side), 1)), Copy(line, line)
    computing, copying = (
        min(clock(contender(device, task, threads), 0, min_rounds=_TRIES).samples) for task in (product, copy)
    )
    return product.flops / computing / 1e9, copy.nbytes / copying / 1e9
