"""Small windows: each thread computes a block of outputs in registers."""

import math
from collections.abc import Sequence

from tractlab.core.view import ALIGN
from tractlab.device.base import Knobs
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import Launch, Space, halvings, widest_vector
from tractlab.device.gpu.pool.geometry import Geometry, Strategy, check_unrolled, even_strip, span
from tractlab.device.gpu.tiles import fitted_tile, tiles_to_try

_MOST_CELLS = 256
"""That one thread reads, since the kernel unrolls them all."""
_TILE_BYTES = 256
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


def _rule(pool: Geometry) -> dict[str, int]:
    """A block pays where windows overlap most, or where loads are too narrow for a few to fill the bus."""
    _, h, w = pool.axes
    vector, size = widest(pool), pool.x.dtype.itemsize
    load = vector * size
    rows, columns = 4 if load <= 4 else 1 if pool.channels_last else 2, 1
    if h.stride == 1 and h.kernel > 1:
        rows = max(rows, 2 if h.kernel == 2 else 4)
    if pool.channels_last and w.stride == 1 and w.kernel > 2:
        rows, columns = min(rows, 3 if load == ALIGN else 4), 2
    knobs = {"vector": vector, "outputs": rows, "columns": columns}
    # Small work is spread over more threads, as is a block that would not fit in registers.
    least = {"vector": max(1, 8 // size) if pool.channels_last else vector, "columns": 1, "outputs": 1}
    for name, crowd in ("vector", pool.crowd), ("columns", pool.crowd), ("outputs", pool.crowd // 4):
        while knobs[name] > least[name] and (_threads(pool, knobs) < crowd or _cells(pool, knobs) > _MOST_CELLS):
            knobs[name] //= 2
    while _cells(pool, knobs) > 2 * _MOST_CELLS:
        knobs["vector"] //= 2
    return knobs


def _threads(pool: Geometry, knobs: Knobs) -> int:
    return math.prod(pool.grid(*_shape(pool, knobs)[:3]))


def _cells(pool: Geometry, knobs: Knobs) -> int:
    (d, h, w), (lanes, rows, columns, _) = pool.axes, _shape(pool, knobs)
    return lanes * d.kernel * span(h, rows) * span(w, columns)


def _knobs(pool: Geometry, given: Knobs) -> Knobs:
    allowed = {"vector": halvings(widest(pool)), "outputs": _ROWS, "columns": _COLUMNS}
    knobs = {name: choose(given, name, allowed[name], default) for name, default in _rule(pool).items()}
    check_unrolled(_cells(pool, knobs))
    grid = pool.grid(*_shape(pool, knobs)[:3])
    # A tile of few channels and many neighbouring cells finds their shared input in the cache.
    few = _TILE_BYTES // (knobs["vector"] * pool.x.dtype.itemsize)
    across = few if pool.channels_last and grid[0] % (few // 2) == 0 else None
    return {"threadgroup": given.get("threadgroup") or fitted_tile(grid, 128, pool.limits, across), **knobs}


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
