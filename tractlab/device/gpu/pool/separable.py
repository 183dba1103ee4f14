"""Wide windows, small planes and odd widths: a threadgroup pools a tile in two passes through threadgroup memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tractlab.core.view import ALIGN, View
from tractlab.device.base import Knobs
from tractlab.device.gpu.knobs import choose, flat_threadgroups
from tractlab.device.gpu.launch import Launch, Shared, Space, ceil_div, halvings, power_of_two, round_up
from tractlab.device.gpu.pool.geometry import Geometry, Strategy, check_unrolled, even_strip, span, strides_of

_MOST_EXTENT = 64
"""A strip's cells live in registers."""
_STRIPS = (2, 4, 6, 8, 12, 16, 24, 40)
_SECTOR = 32
"""The fewest bytes that memory serves at once."""


def _suits(pool: Geometry) -> bool:
    d, h, w = pool.axes
    flat = d.size == d.out == d.kernel == 1
    return pool.is_plain and flat and all(axis.extent <= _MOST_EXTENT and axis.stride <= 8 for axis in (h, w))


def _planar(pool: Geometry, lanes: int) -> tuple[View, View]:
    """`x` and `y` with the axes of the kernel's `Strides`: outer, plane, row, column and vector."""
    x, y = pool.x, pool.y
    merged = all(v.shape[0] == 1 or v.strides[0] == v.shape[1] * v.strides[1] for v in (x, y))

    def arranged(view: View) -> View:
        (n, c, _, *plane), (image, channel, _, *steps) = view.shape, view.strides
        if pool.channels_last:
            return replace(view, shape=(1, n, *plane, c // lanes), strides=(0, image, *steps, lanes))
        if c == 1 or merged:
            return replace(view, shape=(1, n * c, *plane, 1), strides=(0, image if c == 1 else channel, *steps, 0))
        return replace(view, shape=(n, c, *plane, 1), strides=(image, channel, *steps, 0))

    return arranged(x), arranged(y)


def _is_flat(view: View) -> bool:
    """Whether a run of its planes, or of one plane's rows, is one stretch of memory with chunks at known places."""
    return view.align == ALIGN and view.shape[4] == 1 and View(view.dtype, view.shape[1:], view.strides[1:]).is_dense()


def _vectors(pool: Geometry) -> list[int]:
    """Channels first, a wide vector means that the input is staged."""
    if pool.channels_last:
        return halvings(pool.widest_lanes)
    return [1, ALIGN // pool.x.dtype.itemsize] if _is_flat(_planar(pool, 1)[0]) else [1]


def _knobs(pool: Geometry, given: Knobs) -> Knobs:
    (_, h, w), vectors, size = pool.axes, _vectors(pool), pool.x.dtype.itemsize
    vector = min(vectors[-1], max(1, 8 // size)) if pool.channels_last else vectors[-1]
    # Long strips share the most work, but small work needs short ones to reach every core.
    spread = 2 * pool.x.size // (vector if pool.channels_last else 1) // (h.stride * pool.crowd)
    whole = h.stride == 1 and not pool.channels_last and span(h, h.out) <= 56
    longest = min(spread, 40 if whole else 24 if h.stride == 1 else max(8, 96 // (size * h.stride)))
    strip = max((strip for strip in _STRIPS if strip <= longest), default=0)
    vector, strip = choose(given, "vector", vectors, vector), choose(given, "outputs", _STRIPS, max(4, strip))
    counts = [256] if pool.channels_last or w.size > 192 else [128, 160, 96, 192]

    def idleness(threads: int) -> float:
        """The threads per job of the first pass. Nearly as busy as the first choice is not worth a change."""
        tile: Any = _tiled(pool, vector, threads, threads, strip).defines
        jobs = tile["TILE_PLANES"] * ceil_div(tile["TILE_ROWS"], tile["H_STRIP"]) * tile["INPUT_COLUMNS"]
        return float(round_up(jobs, threads) / jobs + 0.1 * (threads != counts[0]))

    threads = min(min(counts, key=idleness), pool.limits.max_threads)
    return {"threadgroup": given.get("threadgroup", (threads, 1, 1)), "vector": vector, "outputs": strip}


def _space(pool: Geometry) -> Space:
    return {"threadgroup": flat_threadgroups(pool.limits), "vector": _vectors(pool), "outputs": _STRIPS}


def _launches(pool: Geometry, knobs: Knobs) -> Sequence[Launch]:
    """The largest tile that gives each thread about one strip, and that fits in threadgroup memory."""
    threads = jobs = math.prod(knobs["threadgroup"])
    strip = knobs["outputs"]
    while (launch := _tiled(pool, knobs["vector"], threads, jobs, strip)).shared_bytes > pool.limits.shared_bytes:
        if jobs == strip == 1:
            # Not even one window's rows can be staged.
            return _launches(pool, {**knobs, "vector": 1}) if knobs["vector"] > 1 else [launch]
        jobs, strip = (jobs * 3 // 4, strip) if jobs > 64 or strip == 1 else (jobs, strip // 2)
    return [launch]


def _tiled(pool: Geometry, vector: int, threads: int, jobs: int, strip: int) -> Launch:
    pool, lanes = pool.packed(vector if pool.channels_last else 1)
    (_, h, w), (x, y) = pool.axes, _planar(pool, lanes)
    outer, planes, _, _, vectors = y.shape
    rows, columns = even_strip(h.out, strip), even_strip(w.out, ceil_div(strip * min(h.stride, w.stride), w.stride))
    check_unrolled(lanes * max(span(h, rows), span(w, columns)))

    # The first pass has one job per plane, strip of rows, input column and vector.
    tile_vectors = min(vectors, max(1, _SECTOR // (lanes * x.dtype.itemsize)))
    tile_vectors = vectors if vectors < 3 * tile_vectors and vectors % tile_vectors else tile_vectors
    room = max(jobs // tile_vectors * (1 if pool.channels_last else 2), 2 * w.extent)
    tile_columns, input_columns = w.out, w.size
    if w.size > room:
        strips = even_strip(ceil_div(w.out, columns), max(1, (room - w.extent + w.stride) // (columns * w.stride)))
        tile_columns = min(w.out, strips * columns)
        input_columns = span(w, tile_columns) if tile_columns < w.out else w.size
    tile_vectors = even_strip(vectors, max(tile_vectors, power_of_two(jobs // input_columns + 1) // 2))
    strips = max(1, jobs // (input_columns * tile_vectors))
    tile_rows = min(h.out, even_strip(ceil_div(h.out, rows), strips) * rows)
    tile_planes = min(planes, max(1, strips // ceil_div(h.out, rows)))

    # An odd pitch, in words, spreads the second pass's rows over the banks.
    word = max(1, 4 // (tile_vectors * lanes * pool.accumulator.itemsize))
    pitch = (ceil_div(input_columns, word) | 1) * word
    shared = {"folded": Shared(pool.accumulator, tile_planes * tile_rows * pitch * tile_vectors * lanes)}
    whole_rows = not pool.channels_last and tile_columns == w.out
    staged_in, staged_out = whole_rows and vector > 1, whole_rows and _is_flat(y)
    input_rows = min(h.size, span(h, round_up(tile_rows, rows)))
    most_in = ((tile_planes - 1) * h.size + input_rows) * w.size if staged_in else 1
    most_out = tile_planes * tile_rows * w.out if staged_out else 1
    if staged_in or staged_out:
        shared["stage"] = Shared(x.dtype, max(most_in, most_out) + ALIGN // x.dtype.itemsize)
    if turned := not pool.channels_last and not staged_out:
        shared["turn"] = Shared(y.dtype, tile_planes * tile_rows * (tile_columns | 1))

    defines = pool.defines(lanes) | pool.axis_defines(rows, columns)
    defines |= {
        "X_STRIDES": _stepping(x, staged_in),
        "Y_STRIDES": _stepping(y, staged_out),
        "PLANES": planes,
        "VECTORS": vectors,
        "TILE_PLANES": tile_planes,
        "TILE_ROWS": tile_rows,
        "TILE_COLUMNS": tile_columns,
        "TILE_VECTORS": tile_vectors,
        "INPUT_COLUMNS": input_columns,
        "PITCH": pitch,
        "STAGED_IN": staged_in,
        "STAGED_OUT": staged_out,
        "TURNED": turned,
        "MOST_STAGED_IN": most_in,
        "MOST_STAGED_OUT": most_out,
    }
    tiles = outer * math.prod(map(ceil_div, y.shape[1:], (tile_planes, tile_rows, tile_columns, tile_vectors)))
    return Launch("pool/separable.c", (tiles * threads, 1, 1), (threads, 1, 1), pool.buffers, defines, shared)


def _stepping(view: View, staged: bool) -> tuple[int, ...]:
    """A staged view's strides also measure its stretches, so they count even along an axis of size 1."""
    outer, *inner = strides_of(view)
    return (outer, *(View.dense(view.dtype, view.shape[1:]).strides if staged else inner))


SEPARABLE = Strategy(_suits, _knobs, _space, _launches)
