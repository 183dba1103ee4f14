"""Draws a tensor above its memory in each layout."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tractlab.core.text import count_text, dims, size_text
from tractlab.core.theme import SERIES
from tractlab.core.view import Array, Shape
from tractlab.views.layout_memory import Tensor
from tractlab.views.scene import LETTER, Box, Lines, Scene, Style, Text, key

MARKS = {"focus": Style(None, 1, "red", 4)}
WIDTH = 730

_READ = Style(None, 1, "ink", 1.8)
_ORDERS = {
    "NCHW": "one whole channel after another",
    "NHWC": "all the channels of a pixel together",
    "PHWC4": "NHWC within each group of four channels",
}
_ROW = 32
_CELL = 20
_INDENT = 89
# Channels, rows and columns of the tensor, then rows of memory: the most drawn whole, and the part drawn of more.
_WHOLE, _PART = (8, 6, 8), (8, 4, 4)
_WHOLE_ROWS, _PART_ROWS = 6, 4


@dataclass(frozen=True)
class Traffic:
    """The distinct offsets that an overlay reads in one layout, and the cache lines that hold them."""

    layout: str
    offsets: Array
    lines: Array
    per_line: int

    @classmethod
    def of(cls, tensor: Tensor, layout: str, sources: tuple[Array, ...], line_bytes: int) -> Self:
        offsets, per_line = np.unique(tensor.offset(layout, sources)), line_bytes // tensor.dtype.itemsize
        return cls(layout, offsets, np.unique(offsets // per_line), per_line)

    @property
    def used(self) -> float:
        """The share of the fetched bytes that are read."""
        return self.offsets.size / (self.lines.size * self.per_line) if self.lines.size else math.nan


def draw(tensor: Tensor, at: Shape, traffic: list[Traffic]) -> tuple[Scene, set[Shape]]:
    """The picture, and the source index of every cell in it."""
    drawn: set[Shape] = set()
    scene = Scene(WIDTH)
    scene.place(_logical(tensor, at, traffic[0], drawn), 0, 0)
    for one in traffic:
        scene.place(_memory(tensor, at, one, drawn), 0, scene.height + 12)
    scene.height += 6
    number = "its place in the channel, h × W + w" if _numbered(tensor) else "its column w"
    scene.write(f"A cell's colour is its channel, and its number is {number}. Offsets count elements.", 11, "muted")
    lines = "Each bar under the cells is one cache line"
    overlay = "; it is coloured if fetched for the outlined cells." if traffic[0].offsets.size else "."
    scene.write(lines + overlay, 11, "muted")
    return scene, drawn


def _numbered(tensor: Tensor) -> bool:
    return math.prod(tensor.shape[2:]) <= 100


def _holds(ordered: Array, value: int) -> bool:
    at = ordered.searchsorted(value)
    return bool(at < ordered.size and ordered[at] == value)


def _cell(scene: Scene, x: float, y: float, tensor: Tensor, source: Shape, traffic: Traffic) -> None:
    _, c, h, w = source
    box = Box(x, y, _CELL - 2, _CELL - 2, Style(SERIES[c % len(SERIES)], 0.4, "paper", 0), key("x", source))
    if c >= tensor.shape[1]:
        scene.add(box._replace(style=Style("paper", 1, "muted", 0.7, dashed=True)))
        scene.add(Lines([(x + 4, y + box.h - 4, x + box.w - 4, y + 4)], "muted", 0.7))
        return
    inside = tensor.is_whole or tensor.index(source) is not None
    scene.add(box if inside else box._replace(style=Style("panel", 1, "paper", 0)))
    if inside:
        scene.label(box, str(h * tensor.shape[3] + w if _numbered(tensor) else w))
    if _holds(traffic.offsets, tensor.offset(traffic.layout, source)):
        scene.marks.append(box._replace(style=_READ))


def _heading(title: str, detail: str) -> Scene:
    return Scene(WIDTH, 22, [Text(0, 8, title, 13, bold=True), Text(_INDENT, 8, detail, 12, "muted")])


def _logical(tensor: Tensor, at: Shape, traffic: Traffic, drawn: set[Shape]) -> Scene:
    rooms = _WHOLE if all(size <= most for size, most in zip(tensor.seen[1:], _WHOLE)) else _PART
    starts = (max(0, min(i - 1, size - room)) for i, size, room in zip(at[1:], tensor.seen[1:], rooms))
    planes, rows, columns = (range(a, min(size, a + room)) for a, size, room in zip(starts, tensor.seen[1:], rooms))
    name, shown = "x" if tensor.is_whole else "view", (range(at[0], at[0] + 1), planes, rows, columns)
    part = ", ".join(f"{picks.start}:{picks.stop}" for picks in shown)
    cut = f", of which {name}[{part}] is drawn" * (tuple(map(len, shown)) != tensor.seen)
    scene = _heading("Tensor", f"{dims(tensor.seen)} {tensor.dtype}{cut}")
    captions = [f"{'nchw'[tensor.axes[1]]} = {tensor.picks[tensor.axes[1]][plane]}" for plane in planes]
    pitch = max(len(columns) * _CELL, 11 * LETTER * max(map(len, captions))) + 10
    across = int((WIDTH + 10) // pitch)
    for i, plane in enumerate(planes):
        x, y = i % across * pitch, 38 + i // across * (len(rows) * _CELL + 22)
        scene.add(Text(x, y - 9, captions[i], 11, "muted"))
        for (j, row), (k, column) in itertools.product(enumerate(rows), enumerate(columns)):
            drawn.add(source := tensor.source((at[0], plane, row, column)))
            _cell(scene, x + k * _CELL, y + j * _CELL, tensor, source, traffic)
        scene.height = y + len(rows) * _CELL
    return scene


def _rows(total: int, anchor: int, read: Array) -> list[int]:
    """The rows of memory to draw: that of the chosen element, then those read or else its neighbours."""
    if total <= _WHOLE_ROWS:
        return list(range(total))
    others = read[:_PART_ROWS].tolist() or range(min(anchor, total - _PART_ROWS), total)[:_PART_ROWS]
    return sorted(list(dict.fromkeys([anchor, *others]))[:_PART_ROWS])


def _memory(tensor: Tensor, at: Shape, traffic: Traffic, drawn: set[Shape]) -> Scene:
    layout, per_line, size = traffic.layout, traffic.per_line, tensor.size(traffic.layout)
    scene = _heading(layout, f"{_ORDERS[layout]}, {size_text(size * tensor.dtype.itemsize)}")
    strides = ", ".join("uneven" if stride is None else str(stride) for stride in tensor.strides(layout))
    scene.add(Text(_INDENT, 24, f"strides ({strides}), from offset {tensor.start(layout)}", 12))
    scene.height += 16
    if count := traffic.lines.size:
        fetched = f"{count_text(count, 'cache line')}, {traffic.used:.0%} used"
        scene.add(Text(WIDTH, 8, fetched, 12, "red", "end", bold=True))
    read, total = np.unique(traffic.offsets // _ROW), math.ceil(size / _ROW)
    rows = _rows(total, tensor.offset(layout, tensor.source(at)) // _ROW, read)
    left, bar = WIDTH - _ROW * _CELL, min(per_line, _ROW)
    for before, row in zip([-1, *rows], rows):
        y = scene.height
        scene.add(Text(left - 8, y + 9, "… " * (row > before + 1) + f"{row * _ROW:,}", 10, "muted", "end"))
        for i, offset in enumerate(range(row * _ROW, min(size, (row + 1) * _ROW))):
            drawn.add(source := tensor.element(layout, offset))
            _cell(scene, left + i * _CELL, y, tensor, source, traffic)
            if i % bar == 0:
                color = "red" if _holds(traffic.lines, offset // per_line) else "line"
                scene.add(Box(left + i * _CELL + 1, y + _CELL, bar * _CELL - 6, 3, Style(color, 1, color, 0)))
        scene.height += _CELL + 8
    if len(rows) < total:
        hidden = np.setdiff1d(read, rows).size
        rest = f"{total - len(rows):,} more rows" + f", {hidden:,} of them read" * bool(hidden)
        scene.add(Text(left, scene.height + 5, rest, 10, "muted"))
        scene.height += 12
    return scene
