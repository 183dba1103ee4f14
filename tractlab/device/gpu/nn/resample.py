"""Launches of table-driven resampling."""

from collections.abc import Sequence

import numpy as np

from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.launch import Define, Family, Launch, Operand, Space, Table, widest_vector
from tractlab.device.gpu.nn.emit import FOLDER, Bound, flat, flat_knobs, flat_space, real_type
from tractlab.tasks.resample import Resample


def _space(task: Resample, strategy: str | None, limits: Limits) -> Space:
    innermost = task.y.order[-1]
    return flat_space(1 if task.axes[innermost] else widest_vector([task.x, task.y], innermost), limits)


def _knobs(task: Resample, given: Knobs, limits: Limits) -> Knobs:
    return flat_knobs(_space(task, None, limits), given, limits)


def _launches(task: Resample, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    order = task.y.order
    x, y = task.x.transposed(order), task.y.transposed(order)
    lows: list[int] = []
    highs: list[int] = []
    shares: list[float] = []
    tables: list[int] = []
    blends: list[int] = []
    for taps in (task.axes[axis] for axis in order):
        tables.append(len(lows) if taps else -1)
        blends.append(max(blends, default=-1) + 1 if taps and taps.high else -1)
        if taps:
            lows += taps.low
            highs += taps.high or taps.low
            shares += taps.share or [0.0] * len(taps.low)
    buffers: dict[str, Bound] = {
        "x": Operand(0),
        "y": Operand(1),
        "lows": Table(np.int32, lambda _: np.array(lows)),
        "highs": Table(np.int32, lambda _: np.array(highs)),
        "shares": Table(real_type(x, y), lambda _: np.array(shares)),
    }
    defines: dict[str, Define] = {
        "VECTOR": knobs["vector"],
        "RANK": y.rank,
        "SIZES": y.shape,
        "X_STRIDES": x.strides,
        "Y_STRIDES": y.strides,
        "TABLES": tuple(tables),
        "BLENDS": tuple(blends),
        "BLEND_COUNT": max(blends) + 1,
    }
    return [Launch("nn/resample.c", (y.size // knobs["vector"], 1, 1), flat(knobs["threadgroup"]), buffers, defines)]


RESAMPLE = Family(_knobs, _space, _launches, FOLDER)
