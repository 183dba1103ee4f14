"""Threadgroups as a pure function of a grid and a device's limits."""

import itertools
import math

from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import threadgroup_fault
from tractlab.device.gpu.launch import Triple, ceil_div, halvings, power_of_two, round_up

SIMD = 32
"""Threads run in lockstep by this many, so a threadgroup costs as much as the next multiple."""


def fitted_tile(grid: Triple, threads: int, limits: Limits, widest: int | None = None) -> Triple:
    """A threadgroup of about `threads` that leaves few idle, as long along x as `widest` allows, then along y.

    A launch is flat, so a tile as wide as an odd grid wastes nothing.
    """
    threads = min(threads, limits.max_threads)
    most = min(threads * 2, limits.max_threads)
    gx, gy, gz = (max(1, size) for size in grid)

    def sides(size: int, room: int) -> set[int]:
        pieces = ceil_div(size, room)
        even = {ceil_div(size, count) for count in range(pieces, pieces + 3)}
        return even | set(halvings(min(room, power_of_two(size)))[-3:])

    def cost(tile: Triple) -> float:
        count = math.prod(tile)
        run = math.prod(map(ceil_div, (gx, gy, gz), tile)) * round_up(count, SIMD) / (gx * gy * gz)
        # A row of the tile that is neither the grid's nor a power of two starts in the middle of a cache line.
        ragged = tile[0] < gx and tile[0] & (tile[0] - 1) and tile[0] % SIMD
        narrow = math.log2(min(gx, widest or most, threads) / tile[0])
        return run + 0.08 * abs(math.log2(count / threads)) + 0.1 * bool(ragged) + 0.1 * max(0, narrow)

    tiles = [
        (x, y, z)
        for x in sides(gx, min(most, widest or most))
        for y in sides(gy, most // x)
        for z in sides(gz, most // (x * y))
    ]
    allowed = [tile for tile in tiles if not threadgroup_fault(tile, limits)]
    return min(sorted(allowed), key=cost, default=(limits.thread_multiple, 1, 1))


def tiles_to_try(grid: Triple, limits: Limits) -> list[Triple]:
    """Powers of two that the grid can fill, and the fitted tiles, each with 32 threads or more if the grid has them."""
    powers = itertools.product(*(halvings(min(power_of_two(size), limits.max_threads)) for size in grid))
    least = min(SIMD, math.prod(grid))
    tiles = {(x, y, z) for x, y, z in powers if x * y * z >= least and not threadgroup_fault((x, y, z), limits)}
    return sorted(tiles | {fitted_tile(grid, threads, limits) for threads in (64, 128, 256, 512)})
