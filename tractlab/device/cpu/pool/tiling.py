"""The knobs of the sliding strategies: which way vectors lie, and the largest tile whose code is short."""

import itertools
from collections import Counter
from collections.abc import Iterator

from tractlab.device.base import Knobs
from tractlab.device.cpu.buffers import LINE
from tractlab.device.cpu.pool import sliding
from tractlab.device.cpu.pool.band import is_looped, reach
from tractlab.device.cpu.pool.choices import (
    CACHED_BYTES,
    MAX_PREFETCH,
    NEAR_BYTES,
    SHORT_CODE,
    chosen,
    chosen_lanes,
    even,
)
from tractlab.device.cpu.pool.columns import Lanes
from tractlab.device.cpu.pool.geometry import Geometry
from tractlab.device.cpu.pool.sliding import Sliding
from tractlab.device.cpu.shuffles import ceil_power, floor_power
from tractlab.device.cpu.target import Target
from tractlab.tasks.pool import Pooling

_MAX_ROWS, _MAX_UNROLL = 32, 64


def directions(task: Pooling) -> list[str]:
    """The ways that vectors can lie."""
    columns, channels = Geometry.of(task).columns, task.x.shape[1] if task.channels_last else 1
    return ["channels"] * task.channels_last + ["width"] * (columns.x == columns.y == channels)


def knobs(task: Pooling, given: Knobs, target: Target) -> Knobs:
    geometry, ways = Geometry.of(task), directions(task)
    channels, widest = task.x.shape[1], target.width(sliding.fold_of(task).working)
    rows, columns = geometry.rows.axis, geometry.columns.axis
    # Channels that do not fill their vectors are better left interleaved, where that takes few shuffles.
    ragged = channels % widest and channels < (4 * widest if columns.stride == 1 else min(widest, 8))
    along = chosen("along", given, ways, ways[-1 if ragged else 0])
    if along == "channels":
        lanes = chosen_lanes(given, min(widest, floor_power(channels)), channels)
    else:
        padded = ((columns.out - 1) * columns.stride + columns.extent) * geometry.columns.x
        lanes = chosen_lanes(given, min(widest, ceil_power(padded)))
    streams = [0, 1] if given["strategy"] == "tiles" and not task.indices and _fills_lines(task, along, lanes) else [0]
    large = task.nbytes > 2 * CACHED_BYTES and task.y.nbytes > CACHED_BYTES // 2
    # Slices add addresses and masks to every load, and LLVM is slow to lower shuffles of many small lanes.
    effort = 2 if geometry.depth.axis.kernel > 1 else 1.5 if along == "width" and lanes > 16 else 1
    for height, width in _tiles(task, given["strategy"], along, lanes, target):
        height = chosen("rows", given, range(1, _MAX_ROWS + 1), even(rows.out, min(height, _MAX_ROWS)))
        settings = {
            "strategy": given["strategy"],
            "along": along,
            "vector": lanes,
            "rows": height,
            "unroll": chosen("unroll", given, range(1, _MAX_UNROLL + 1), min(width, _MAX_UNROLL)),
            "prefetch": chosen("prefetch", given, range(MAX_PREFETCH + 1), _prefetch(task, along, height)),
            "stream": chosen("stream", given, streams, streams[-1] if large and target.x86 else 0),
            "threads": given["threads"],
        }
        if instructions(task, settings) * effort <= SHORT_CODE:
            break
    return settings


