"""Launches of MaxUnpool."""

import math
from collections.abc import Sequence

import numpy as np

from tractlab.core.errors import UnsupportedError
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose, flat_threadgroups, given_or_flat
from tractlab.device.gpu.launch import Family, Launch, Operand, Scratch, Space
from tractlab.tasks.pool import Unpooling

_MOST_INPUTS = 2**32 - 2


def _knobs(task: Unpooling, given: Knobs, limits: Limits) -> Knobs:
    if task.x.size > _MOST_INPUTS:
        raise UnsupportedError(f"MaxUnpool on a GPU takes at most {_MOST_INPUTS:,} values, got {task.x.size:,}")
    threadgroup = given_or_flat(given, 256, limits)
    return {"strategy": choose(given, "strategy", ["claim"], "claim"), "threadgroup": threadgroup}


def _space(task: Unpooling, strategy: str | None, limits: Limits) -> Space:
    return {"strategy": ["claim"], "threadgroup": flat_threadgroups(limits)}


def _launches(task: Unpooling, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    bits, tile = np.dtype(f"u{task.y.dtype.itemsize}"), (math.prod(knobs["threadgroup"]), 1, 1)
    buffers: dict[str, Operand | Scratch] = {"x": Operand(0, bits), "indices": Operand(1), "y": Operand(2, bits)}
    buffers["claims"] = Scratch(np.uint32, task.y.size)
    return [
        Launch("pool/unpool.c", (view.size, 1, 1), tile, buffers, {"STEP": step, "OUTPUTS": task.y.size})
        for step, view in enumerate((task.y, task.x, task.y))
    ]


UNPOOLING = Family(_knobs, _space, _launches, "pool/")
