"""Small windows: each thread computes a block of outputs in registers."""

import math
from collections.abc import Sequence

from tractlab.device.base import Knobs
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import Launch, Space, halvings, widest_vector
from tractlab.device.gpu.pool.geometry import Geometry, Strategy, even_strip, span
from tractlab.device.gpu.tiles import fitted_tile, tiles_to_try

_MOST_CELLS = 256
"""That one output may span, since the kernel unrolls them all."""
_ROWS = (1, 2, 3, 4, 6, 8, 12, 16)
_COLUMNS = (1, 2, 4)


def _suits(pool: Geometry) -> bool:
    d, h, w = pool.axes
    return pool.is_plain and d.kernel * h.extent * w.extent <= _MOST_CELLS and max(h.stride, w.stride) <= 16


def widest(pool: Geometry) -> int:
    """The most elements in one load: along the channels if they come last, else along a row."""
    return pool.widest_lanes if pool.channels_last else widest_vector([pool.x], -1)


def _shape(pool: Geometry, knobs: Knobs) -> tuple[int, int, int, int]:
    """Channels, rows and columns of a thread's block, and the cells along a row in one load."""
    _, h, w = pool.axes
    rows = even_strip(h.out, knobs["outputs"])
    if pool.channels_last:
        return knobs["vector"], rows, even_strip(w.out, knobs["columns"]), 1
    # A block must start on a whole vector.
    run = knobs["vector"]
    return 1, rows, knobs["columns"] * run // math.gcd(run, w.stride), run


def _knobs(pool: Geometry, given: Knobs) -> Knobs:
    _, h, _ = pool.axes
    knobs = {"vector": choose(given, "vector", halvings(widest(pool)), widest(pool))}
    knobs["columns"] = choose(given, "columns", _COLUMNS, 1)
    knobs["outputs"] = choose(given, "outputs", _ROWS, 4 if span(h, 4) <= 12 else 1)
    grid = pool.grid(*_shape(pool, knobs)[:3])
    return {"threadgroup": given.get("threadgroup") or fitted_tile(grid, 128, pool.limits), **knobs}


def _space(pool: Geometry) -> Space:
    grid = pool.grid(*_shape(pool, _knobs(pool, {}))[:3])
    return {
        "threadgroup": tiles_to_try(grid, pool.limits),
        "vector": halvings(widest(pool)),
        "outputs": _ROWS,
        "columns": _COLUMNS,
    }


def _launches(pool: Geometry, knobs: Knobs) -> Sequence[Launch]:
    lanes, rows, columns, run = _shape(pool, knobs)
    pool, lanes = pool.packed(lanes)
    out_run = 1 if pool.channels_last else math.gcd(columns, widest_vector([pool.y], -1))
    defines = pool.defines(lanes) | pool.axis_defines(rows, columns) | pool.place_defines()
    defines |= {"RUN": run, "OUT_RUN": out_run}
    return [Launch("pool/block.c", pool.grid(lanes, rows, columns), knobs["threadgroup"], pool.buffers, defines)]


BLOCK = Strategy(_suits, _knobs, _space, _launches)
