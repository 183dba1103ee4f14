"""Times one pool in each layout, and the conversions between them."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.text import dims, frame, size_text
from tractlab.core.view import Shape
from tractlab.device.base import Device
from tractlab.measure.lone import contender
from tractlab.measure.timer import race
from tractlab.ops.poolspec import PoolSpec
from tractlab.tasks.base import Task
from tractlab.tasks.copy import Copy
from tractlab.views.layout_memory import GROUP

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 2**30
"""The largest tensor that is measured. About ten of its size are held at once."""


def measure(pool: PoolSpec, shape: Shape, dtype: np.dtype[Any], device: Device, budget: float) -> "pd.DataFrame":
    """`pool` and `shape` are NCHW. The times are of the kernels alone, on data that is already on the device."""
    if (nbytes := math.prod(shape) * dtype.itemsize) > MAX_BYTES:
        raise ArgumentError(f"{dims(shape)} takes {size_text(nbytes)}; measure at most {size_text(MAX_BYTES)}")
    n, c, h, w = shape
    last = replace(pool, layout="NHWC")
    planar, interleaved = pool.task(shape, dtype), last.task((n, h, w, c), dtype)
    tasks: dict[str, Task] = {
        "pool in NCHW": planar,
        "pool in NHWC": interleaved,
        # To a pool, each group of PHWC4 is one more batch item with four channels.
        "pool in PHWC4": last.task((n * math.ceil(c / GROUP), h, w, GROUP), dtype),
        "convert NCHW to NHWC": Copy(planar.x, interleaved.x),
        "convert NHWC to NCHW": Copy(interleaved.x, planar.x),
    }
    timings = race({work: contender(device, task) for work, task in tasks.items()}, budget)
    rows = (
        (work, device.name, t.median * 1e6, t.spread * 1e6, tasks[work].nbytes / (t.median or math.nan) / 1e9)
        for work, t in timings.items()
    )
    return frame(rows, ["work", "device", "time_us", "spread_us", "gb_per_s"])
