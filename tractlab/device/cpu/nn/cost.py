"""The cost model that picks strategies and their blocking. It counts cycles of one core."""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from tractlab.device.cpu.target import Target

MEMORY = 5.5
"""Bytes per cycle from main memory, where the weights of a model are taken to be."""
SHARED_CACHE = 16.0
"""Bytes per cycle from the last-level cache or from another core, where activations are taken to be."""
OWN_CACHE = 32.0
CALL = 150
MAX_PIXELS = 8
"""Each pixel of a register tile takes a general register, and on x86 there are no more."""


class Schedule(NamedTuple):
    """How a layer is cut up: into `blocks` of pixels times `parts` of the channels, and then into register tiles."""

    cycles: float
    """Until the last thread is done."""
    strategy: str
    blocks: int
    parts: int = 1
    registers: tuple[int, int] = (1, 1)
    """Pixels, and vectors of channels."""
    tile: tuple[int, int] = (1, 1)
    """The outputs of one Winograd transform."""


def fits(target: Target, pixels: int, vectors: int) -> bool:
    """Whether the registers hold the sums, a row of weights and one input."""
    return 1 <= pixels <= MAX_PIXELS and vectors >= 1 and (pixels + 1) * vectors < target.registers


@lru_cache(1024)
def register_tiles(target: Target, columns: int, channels: int, crowded: bool = False) -> list[tuple[int, int]]:
    """The tiles that are worth weighing, the quickest first.

    An epilogue in a loop of its own leaves x86 `crowded`: one more pixel, and LLVM spills the sums in the inner loop.
    """
    tiles = [
        (pixels, vectors)
        for pixels in range(1, min(columns, MAX_PIXELS - (crowded and target.x86)) + 1)
        for vectors in range(1, min(8, math.ceil(channels / target.lanes)) + 1)
        if fits(target, pixels, vectors)
    ]
    cycles = {tile: product(target, tile, columns, channels, 256) for tile in tiles}
    return [tile for tile in sorted(tiles, key=cycles.__getitem__) if cycles[tile] <= 1.25 * min(cycles.values())]


def product(target: Target, registers: tuple[int, int], columns: int, channels: int, depth: int) -> float:
    """One row of pixels times a matrix that is in the core's own cache."""
    pixels = min(registers[0], columns)
    panels, rest = divmod(-(-channels // target.lanes), registers[1])
    machine = target.x86, target.lanes
    cycles = panels * _tile(*machine, pixels, registers[1], depth) + (rest and _tile(*machine, pixels, rest, depth))
    return -(-columns // pixels) * cycles


@lru_cache(4096)
def _tile(x86: bool, lanes: int, pixels: int, vectors: int, depth: int) -> float:
    multipliers, loaders, latency = (2, 2, 4) if x86 else (4, 3, 4)
    sums, loads = pixels * vectors, pixels + vectors + 1
    limits = (sums / multipliers, loads / loaders, latency, vectors * lanes * 4 / OWN_CACHE)
    # A loop that is near several limits at once reaches none of them.
    return depth * math.pow(sum(limit**4 for limit in limits), 0.25) + sums + 20


def overlapped(compute: float, traffic: float) -> float:
    """Prefetching hides most of the shorter one."""
    return max(compute, traffic) + 0.3 * min(compute, traffic)


@cache
def block_counts(threads: int) -> list[int]:
    """Divisors of `threads`, and its multiples in steps of about a half."""
    multiples = sorted({factor << power for factor in (1, 3) for power in range(16)})
    return [count for count in range(1, threads) if threads % count == 0] + [threads * m for m in multiples]


def splits(units: int, panels: int, threads: int, most: float, blocks: int | None) -> Iterator[tuple[int, int, int]]:
    """Blocks, parts, and the items that one thread then does. Past `most` blocks there is nothing more to gain."""
    for count in [blocks] if blocks else block_counts(threads):
        count = min(count, units)
        parts = min(panels, threads // math.gcd(count, threads))
        yield count, parts, -(-count * parts // threads)
        if count >= min(units, max(most, threads)):
            return


def shares(total: int, count: int, unit: int = 1) -> list[range]:
    """`range(total)` in `count` nearly equal pieces, cut at multiples of `unit`."""
    units = -(-total // unit)
    cuts = [min(total, -(-piece * units // count) * unit) for piece in range(count + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts)]
