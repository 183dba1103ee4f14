"""Which strategy a pool gets on the CPU, and with which knobs.

- `vector`: the lanes of a vector, and `along`: whether they lie across the `channels` or along the `width`.
- `rows`: the output rows that share their input rows.
- `unroll`: the output vectors, or under `spans` the outputs and under `planes` the planes,
  that one turn of the innermost loop works on.
- `prefetch`: how many bytes ahead the input is asked for, and `stream`: whether the output goes past the caches.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tractlab.core.errors import ArgumentError
from tractlab.device.base import Knobs
from tractlab.device.cpu.buffers import LINE
from tractlab.device.cpu.family import Design
from tractlab.device.cpu.pool import direct, planes, sliding, spans
from tractlab.device.cpu.pool.band import is_looped, reach
from tractlab.device.cpu.pool.columns import Lanes
from tractlab.device.cpu.pool.geometry import Geometry
from tractlab.device.cpu.pool.ranks import Keys, fold_for
from tractlab.device.cpu.pool.sliding import Sliding
from tractlab.device.cpu.shuffles import ceil_power, floor_power
from tractlab.device.cpu.target import Target
from tractlab.tasks.pool import Pooling

_DESIGNS = {
    "tiles": sliding.design,
    "rows": sliding.design,
    "spans": spans.design,
    "planes": planes.design,
    "direct": direct.design,
}
_SHORT_CODE, _LONG_CODE = 750, 6000
"""In instructions, which compile at about 20 a millisecond: what the rule aims for, and what is refused."""
_MAX_ROWS, _MAX_UNROLL, _MAX_KERNEL = 32, 64, 4096
_MAX_BUFFER, _MAX_PREFETCH = 1 << 26, 1 << 18
_NEAR_BYTES, _CACHED_BYTES = 1 << 19, 12 << 20
"""Work larger than these is taken to come from the shared cache, and from main memory."""


def design(task: Pooling, knobs: Knobs, target: Target) -> Design:
    return _DESIGNS[knobs["strategy"]](task, knobs, target)


def knobs(task: Pooling, given: Knobs, target: Target) -> Knobs:
    usable = _strategies(task, target)
    strategy = _chosen("strategy", given, usable, usable[0])
    if strategy == "direct":
        return _direct(task, given, target)
    if strategy == "spans":
        return _spans(task, given, target)
    if strategy == "planes":
        return _planes(task, given, target)
    settings = _sliding(task, {**given, "strategy": strategy}, target)
    if _instructions(task, settings) > _LONG_CODE:
        raise ArgumentError(f"rows={settings['rows']} with unroll={settings['unroll']} makes too much code; lower one")
    return settings


def space(task: Pooling, strategy: str | None, target: Target) -> Mapping[str, Sequence[Any]]:
    usable = _strategies(task, target)
    default = knobs(task, {"strategy": strategy or usable[0], "threads": 1}, target)
    values: dict[str, Sequence[Any]] = {
        "vector": sorted({default["vector"], max(1, default["vector"] // 2)}),
        "unroll": sorted({1, 2, 4, 8, default["unroll"]}),
        "prefetch": sorted({0, 2048, default["prefetch"]}),
    }
    if "rows" in default:
        tallest = 1 if is_looped(Geometry.of(task)) else Geometry.of(task).rows.axis.out
        values["rows"] = sorted({min(rows, tallest) for rows in (1, 2, 3, 4, 8, default["rows"])})
    return {"strategy": usable, **values}


def _strategies(task: Pooling, target: Target) -> list[str]:
    """Those that can run the task, the best first."""
    if (task.indices and not Keys.fit(task)) or not task.x.size or not task.y.size:
        return ["direct"]
    geometry, usable = Geometry.of(task), []
    rows, columns = geometry.rows.axis, geometry.columns.axis
    reachable = max(axis.extent + axis.before + axis.after for axis in task.window) < 1 << 20
    if _directions(task) and reachable and columns.kernel <= _MAX_KERNEL:
        for strategy in ("rows",) if is_looped(geometry) else ("tiles", "rows"):
            least = _sliding(task, {"strategy": strategy, "rows": 1, "unroll": 1, "threads": 1}, target)
            if _instructions(task, least) < _LONG_CODE / 3 and Sliding.of(task, least).stage().local < _MAX_BUFFER:
                usable.append(strategy)
    if len(usable) == 2 and sliding.fold_of(task).weight > 10 and rows.extent > rows.stride:
        usable.reverse()  # Cells that are dear to read should be read by few tiles.
    elif len(usable) == 2 and rows.kernel * geometry.depth.axis.kernel > 1 and task.window.taps > 16:
        # A wide window shares little unless its tile is tall, which takes short rows and many registers.
        tile = _sliding(task, {"strategy": "tiles", "threads": 1}, target)
        if tile["along"] == "channels" or target.registers < 32 or tile["rows"] < min(4, rows.out):
            usable.reverse()
    apart = all(axis.out == 1 or axis.stride >= axis.extent for axis in task.window)
    unshared = task.window.taps <= 16 or apart if task.indices else apart and task.window.taps > 16
    if task.channels_last and unshared and task.x.shape[1] >= target.lanes // 2:
        return ["direct", *usable]
    if found := spans.Spans.of(task):
        long = found.cells.shape[-1] >= target.lanes and (columns.out == 1 or columns.stride >= target.lanes)
        usable.insert(0 if long or math.prod(task.window.out) == 1 else len(usable), "spans")
    widest = target.width(fold_for(task).working)
    if planes.fits(task) and (code := planes.instructions(task, widest, 1)) < _LONG_CODE / 3:
        # It pays where any shuffle is one instruction, and rows would leave about half of the lanes empty.
        sparse = columns.out <= 0.55 * widest * -(-columns.out // widest)
        pays = target.masks and sparse and max(task.window.kernel) <= 3 and code <= _SHORT_CODE / 2
        usable.insert(0 if pays and usable[:1] != ["spans"] else len(usable), "planes")
    return [*usable, "direct"]


def _directions(task: Pooling) -> list[str]:
    """The ways that vectors can lie."""
    columns, channels = Geometry.of(task).columns, task.x.shape[1] if task.channels_last else 1
    return ["channels"] * task.channels_last + ["width"] * (columns.x == columns.y == channels)


def _direct(task: Pooling, given: Knobs, target: Target) -> Knobs:
    channels, widest = task.x.shape[1], target.width(direct.fold_of(task).working)
    # Strided channels are loaded one by one, and many at a time would fight over the same cache sets.
    lanes = _vector(given, min(widest if task.x.strides[1] == 1 else 4, floor_power(channels)), channels)
    positions = max(1, task.y.size // max(1, channels))
    if task.indices:
        most = target.registers // 8 if task.x.strides[1] == 1 else 2
    else:
        most = min(16, target.registers - 4) if task.x.strides[1] == 1 else 1
    unroll = _even(-(-channels // lanes), min(most, max(1, channels * positions // (lanes * given["threads"]))))
    two_pixels = min(_MAX_PREFETCH, 2 * abs(task.x.strides[-1]) * task.x.dtype.itemsize)
    ahead = max(1024, two_pixels) if task.channels_last and task.nbytes > _NEAR_BYTES else 0
    return _completed("direct", given, lanes, unroll, ahead)


def _spans(task: Pooling, given: Knobs, target: Target) -> Knobs:
    found = spans.Spans.of(task)
    assert found
    run = found.cells.shape[-1]
    lanes = _vector(given, min(target.width(found.fold(task).working), ceil_power(run)))
    unroll = min(lanes, 16) if run <= spans.UNROLLED * lanes and found.cells.rank == 1 else 4
    return _completed("spans", given, lanes, unroll, 4096 if task.nbytes > _NEAR_BYTES else 0)


def _planes(task: Pooling, given: Knobs, target: Target) -> Knobs:
    lanes, outputs = _vector(given, target.width(fold_for(task).working)), math.prod(task.window.out)
    groups = range(1, 1 + max(1, min(16, task.x.shape[1], 12 * lanes // math.prod(task.window.sizes))))
    group = min(groups, key=lambda count: -(-count * outputs // lanes) / count)
    settings = _completed("planes", given, lanes, group, 2048 if task.nbytes > _NEAR_BYTES else 0)
    if planes.instructions(task, lanes, settings["unroll"]) > _LONG_CODE:
        raise ArgumentError(f"vector={lanes} with unroll={settings['unroll']} makes too much code; lower unroll")
    return settings


def _completed(strategy: str, given: Knobs, lanes: int, unroll: int, prefetch: int) -> Knobs:
    return {
        "strategy": strategy,
        "vector": lanes,
        "unroll": _chosen("unroll", given, range(1, 17), unroll),
        "prefetch": _chosen("prefetch", given, range(_MAX_PREFETCH + 1), prefetch),
    }


def _sliding(task: Pooling, given: Knobs, target: Target) -> Knobs:
    geometry, directions = Geometry.of(task), _directions(task)
    channels, widest = task.x.shape[1], target.width(sliding.fold_of(task).working)
    rows, columns = geometry.rows.axis, geometry.columns.axis
    # Channels that do not fill their vectors are better left interleaved, where that takes few shuffles.
    ragged = channels % widest and channels < (4 * widest if columns.stride == 1 else min(widest, 8))
    along = _chosen("along", given, directions, directions[-1 if ragged else 0])
    if along == "channels":
        lanes = _vector(given, min(widest, floor_power(channels)), channels)
    else:
        padded = ((columns.out - 1) * columns.stride + columns.extent) * geometry.columns.x
        lanes = _vector(given, min(widest, ceil_power(padded)))
    streams = [0, 1] if given["strategy"] == "tiles" and not task.indices and _fills_lines(task, along, lanes) else [0]
    large = task.nbytes > 2 * _CACHED_BYTES and task.y.nbytes > _CACHED_BYTES // 2
    for height, width in _tiles(task, given["strategy"], along, lanes, target):
        height = _chosen("rows", given, range(1, _MAX_ROWS + 1), _even(rows.out, min(height, _MAX_ROWS)))
        settings = {
            "strategy": given["strategy"],
            "along": along,
            "vector": lanes,
            "rows": height,
            "unroll": _chosen("unroll", given, range(1, _MAX_UNROLL + 1), min(width, _MAX_UNROLL)),
            "prefetch": _chosen("prefetch", given, range(_MAX_PREFETCH + 1), _prefetch(task, along, height)),
            "stream": _chosen("stream", given, streams, streams[-1] if large and target.x86 else 0),
            "threads": given["threads"],
        }
        if _instructions(task, settings) <= _SHORT_CODE:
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
    band = min(_MAX_PREFETCH, abs(height * rows.axis.stride * rows.x * task.x.dtype.itemsize))
    if task.nbytes > _CACHED_BYTES:
        return max(4096, band)
    if along == "width":
        return 2048 if task.nbytes > _NEAR_BYTES else 0
    return 1024 if task.nbytes > 4 * _NEAR_BYTES else 0


def _instructions(task: Pooling, settings: Knobs) -> float:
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


def _even(total: int, most: int) -> int:
    """The size of the parts when `total` is cut evenly into parts of at most `most`."""
    return -(-total // -(-total // most)) if total else 1


def _vector(given: Knobs, default: int, most: int = 64) -> int:
    lanes: int = _chosen("vector", given, [1 << power for power in range(7) if 1 << power <= max(1, most)], default)
    return lanes


def _chosen(name: str, given: Knobs, allowed: Sequence[Any], default: Any) -> Any:
    if name not in given:
        return default
    if given[name] not in allowed:
        options = f"from {allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else f"one of {allowed}"
        raise ArgumentError(f"{name} must be {options} for this pool on the CPU, got {given[name]!r}")
    return allowed[allowed.index(given[name])]
