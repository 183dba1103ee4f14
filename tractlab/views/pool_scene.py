"""Draws the input and output grids of a pool."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tractlab.core.text import dims
from tractlab.core.view import Array, Shape
from tractlab.core.window import Window
from tractlab.views.pool_part import Part, number, readers
from tractlab.views.scene import LETTER, Box, Lines, Raster, Scene, Style, Text, key, shares

MODES = ("values", "coverage", "regions")

MARKS = {
    "tap": Style("orange", 0.28, "orange", 2),
    "winner": Style("orange", 0.62, "ink", 2),
    "focus": Style("orange", 0.62, "ink", 2),
}

# Each kind of cell differs in pattern as well as in colour.
_KINDS = {
    "before": ("padding before", Style("green", 0.1, "green", 0.6)),
    "after": ("padding after", Style("purple", 0.1, "purple", 0.6)),
    "overhang": ("ceil-mode overhang", Style("paper", 1, "red", 1, dashed=True)),
    "unread": ("read by no window", Style("paper", 1, "muted", 1, dashed=True)),
    "interior": ("interior: every tap is inside the input", Style("blue", 0.4)),
    "border": ("border: the window leaves the input", Style("yellow", 0.4, "muted")),
}
_RISING = ((0, 0.5, 0.5, 0), (0, 1, 1, 0), (0.5, 1, 1, 0.5))
_PATTERNS = {
    "before": _RISING,
    "after": tuple((a, 1 - b, c, 1 - d) for a, b, c, d in _RISING),
    "overhang": ((0.3, 0.3, 0.7, 0.7), (0.3, 0.7, 0.7, 0.3)),
}
_THUMBNAIL = 128
_THUMBNAIL_TAPS = 1024
_THUMBNAIL_CELLS = 2**25
_GAP = 44

Painter = Callable[[Scene, Box, Shape], None]


def draw(part: Part, mode: str, width: float) -> Scene:
    """The grids and their legend, side by side where they fit in `width`."""
    ins, outs = [s.positions for s in part.stretches], [s.outputs for s in part.stretches]
    columns = [len(axes[-1]) * (len(axes[0]) if len(axes) == 3 else 1) for axes in (ins, outs)]
    margin = 10 + 10 * LETTER * len(str(max(part.window.sizes)))
    beside = (width - _GAP - 2 * margin) / max(1, sum(columns))
    stacked = part.window.rank != 2 or beside < (19 if width > 500 else 24)
    slices = len(ins[0]) if len(ins) == 3 else 1
    cell = int(min(38, (width - slices * (margin + 10)) / columns[0] if stacked else beside))

    left = _titled("Input", part.window.sizes, part.zoomed and _overview(part, "in", mode))
    right = _titled("Output", part.window.out, part.zoomed and _overview(part, "out", mode))
    left.place(_grids(ins, part.window.sizes, cell, margin, _input_painter(part, mode)), 0, left.height)
    if part.results:
        right.place(_grids(outs, part.window.out, cell, margin, _output_painter(part, mode)), 0, right.height)
    scene = Scene()
    scene.place(left, 0, 0)
    if stacked:
        scene.place(right, 0, left.height + 12)
    else:
        x, y = left.width + _GAP / 2, max(30, right.height - len(outs[0]) * cell / 2)
        scene.add(Lines([(x - 11, y, x + 11, y), (x + 5, y - 5, x + 11, y), (x + 5, y + 5, x + 11, y)], "muted", 1.5))
        scene.place(right, left.width + _GAP, 0)
    scene.place(_legend(part, mode, width), 0, scene.height + 12)
    return scene


def marks(part: Part, output: Shape) -> dict[str, Style]:
    """The cells that light up for an output."""
    cells = (cell for cell in part.cells() if all(p in s.taps[o] for s, p, o in zip(part.stretches, cell, output)))
    found = {key("in", cell): MARKS["tap"] for cell in cells}
    if winner := part.results[output].winner:
        found.pop(key("in", winner), None)
        found[key("in", winner)] = MARKS["winner"]
    return found | {key("out", output): MARKS["focus"]}


def _titled(title: str, sizes: Shape, overview: Scene | bool) -> Scene:
    scene = Scene(58 + 12 * LETTER * len(dims(sizes)), 22)
    scene.add(Text(0, 8, title, 13, bold=True), Text(8 + 8 * len(title), 8, dims(sizes), 12, "muted"))
    if isinstance(overview, Scene):
        scene.place(overview, 0, scene.height)
    return scene


def _grids(axes: Sequence[range], sizes: Shape, cell: int, margin: float, painter: Painter) -> Scene:
    """One grid, or for three axes a row of them, one a slice."""
    scene = Scene()
    rows = axes[-2] if len(axes) > 1 else range(1)
    for depth in axes[0] if len(axes) == 3 else range(1):
        x, y = scene.width + margin + 10 * bool(scene.width), 14 + 16 * (len(axes) == 3)
        if len(axes) == 3:
            scene.add(Text(x, 6, f"slice {depth}" if 0 <= depth < sizes[0] else "outside", 11, "muted"))
        size = min(10, cell / (LETTER * (1 + len(str(axes[-1][-1])))))
        for i, w in enumerate(axes[-1]):
            if 0 <= w < sizes[-1]:
                scene.add(Text(x + (i + 0.5) * cell - 1, y - 7, str(w), size, "muted", "middle"))
        for j, h in enumerate(rows):
            if len(axes) > 1 and 0 <= h < sizes[-2]:
                scene.add(Text(x - 5, y + (j + 0.5) * cell - 1, str(h), 10, "muted", "end"))
            for i, w in enumerate(axes[-1]):
                painter(
                    scene, Box(x + i * cell, y + j * cell, cell - 2, cell - 2, Style()), (depth, h, w)[-len(axes) :]
                )
        scene.width, scene.height = x + len(axes[-1]) * cell, y + len(rows) * cell
    return scene


def _special(scene: Scene, box: Box, kind: str) -> None:
    style = _KINDS[kind][1]
    scene.add(box._replace(style=style))
    if pattern := _PATTERNS.get(kind):
        x, y, side = box.x + 2, box.y + 2, box.w - 4
        segments = [(x + a * side, y + b * side, x + c * side, y + d * side) for a, b, c, d in pattern]
        scene.add(Lines(segments, style.stroke, 0.8))


def _tints(values: dict[Shape, Any], color: str) -> dict[Shape, Style]:
    levels = shares(np.array(list(values.values()), np.float64))
    return {at: Style(color, round(0.06 + 0.42 * level, 2)) for at, level in zip(values, levels.tolist())}


def _labels(values: dict[Shape, Any]) -> dict[Shape, str]:
    """Short numbers: none has more decimals than the largest needs. Hovering gives more digits."""
    largest = max((abs(float(value)) for value in values.values() if math.isfinite(value)), default=0)
    decimals = max(0, 2 - math.floor(math.log10(largest))) if largest else 0

    def label(value: Any) -> str:
        value = value if isinstance(value, int | np.integer) else round(float(value), decimals) + 0.0
        text = number(value, 3 if 10 <= abs(float(value)) < 1000 else 2)
        return text.replace("0.", ".", 1) if text.startswith(("0.", "-0.")) else text.replace("e-0", "e-")

    return {at: label(value) for at, value in values.items()}


def _input_painter(part: Part, mode: str) -> Painter:
    zones = {cell: part.zone(cell) for cell in part.cells()}
    inside = [cell for cell, zone in zones.items() if zone in ("input", "unread")]
    values = {cell: part.reads(cell) if mode == "coverage" else part.plane[cell] for cell in inside}
    styles = _tints(values, {"values": "blue", "coverage": "green", "regions": "line"}[mode])
    labels = _labels(values)

    def painter(scene: Scene, box: Box, cell: Shape) -> None:
        box = box._replace(key=key("in", cell))
        if zones[cell] == "input":
            scene.add(box._replace(style=styles[cell]))
        else:
            _special(scene, box, zones[cell])
        if cell in values:
            scene.label(box, labels[cell], "ink" if zones[cell] == "input" else "muted")

    return painter


def _output_painter(part: Part, mode: str) -> Painter:
    values = {at: result.value for at, result in part.results.items()}
    styles, labels = _tints(values, "blue"), _labels(values)

    def painter(scene: Scene, box: Box, at: Shape) -> None:
        region = _KINDS["interior" if part.is_interior(at) else "border"][1]
        scene.add(box := box._replace(key=key("out", at), style=region if mode == "regions" else styles[at]))
        scene.label(box, labels[at])

    return painter


def _legend(part: Part, mode: str, width: float) -> Scene:
    present = {part.zone(cell) for cell in part.cells()} | ({"interior", "border"} if mode == "regions" else set())
    scene, x, y = Scene(), 0.0, 0.0
    for kind in (kind for kind in _KINDS if kind in present):
        caption = _KINDS[kind][0]
        length = 34 + 11 * LETTER * 0.92 * len(caption)
        x, y = (0, y + 22) if x + length > width else (x, y)
        _special(scene, Box(x, y, 16, 16, Style()), kind)
        scene.add(Text(x + 22, y + 8, caption, 11, "muted"))
        x += length
        scene.width, scene.height = max(scene.width, x), y + 20
    inner, total = math.prod(len(axis.interior) for axis in part.window), math.prod(part.window.out)
    remark = {
        "coverage": "Each input cell shows how many windows read it.",
        "regions": f"{inner:,} of {total:,} outputs are interior.",
    }.get(mode)
    if remark:
        scene.width = max(scene.width, 300)
        scene.write(remark, 11, "muted")
    return scene


def _overview(part: Part, side: str, mode: str) -> Scene:
    """The last two axes of the whole tensor, with a frame round the part that is drawn below it."""
    sizes = (1, *(part.window.sizes if side == "in" else part.window.out))[-2:]
    if not part.results:
        return Scene()
    scale = _THUMBNAIL / max(sizes)
    h, w = (max(18, size * scale) for size in sizes) if part.window.rank > 1 else (18, 4 * _THUMBNAIL)
    box = Box(0, 0, w, h, Style("panel"), f"overview:{side}")
    values = _input_sample(part, mode) if side == "in" else _output_sample(part)
    scene = Scene(w, h + 8, [box if values is None else Raster(box, values.reshape(-1, values.shape[-1]))])
    drawn = (range(1), *(s.positions if side == "in" else s.outputs for s in part.stretches))[-2:]
    (top, tall), (left, wide) = (_framed(picks, size, length) for picks, size, length in zip(drawn, sizes, (h, w)))
    scene.add(Box(left, top, wide, tall, Style(None, 1, "orange", 2.5)))
    return scene


def _framed(picks: range, size: int, length: float) -> tuple[float, float]:
    extent = min(length, max(7, len(picks) * length / size))
    return min(length - extent, max(0, picks.start * length / size)), extent


def _input_sample(part: Part, mode: str) -> Array:
    picks = [range(0, size, math.ceil(size / _THUMBNAIL)) for size in part.window.sizes]
    if part.window.rank == 3:
        depth = min(max(0, part.stretches[0].positions.start), part.window.sizes[0] - 1)
        picks[0] = range(depth, depth + 1)
    if mode == "coverage":
        counts = ([len(readers(axis, p)) for p in positions] for axis, positions in zip(part.window, picks))
        return np.asarray(math.prod(np.ix_(*counts)))
    return np.asarray(part.plane[np.ix_(*picks)])


def _output_sample(part: Part) -> Array | None:
    """Every few outputs, which is the same pool with a longer stride. None where even that would be slow."""
    steps = [math.ceil(axis.out / _THUMBNAIL) for axis in part.window]
    axes = [replace(a, stride=a.stride * step, out=math.ceil(a.out / step)) for a, step in zip(part.window, steps)]
    plane = part.plane
    if part.window.rank == 3:
        span = part.window.axes[0].span(part.stretches[0].outputs[0])
        plane = plane[span.start : span.stop : span.step] if span else plane[:0]
        axes[0] = replace(axes[0].unit(len(span)), kernel=max(1, len(span)), out=1)
    if part.window.taps > _THUMBNAIL_TAPS or plane.size > _THUMBNAIL_CELLS:
        return None
    task = part.pool.task(part.pool.axes.arrange((1, 1, *part.plane.shape)), "float64")
    window = Window(tuple(axes))
    task = replace(task, window=window, y=replace(task.y, shape=(1, 1, *window.out)), indices=None)
    return np.asarray(task.reference([plane[None, None].astype(np.float64)])[0][0, 0])
