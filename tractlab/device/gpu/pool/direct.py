"""One thread per output: tract's scheme, with its geometry read at run time, and the same with it compiled in."""

from collections.abc import Sequence

import numpy as np

from tractlab.device.base import Knobs
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import Define, Launch, Operand, Space, Table, halvings, round_up
from tractlab.device.gpu.pool.geometry import Geometry, Strategy, strides_of
from tractlab.device.gpu.source import NARROW_REACH
from tractlab.device.gpu.tiles import fitted_tile, tiles_to_try

_MOST_UNROLLED = 32


def _describe(pool: Geometry, lanes: int) -> tuple[dict[str, Operand], dict[str, Define], dict[str, Define]]:
    """The buffers, the defines that hold for any shape, and those that describe this one."""
    fixed = pool.defines(lanes) | {"HAS_INDICES": bool(pool.indices), "COLUMN_MAJOR": bool(pool.task.storage_order)}
    shaped = pool.place_defines() | {name: v for name, v in pool.axis_defines().items() if name.endswith("_AXIS")}
    fixed["CHANNELS_LAST"] = shaped.pop("CHANNELS_LAST")
    if not pool.indices:
        return pool.buffers, fixed, shaped
    return pool.buffers | {"indices": Operand(2)}, fixed, shaped | {"INDEX_STRIDES": strides_of(pool.indices)}


def _tract_knobs(pool: Geometry, given: Knobs) -> Knobs:
    threads = round_up(max(1, min(32, pool.grid(1)[0])), pool.limits.thread_multiple)
    return {"threadgroup": given.get("threadgroup", (threads, 1, 1))}


def _tract_space(pool: Geometry) -> Space:
    return {"threadgroup": sorted({*tiles_to_try(pool.grid(1), pool.limits), _tract_knobs(pool, {})["threadgroup"]})}


def _tract_launches(pool: Geometry, knobs: Knobs) -> Sequence[Launch]:
    grid = pool.grid(1)
    buffers, defines, shaped = _describe(pool, 1)
    numbers: list[object] = []
    for name, value in (shaped | dict(zip(("GRID_X", "GRID_Y", "GRID_Z"), grid))).items():
        entries = value if isinstance(value, tuple) else (value,)
        defines[name] = ", ".join(f"(Index)geometry[{len(numbers) + i}]" for i in range(len(entries)))
        numbers += entries
    block = np.array(numbers, np.int64)
    table = Table(np.int32 if np.abs(block).max() < NARROW_REACH else np.int64, lambda _: block)
    defines["UNROLLED"] = False
    return [Launch("pool/direct.c", grid, knobs["threadgroup"], {**buffers, "geometry": table}, defines)]


def _direct_knobs(pool: Geometry, given: Knobs) -> Knobs:
    vector = choose(given, "vector", halvings(pool.widest_lanes), min(pool.widest_lanes, 4 if pool.indices else 16))
    threadgroup = given.get("threadgroup") or fitted_tile(pool.grid(vector), 128, pool.limits)
    return {"threadgroup": threadgroup, "vector": vector}


def _direct_space(pool: Geometry) -> Space:
    grid = pool.grid(_direct_knobs(pool, {})["vector"])
    return {"threadgroup": tiles_to_try(grid, pool.limits), "vector": halvings(pool.widest_lanes)}


def _direct_launches(pool: Geometry, knobs: Knobs) -> Sequence[Launch]:
    pool, lanes = pool.packed(knobs["vector"])
    buffers, defines, shaped = _describe(pool, lanes)
    defines["UNROLLED"] = pool.task.window.taps <= _MOST_UNROLLED
    return [Launch("pool/direct.c", pool.grid(lanes), knobs["threadgroup"], buffers, defines | shaped)]


TRACT = Strategy(lambda pool: True, _tract_knobs, _tract_space, _tract_launches)
DIRECT = Strategy(lambda pool: True, _direct_knobs, _direct_space, _direct_launches)