def _tiles(task: Pooling, strategy: str, along: str, lanes: int, target: Target) -> Iterator[tuple[int, int]]:
    """Pairs of `rows` and `unroll`, the best first. The first whose code is short enough is taken."""
    geometry, cells = Geometry.of(task), sliding.columns_of(task, along, lanes).outputs
    rows, columns = geometry.rows.axis, geometry.columns.axis
    overlap = rows.extent > rows.stride and not is_looped(geometry)
    if strategy == "rows":
        heights = [1] if not overlap else [8, 4, 2] if along == "width" or rows.kernel > 16 else [4, 2]
        yield from itertools.product(heights, [min(cells, 32), 16, 8, 4, 2])
    elif along == "width":
        if rows.out * cells <= 36 and rows.out * min(cells, 3) <= 2 * target.registers:
            yield rows.out, cells  # With a whole plane in one tile, no address or border is left to run time.
        long = geometry.rows.x * task.x.dtype.itemsize > 1024
        if not overlap or (long and rows.kernel == 2):
            height = 1
        else:
            height = 8 if rows.stride == 1 and rows.kernel > 3 else 2 if long or rows.stride > 1 else 4
        yield from itertools.product(range(height, min(height, 2) - 1, -2), [min(cells, 8), 4, 2])
    else:
        height = 1 if not overlap else 4 if rows.stride == 1 else 2
        width = 4 if columns.stride == 1 or task.x.shape[1] <= 2 * lanes else 1
        shapes = [(height, width), (min(height, 2), width), (min(height, 2), min(width, 2))]
        yield from (shape for shape in shapes if _crowding(task, *shape) <= 9)
    yield 1 + overlap, 1
    yield 1, 1


def _crowding(task: Pooling, height: int, width: int) -> int:
    """The most pixels of a tile that fall in one set of the first-level cache, which has 8 or 12 ways."""
    (rows, row_step, _), (columns, step, _) = Geometry.of(task).rows, Geometry.of(task).columns
    offsets = (row * row_step + column * step for row in reach(rows, height) for column in reach(columns, width)[:32])
    return max(Counter(offset * task.x.dtype.itemsize % 4096 // LINE for offset in offsets).values())


def _fills_lines(task: Pooling, along: str, lanes: int) -> bool:
    """Whether the output is written in whole cache lines, each without a pause, given an aligned start."""
    itemsize, geometry = task.y.dtype.itemsize, Geometry.of(task)
    steps = [geometry.batch, geometry.depth, geometry.rows, *[geometry.channels] * (not task.channels_last)]
    if along == "channels":
        steps.append(geometry.columns)
    run = task.y.shape[1] if along == "channels" else geometry.columns.axis.out * geometry.columns.y
    aligned = all(n * itemsize % LINE == 0 for n in [run, *(step.y for step in steps if step.axis.out > 1)])
    return aligned and lanes * itemsize in ((LINE,) if along == "channels" else (LINE // 2, LINE))


def _prefetch(task: Pooling, along: str, height: int) -> int:
    """Hardware foresees long runs from a cache, but neither short rows read side by side nor enough of main memory."""
    rows = Geometry.of(task).rows
    band = min(MAX_PREFETCH, abs(height * rows.axis.stride * rows.x * task.x.dtype.itemsize))
    if task.nbytes > CACHED_BYTES:
        return max(4096, band)
    if along == "width":
        return 2048 if task.nbytes > NEAR_BYTES else 0
    return 1024 if task.nbytes > 4 * NEAR_BYTES else 0


def instructions(task: Pooling, settings: Knobs) -> float:
    """About how much code a sliding kernel has."""
    kernel = Sliding.of(task, settings)
    geometry, columns, weight = kernel.geometry, kernel.columns, kernel.fold.weight
    loads = 1 if is_looped(geometry) else len(reach(geometry.rows.axis, kernel.height)) * geometry.depth.axis.kernel
    vertical = loads * weight + kernel.height * (geometry.rows.axis.stride == 1)
    steps = 3 * (columns.axis.kernel - 1).bit_length() if isinstance(columns, Lanes) else 3
    total = 3 * vertical if kernel.buffered else 0
    for cells in filter(None, kernel.pieces):
        reads = len(columns.reads(cells))
        taps = len(cells) * columns.axis.kernel * 2 if columns.axis.dilation > 1 else 0
        horizontal = reads * steps + taps + len(cells) * kernel.fold.parting
        total += horizontal if kernel.buffered else reads * vertical + kernel.height * horizontal
    return total
