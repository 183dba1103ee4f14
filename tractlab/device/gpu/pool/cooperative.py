"""Global pools and other large windows with no padding: a team of threads shares each window."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tractlab.core.view import View, merge_axes
from tractlab.device.base import Knobs
from tractlab.device.gpu.knobs import choose, threadgroup_fault
from tractlab.device.gpu.launch import (
    Define,
    Launch,
    Operand,
    Scratch,
    Shared,
    Space,
    Triple,
    ceil_div,
    halvings,
    power_of_two,
    widest_vector,
)
from tractlab.device.gpu.pool.geometry import Geometry, Strategy, strides_of


class _Reduction(NamedTuple):
    """`x` and `y` step from output to output, and `taps` from a window's first cell to its others."""

    x: View
    y: View
    taps: View


def _suits(pool: Geometry) -> bool:
    return pool.is_plain and pool.task.window.taps > 1 and all(len(a.interior) == a.out for a in pool.axes)


def _reduction(pool: Geometry) -> _Reduction:
    x, steps = pool.x, list(zip(pool.x.strides[2:], pool.axes))
    windows = replace(x, shape=pool.y.shape, strides=(*x.strides[:2], *(step * a.stride for step, a in steps)))
    taps = replace(x, shape=tuple(a.kernel for a in pool.axes), strides=tuple(step * a.dilation for step, a in steps))
    order = (0, 2, 3, 4, 1) if pool.channels_last else range(5)
    x, y = merge_axes([windows.transposed(order), pool.y.transposed(order)])
    x, y, taps = (replace(v, shape=v.shape or (1,), strides=v.strides or (1,)) for v in (x, y, *merge_axes([taps])))
    return _Reduction(x, y, taps)


def _widest(pool: Geometry) -> int:
    if pool.channels_last:
        return pool.widest_lanes
    x, _, taps = _reduction(pool)
    return widest_vector([replace(x, shape=x.shape + taps.shape, strides=x.strides + taps.strides)], -1)


def _counts(pool: Geometry, vector: int) -> tuple[int, int]:
    """The windows, and the taps of each, with one of the two counted in vectors."""
    outputs, taps = pool.y.size, pool.task.window.taps
    return (outputs // vector, taps) if pool.channels_last else (outputs, taps // vector)


def _tile(pool: Geometry, team: int, teams: int) -> Triple:
    return (teams, team, 1) if pool.channels_last else (team, teams, 1)


def _knobs(pool: Geometry, given: Knobs) -> Knobs:
    vector, size = _widest(pool), pool.x.dtype.itemsize
    if pool.channels_last:
        # Every channel of a vector goes through threadgroup memory, so narrow vectors and small teams are quicker.
        vector = min(vector, max(1, (8 if pool.x.nbytes > 64 * pool.crowd else 4) // size))
    vector = choose(given, "vector", halvings(_widest(pool)), vector)
    outputs, taps = _counts(pool, vector)
    team = power_of_two(min(ceil_div(taps, 2), max(4, ceil_div(pool.crowd, outputs), ceil_div(taps, 12))))
    threads, side_by_side = 256, 1
    if pool.channels_last:
        # Teams side by side read whole cache lines, but there must be threadgroups for every core.
        wide = 16 if outputs >= 32 * pool.limits.compute_units else 8
        threads, side_by_side = 256 if team < 32 else 512, min(wide, power_of_two(pool.y.shape[1] // vector))
    threads = min(threads, power_of_two(pool.limits.max_threads + 1) // 2)
    team = min(team, threads // side_by_side)
    return {"threadgroup": given.get("threadgroup", _tile(pool, team, threads // team)), "vector": vector}


def _space(pool: Geometry) -> Space:
    teams = halvings(min(1024, power_of_two(pool.task.window.taps)))
    tiles = [_tile(pool, team, total // team) for total in (64, 128, 256, 512, 1024) for team in teams if team <= total]
    allowed = [tile for tile in tiles if not threadgroup_fault(tile, pool.limits)]
    return {"threadgroup": allowed, "vector": halvings(_widest(pool))}


def _launches(pool: Geometry, knobs: Knobs) -> Sequence[Launch]:
    tile, vector = knobs["threadgroup"], knobs["vector"]
    outputs, taps = _counts(pool, vector)
    team = tile[1 if pool.channels_last else 0]
    # Too few teams leave the device idle. Then each window is cut into parts, if those are still worth a launch.
    parts = min(3 * pool.crowd // (outputs * team), taps // (16 * team))
    pool, lanes = pool.packed(vector if pool.channels_last else 1)
    whole, run = _reduction(pool), 1 if pool.channels_last else vector
    if parts < 2 or taps < 64 * team:
        return [_launch(pool, whole, tile, pool.buffers, lanes, run, 1)]
    partial = View.dense(pool.accumulator, whole.y.shape)
    scratch = Scratch(partial.dtype, parts * partial.size)
    last = _Reduction(partial, whole.y, View(partial.dtype, (parts,), (partial.size,)))
    return [
        _launch(pool, whole._replace(y=partial), tile, {**pool.buffers, "y": scratch}, lanes, run, parts),
        _launch(pool, last, tile, {**pool.buffers, "x": scratch}, lanes, 1, 1),
    ]


def _launch(
    pool: Geometry,
    reduction: _Reduction,
    tile: Triple,
    buffers: Mapping[str, Operand | Scratch],
    lanes: int,
    run: int,
    parts: int,
) -> Launch:
    x, y, taps = _in_vectors(reduction.x, lanes), _in_vectors(reduction.y, lanes), _in_vectors(reduction.taps, run)
    team = tile[1 if pool.channels_last else 0]
    defines: dict[str, Define] = {
        "TEAM_ALONG_X": not pool.channels_last,
        "IS_FIRST": isinstance(buffers["x"], Operand),
        "WINDOW": pool.task.window.taps,
        "RUN": run,
        "OUTPUTS": y.size,
        "OUTPUT_RANK": y.rank,
        "OUTPUT_SIZES": y.shape,
        "X_STRIDES": strides_of(x),
        "Y_STRIDES": strides_of(y),
        "TAPS": taps.size,
        "TAP_RANK": taps.rank,
        "TAP_SIZES": taps.shape,
        "TAP_STRIDES": strides_of(taps),
    }
    grid = (y.size, team, parts) if pool.channels_last else (team, y.size, parts)
    shared = {"results": Shared(pool.accumulator, math.prod(tile) * lanes)}
    return Launch("pool/cooperative.c", grid, tile, buffers, pool.defines(lanes) | defines, shared)


def _in_vectors(view: View, width: int) -> View:
    shape, strides = view.shape, view.strides
    return replace(view, shape=(*shape[:-1], shape[-1] // width), strides=(*strides[:-1], strides[-1] * width))


COOPERATIVE = Strategy(_suits, _knobs, _space, _launches)
