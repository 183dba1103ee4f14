"""The picture of how threadgroups, or the CPU's tiles, cover a pool's output."""

import math
from typing import NamedTuple

from tractlab.core.text import dims
from tractlab.device.base import Knobs
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.launch import ceil_div, round_up
from tractlab.device.gpu.tiles import SIMD
from tractlab.tasks.pool import Pooling
from tractlab.tuning.space import TILED, Space
from tractlab.views.scene import Box, Lines, Scene, Style, Text

WIDTH, _HEIGHT = 300, 190
_MOST_TILES = 8
"""Along an axis. The last ones are shown, since idle threads are at the ends."""


class Cover(NamedTuple):
    """Sizes are across, then down. With `idles`, the part of a tile past the edge is threads with nothing to do."""

    extent: tuple[int, int]
    tile: tuple[int, int]
    axes: tuple[str, str]
    idles: bool
    story: str


def cover_of(space: Space, knobs: Knobs) -> Cover:
    task, device = space.work.task, space.device
    assert isinstance(task, Pooling)
    height, width = (1, *task.window.out)[-2:]
    plane = "output columns", "output rows"
    if not isinstance(device, GpuDevice):
        lanes = knobs["vector"] if knobs.get("along") == "width" else 1
        across = 1 if knobs["strategy"] == "direct" else min(width, lanes * knobs["unroll"])
        tile = across, min(height, knobs.get("rows", 1))
        story = f"One turn of the inner loop computes a tile of {dims(tile)} outputs, on up to {knobs['threads']}"
        return Cover((width, height), tile, plane, False, f"{story} thread{'s' * (knobs['threads'] > 1)}.")
    launch = device.launches(task, knobs)[0]
    story = f"{launch.groups:,} threadgroup{'s' * (launch.groups > 1)} of {launch.threads} threads"
    if "TILE_ROWS" in launch.defines:
        columns, rows, planes = (int(str(launch.defines[f"TILE_{name}"])) for name in ("COLUMNS", "ROWS", "PLANES"))
        story += f". Each shares out {columns}x{rows} outputs of {planes} plane{'s' * (planes > 1)}."
        return Cover((width, height), (columns, rows), plane, False, story)
    idle = 1 - math.prod(launch.grid) / (launch.groups * launch.threads)
    story += f" on a grid of {dims(launch.grid)}. {idle:.0%} of the threads are idle"
    if unused := round_up(launch.threads, SIMD) - launch.threads:
        story += f". Each threadgroup leaves {unused} of its {round_up(launch.threads, SIMD)} SIMD lanes empty"
    axes = "x", "y"
    if knobs["strategy"] in TILED:
        axes = ("x: channels", "y: columns") if task.channels_last else ("x: columns", "y: rows")
    elif knobs["strategy"] == "cooperative":
        axes = ("x: outputs", "y: a team") if task.channels_last else ("x: a team", "y: outputs")
    return Cover(launch.grid[:2], launch.threadgroup[:2], axes, True, story + ".")


def cover_scene(cover: Cover) -> Scene:
    counts = list(map(ceil_div, cover.extent, cover.tile))
    shown = [min(count, _MOST_TILES) for count in counts]
    busy = [size - (count - n) * tile for size, count, n, tile in zip(cover.extent, counts, shown, cover.tile)]
    whole = [n * tile for n, tile in zip(shown, cover.tile)] if cover.idles else busy
    dx, dy = min(26, WIDTH / whole[0]), min(26, _HEIGHT / whole[1])
    dx, dy = min(dx, 6 * dy if whole[1] < 32 else dx), min(dy, 6 * dx if whole[0] < 32 else dy)
    top, right, bottom = 22, whole[0] * dx, 22 + whole[1] * dy
    scene = Scene(WIDTH, bottom + 26)
    parts = (
        f"{axis}{f', last {n} of {count:,} tiles' * (n < count)}" for axis, n, count in zip(cover.axes, shown, counts)
    )
    across, down = parts
    scene.add(Text(0, 10, f"→ {across}", 11, "muted"), Text(0, bottom + 13, f"↓ {down}", 11, "muted"))
    if whole != busy:
        scene.add(Box(0, top, right, bottom - top, Style("red", 0.45, width=0)))
        scene.add(Text(WIDTH, bottom + 13, "■ idle", 11, "red", "end"))
    scene.add(Box(0, top, busy[0] * dx, busy[1] * dy, Style("blue", 0.14, width=0)))
    first = min(busy[0], cover.tile[0]) * dx, min(busy[1], cover.tile[1]) * dy
    scene.add(Box(0, top, *first, Style("blue", 0.5, width=0)))

    def rulings(step_x: int, step_y: int) -> list[tuple[float, float, float, float]]:
        xs = [*range(0, whole[0], step_x), whole[0]] if step_x * dx >= 3 else []
        ys = [*range(0, whole[1], step_y), whole[1]] if step_y * dy >= 3 else []
        return [(x * dx, top, x * dx, bottom) for x in xs] + [(0, top + y * dy, right, top + y * dy) for y in ys]

    scene.add(Lines(rulings(1, 1), "paper", 0.7), Lines(rulings(*cover.tile), "ink", 1.2))
    scene.write(cover.story, 11.5)
    return scene
