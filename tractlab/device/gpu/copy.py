"""Launches of the strided copy."""

import math
from collections.abc import Sequence

import numpy as np

from tractlab.core.view import View, merge_axes
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose, flat_threadgroups, given_or_flat
from tractlab.device.gpu.launch import (
    Define,
    Family,
    Launch,
    Operand,
    Shared,
    Space,
    ceil_div,
    halvings,
    power_of_two,
    widest_vector,
)
from tractlab.tasks.copy import Copy

_OUTPUTS = (1, 2, 4, 8)
_BLOCK = 2048
"""The elements that one threadgroup transposes, or half of them in a large tensor."""


def _merged(task: Copy) -> tuple[View, View]:
    """Both views in y's memory order, with as few axes as can be and at least one. Equal types move as plain bits."""
    x, y = merge_axes([view.transposed(task.y.order) for view in (task.x, task.y)])
    bits = np.dtype(f"u{x.dtype.itemsize}") if x.dtype == y.dtype else None
    x, y = (View(v.dtype if bits is None else bits, v.shape or (1,), v.strides or (1,), v.align) for v in (x, y))
    return x, y


def _row_axis(x: View) -> int | None:
    """The axis that x runs along, if that is not the one that y does."""
    axis = min(range(x.rank), key=lambda axis: abs(x.strides[axis]) or math.inf)
    return axis if axis < x.rank - 1 and x.strides[axis] and x.strides[-1] else None


def _space(task: Copy, strategy: str | None, limits: Limits) -> Space:
    x, y = _merged(task)
    strategies = ["direct"] if _row_axis(x) is None else ["transpose", "direct"]
    space: Space = {"strategy": strategies, "threadgroup": flat_threadgroups(limits)}
    if (strategy or strategies[0]) == "transpose":
        return space
    return {**space, "vector": halvings(widest_vector([x, y], -1)), "outputs": _OUTPUTS}


def _knobs(task: Copy, given: Knobs, limits: Limits) -> Knobs:
    strategies = _space(task, None, limits)["strategy"]
    strategy = choose(given, "strategy", strategies, strategies[0])
    knobs = {"strategy": strategy, "threadgroup": given_or_flat(given, 256, limits)}
    if strategy == "transpose":
        return knobs
    vectors = _space(task, strategy, limits)["vector"]
    vector = choose(given, "vector", vectors, vectors[-1])
    # Narrow accesses need several in flight per thread to fill the bus, once there is work for every core.
    crowded = task.y.size // vector > 4096 * limits.compute_units
    outputs = min(4, max(1, 16 // (vector * task.y.dtype.itemsize))) if crowded else 1
    return {**knobs, "vector": vector, "outputs": choose(given, "outputs", _OUTPUTS, outputs)}


def _launches(task: Copy, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    x, y = _merged(task)
    threads = math.prod(knobs["threadgroup"])
    buffers = {"x": Operand(0, x.dtype), "y": Operand(1, y.dtype)}
    defines: dict[str, Define]
    if knobs["strategy"] == "direct":
        vector, outputs = knobs["vector"], knobs["outputs"]
        defines = {
            "VALUE": x.dtype if x.dtype == y.dtype else "real",
            "VECTOR": vector,
            "OUTPUTS": outputs,
            "VECTORS": y.size // vector,
            "RANK": y.rank,
            "SIZES": (*y.shape[:-1], y.shape[-1] // vector),
            "X_STRIDES": (*x.strides[:-1], x.strides[-1] * vector),
            "Y_STRIDES": (*y.strides[:-1], y.strides[-1] * vector),
        }
        grid = ceil_div(y.size // vector, outputs * threads) * threads, 1, 1
        return [Launch("copy/direct.c", grid, (threads, 1, 1), buffers, defines | _real(x, y))]

    axis = _row_axis(x) or 0
    rows, columns = x.shape[axis], x.shape[-1]
    # A short axis is taken whole, and a long one in a power of two.
    cells = _BLOCK if y.size < _BLOCK * 16 * limits.compute_units or y.dtype.itemsize > 4 else 2 * _BLOCK
    block_columns = min(columns, power_of_two(cells // min(64, rows) + 1) // 2)
    block_rows = min(rows, power_of_two(cells // block_columns + 1) // 2)
    others = [other for other in range(x.rank - 1) if other != axis]
    defines = {
        "ROWS": rows,
        "COLUMNS": columns,
        "BLOCK_ROWS": block_rows,
        "BLOCK_COLUMNS": block_columns,
        "X_ROW": x.strides[axis],
        "X_COLUMN": x.strides[-1],
        "Y_ROW": y.strides[axis],
        "Y_COLUMN": y.strides[-1],
        "PITCH": block_columns | 1,
        "RANK": len(others) + 1,
        "SIZES": (1, *(x.shape[other] for other in others)),
        "X_STRIDES": (0, *(x.strides[other] for other in others)),
        "Y_STRIDES": (0, *(y.strides[other] for other in others)),
    }
    blocks = ceil_div(rows, block_rows) * ceil_div(columns, block_columns) * (y.size // (rows * columns))
    shared = {"block": Shared(y.dtype, block_rows * (block_columns | 1))}
    return [
        Launch("copy/transpose.c", (blocks * threads, 1, 1), (threads, 1, 1), buffers, defines | _real(x, y), shared)
    ]


def _real(x: View, y: View) -> dict[str, Define]:
    """float64 that only moves needs no arithmetic, so every device can copy it."""
    return {"REAL": "f64" if np.float64 in (x.dtype, y.dtype) else "f32"}


COPY = Family(_knobs, _space, _launches, "copy/")
