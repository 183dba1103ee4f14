"""Windows too wide for any tile: one pool per axis, through scratch, so that the work grows with a window's sides."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tractlab.core.view import View, channels_last
from tractlab.core.window import Axis, Window
from tractlab.device.base import Knobs
from tractlab.device.gpu.knobs import flat_threadgroups, given_or_flat
from tractlab.device.gpu.launch import Launch, Scratch, Space, round_up
from tractlab.device.gpu.pool.direct import DIRECT
from tractlab.device.gpu.pool.geometry import Geometry, Strategy
from tractlab.device.gpu.tiles import fitted_tile


def _suits(pool: Geometry) -> bool:
    return pool.is_plain and sum(axis.kernel > 1 for axis in pool.axes) > 1


def _knobs(pool: Geometry, given: Knobs) -> Knobs:
    return {"threadgroup": given_or_flat(given, 128, pool.limits)}


def _space(pool: Geometry) -> Space:
    return {"threadgroup": flat_threadgroups(pool.limits)}


def _launches(pool: Geometry, knobs: Knobs) -> Sequence[Launch]:
    """Every kind composes: a mean of means has the product of their divisors, and a norm of norms is the norm."""
    task, threads = pool.task, math.prod(knobs["threadgroup"])
    between = task.x.dtype if task.kind == "max" else pool.accumulator
    order = channels_last(task.x.rank) if pool.channels_last else None
    launches, source, start, end = [], task.x, 0, 0
    for index, axis in enumerate(task.window):
        last = index == task.window.rank - 1
        window = Window(tuple(axis if i == index else Axis.unit(size) for i, size in enumerate(source.shape[2:])))
        target = task.y if last else View.dense(between, (*source.shape[:2], *window.out), order)
        step = Geometry.of(replace(task, x=source, y=target, window=window), pool.limits)
        vector = min(4, step.widest_lanes)
        tile = fitted_tile(step.grid(vector), threads, pool.limits)
        (launch,) = DIRECT.launches(step, {"threadgroup": tile, "vector": vector})
        seen, _ = step.packed(vector)
        buffers = dict(launch.buffers)
        if index:
            buffers["x"] = Scratch(seen.x.dtype, seen.x.size, start)
        if not last:
            buffers["y"] = Scratch(seen.y.dtype, seen.y.size, end)
        launches.append(replace(launch, buffers=buffers))
        source, start, end = target, end, end + round_up(target.nbytes, 64)
    return launches


AXES = Strategy(_suits, _knobs, _space, _launches)
