"""Which strategy a pool gets on the CPU, and with which knobs.

- `vector`: the lanes of a vector, and `along`: whether they lie across the `channels` or along the `width`.
- `rows`: the output rows that share their input rows.
- `unroll`: the output vectors, or under `spans` the outputs and under `planes` the planes,
  that one turn of the innermost loop works on.
- `prefetch`: how many bytes ahead the input is asked for, and `stream`: whether the output goes past the caches.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tractlab.core.errors import ArgumentError
from tractlab.device.base import Knobs
from tractlab.device.cpu.family import Design, Family
from tractlab.device.cpu.pool import direct, planes, runs, sliding, spans, tiling
from tractlab.device.cpu.pool.band import is_looped
from tractlab.device.cpu.pool.choices import LONG_CODE, MAX_PREFETCH, NEAR_BYTES, SHORT_CODE, chosen, chosen_lanes, even
from tractlab.device.cpu.pool.geometry import Geometry
from tractlab.device.cpu.pool.ranks import Keys, fold_for
from tractlab.device.cpu.pool.sliding import Sliding
from tractlab.device.cpu.shuffles import ceil_power, floor_power
from tractlab.device.cpu.target import Target
from tractlab.tasks.pool import Pooling

_MAX_KERNEL, _MAX_BUFFER = 4096, 1 << 26


def design(task: Pooling, knobs: Knobs, target: Target) -> Design:
    return _STRATEGIES[knobs["strategy"]].design(task, knobs, target)


def knobs(task: Pooling, given: Knobs, target: Target) -> Knobs:
    usable = _strategies(task, target)
    strategy = chosen("strategy", given, usable, usable[0])
    return _STRATEGIES[strategy].knobs(task, {**given, "strategy": strategy}, target)


def space(task: Pooling, strategy: str | None, target: Target) -> Mapping[str, Sequence[Any]]:
    usable = _strategies(task, target)
    default = knobs(task, {"strategy": strategy or usable[0], "threads": 1}, target)
    values: dict[str, Sequence[Any]] = {
        "vector": sorted({default["vector"], max(1, default["vector"] // 2)}),
        "unroll": sorted({1, 2, 4, 8, default["unroll"]}),
    }
    if "prefetch" in default:
        values["prefetch"] = sorted({0, 2048, default["prefetch"]})
    if default["strategy"] == "runs":
        values["vector"] = [default["vector"]]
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
    if tiling.directions(task) and reachable and columns.kernel <= _MAX_KERNEL:
        for strategy in ("rows",) if is_looped(geometry) else ("tiles", "rows"):
            least = tiling.knobs(task, {"strategy": strategy, "rows": 1, "unroll": 1, "threads": 1}, target)
            if tiling.instructions(task, least) < LONG_CODE / 3 and Sliding.of(task, least).stage().local < _MAX_BUFFER:
                usable.append(strategy)
    if len(usable) == 2 and sliding.fold_of(task).weight > 10 and rows.extent > rows.stride:
        usable.reverse()  # Cells that are dear to read should be read by few tiles.
    elif len(usable) == 2 and rows.kernel * geometry.depth.axis.kernel > 1 and task.window.taps > 16:
        # A wide window shares little unless its tile is tall, which takes short rows and many registers.
        tile = tiling.knobs(task, {"strategy": "tiles", "threads": 1}, target)
        if tile["along"] == "channels" or target.registers < 32 or tile["rows"] < min(4, rows.out):
            usable.reverse()
    apart = all(axis.out == 1 or axis.stride >= axis.extent for axis in task.window)
    unshared = task.window.taps <= 16 or apart if task.indices else apart and task.window.taps > 16
    if task.channels_last and unshared and task.x.shape[1] >= target.lanes // 2:
        return ["direct", *usable]
    if found := spans.Spans.of(task):
        long = found.cells.shape[-1] >= target.lanes and (columns.out == 1 or columns.stride >= target.lanes)
        usable.insert(0 if long or math.prod(task.window.out) == 1 else len(usable), "spans")
    if runs.fits(task, target.width(runs.fold_of(task).working)):
        usable.append("runs")
    widest = target.width(fold_for(task).working)
    if planes.fits(task) and (code := planes.instructions(task, widest, 1)) < LONG_CODE / 3:
        # It pays where any shuffle is one instruction, and rows would leave about half of the lanes empty.
        sparse = columns.out <= 0.55 * widest * -(-columns.out // widest)
        pays = target.masks and sparse and max(task.window.kernel) <= 3 and code <= SHORT_CODE / 2
        usable.insert(0 if pays and usable[:1] != ["spans"] else len(usable), "planes")
    return [*usable, "direct"]


def _direct(task: Pooling, given: Knobs, target: Target) -> Knobs:
    channels, widest = task.x.shape[1], target.width(direct.fold_of(task).working)
    # Strided channels are loaded one by one, and many at a time would fight over the same cache sets.
    lanes = chosen_lanes(given, min(widest if task.x.strides[1] == 1 else 4, floor_power(channels)), channels)
    positions = max(1, task.y.size // max(1, channels))
    if task.indices:
        most = target.registers // 8 if task.x.strides[1] == 1 else 2
    else:
        most = min(16, target.registers - 4) if task.x.strides[1] == 1 else 1
    unroll = even(-(-channels // lanes), min(most, max(1, channels * positions // (lanes * given["threads"]))))
    two_pixels = min(MAX_PREFETCH, 2 * abs(task.x.strides[-1]) * task.x.dtype.itemsize)
    ahead = max(1024, two_pixels) if task.channels_last and task.nbytes > NEAR_BYTES else 0
    return _completed("direct", given, lanes, unroll, ahead)


def _spans(task: Pooling, given: Knobs, target: Target) -> Knobs:
    found = spans.Spans.of(task)
    assert found
    run = found.cells.shape[-1]
    lanes = chosen_lanes(given, min(target.width(found.fold(task).working), ceil_power(run)))
    unroll = min(lanes, 16) if run <= spans.UNROLLED * lanes and found.cells.rank == 1 else 4
    return _completed("spans", given, lanes, unroll, 4096 if task.nbytes > NEAR_BYTES else 0)


def _sliding(task: Pooling, given: Knobs, target: Target) -> Knobs:
    settings = tiling.knobs(task, given, target)
    if tiling.instructions(task, settings) > LONG_CODE:
        raise ArgumentError(f"rows={settings['rows']} with unroll={settings['unroll']} makes too much code; lower one")
    return settings


def _runs(task: Pooling, given: Knobs, target: Target) -> Knobs:
    widest = target.width(runs.fold_of(task).working)
    lanes = chosen("vector", given, [widest], widest)
    return {"strategy": "runs", "vector": lanes, "unroll": chosen("unroll", given, range(1, 17), 4)}


def _planes(task: Pooling, given: Knobs, target: Target) -> Knobs:
    lanes, outputs = chosen_lanes(given, target.width(fold_for(task).working)), math.prod(task.window.out)
    groups = range(1, 1 + max(1, min(16, task.x.shape[1], 12 * lanes // math.prod(task.window.sizes))))
    group = min(groups, key=lambda count: -(-count * outputs // lanes) / count)
    settings = _completed("planes", given, lanes, group, 2048 if task.nbytes > NEAR_BYTES else 0)
    if planes.instructions(task, lanes, settings["unroll"]) > LONG_CODE:
        raise ArgumentError(f"vector={lanes} with unroll={settings['unroll']} makes too much code; lower unroll")
    return settings


def _completed(strategy: str, given: Knobs, lanes: int, unroll: int, prefetch: int) -> Knobs:
    return {
        "strategy": strategy,
        "vector": lanes,
        "unroll": chosen("unroll", given, range(1, 17), unroll),
        "prefetch": chosen("prefetch", given, range(MAX_PREFETCH + 1), prefetch),
    }


_STRATEGIES = {
    "tiles": Family(sliding.design, _sliding),
    "rows": Family(sliding.design, _sliding),
    "spans": Family(spans.design, _spans),
    "runs": Family(runs.design, _runs),
    "planes": Family(planes.design, _planes),
    "direct": Family(direct.design, _direct),
}
