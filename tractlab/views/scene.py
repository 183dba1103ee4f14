"""A picture as a list of plain shapes, so that the widget, the SVG and the matplotlib figure are one drawing."""

import base64
import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from tractlab.core.theme import FONT, Theme, palette
from tractlab.core.view import Array

LETTER = 0.56
"""The width of an ordinary letter or digit, as a share of the font size."""


class Style(NamedTuple):
    """A box's look: the paper with a `share` of the colour `fill` mixed in, and an outline."""

    fill: str | None = "paper"
    share: float = 1
    stroke: str = "line"
    width: float = 1
    dashed: bool = False


class Box(NamedTuple):
    x: float
    y: float
    w: float
    h: float
    style: Style
    key: str = ""
    """What the box stands for. Boxes with one key light up together."""


class Text(NamedTuple):
    """`y` is the middle of the line."""

    x: float
    y: float
    text: str
    size: float = 12
    color: str = "ink"
    anchor: Literal["start", "middle", "end"] = "start"
    bold: bool = False


class Lines(NamedTuple):
    segments: Sequence[tuple[float, float, float, float]]
    color: str
    width: float = 1


class Raster(NamedTuple):
    box: Box
    values: Array


Shape = Box | Text | Lines | Raster


@dataclass
class Scene:
    """Drawn in layers: rasters, boxes, marks, then lines and text. A widget draws its own marks."""

    width: float = 0
    height: float = 0
    shapes: list[Shape] = field(default_factory=list)
    marks: list[Box] = field(default_factory=list)

    def add(self, *shapes: Shape) -> None:
        self.shapes += shapes

    def label(self, box: Box, text: str, color: str = "ink") -> None:
        """Centre `text` in `box`, as large as fits."""
        size = min(13, box.h * 0.52, (box.w - 4) / (LETTER * max(1, len(text))))
        self.add(Text(box.x + box.w / 2, box.y + box.h / 2, text, size, color, "middle"))

    def write(self, text: str, size: float = 12, color: str = "ink", bold: bool = False) -> None:
        """Add a paragraph at the bottom."""
        for line in textwrap.wrap(text, int(self.width / (LETTER * size))):
            self.add(Text(0, self.height + size * 0.8, line, size, color, bold=bold))
            self.height += size * 1.55

    def place(self, other: Scene, x: float, y: float) -> None:
        """Draw another scene with its corner at `x`, `y`, and grow to hold it."""
        self.shapes += (_moved(shape, x, y) for shape in other.shapes)
        self.marks += (mark._replace(x=mark.x + x, y=mark.y + y) for mark in other.marks)
        self.width, self.height = max(self.width, x + other.width), max(self.height, y + other.height)

    def marked(self, styles: Mapping[str, Style]) -> list[Box]:
        """The boxes with these keys, restyled."""
        boxes: dict[str, list[Box]] = {key: [] for key in styles}
        for shape in self.shapes:
            if isinstance(shape, Box) and shape.key in styles:
                boxes[shape.key].append(shape._replace(style=styles[shape.key], key=""))
        return [box for found in boxes.values() for box in found]

    def svg(self, theme: Theme | None = None) -> str:
        """A picture on its own paper, or with no `theme` one that takes its colours from the widget around it."""
        margin = 14 if theme else 2
        w, h = self.width + 2 * margin, self.height + 2 * margin
        paper = [Box(-margin, -margin, w, h, Style(stroke="paper", width=0))] if theme else []

        def layer(shapes: Iterable[Shape], *kinds: type) -> str:
            """Shapes that look alike share a group, which halves the text and the browser's work."""
            groups: dict[str, list[str]] = {}
            for shape in shapes:
                if isinstance(shape, kinds):
                    groups.setdefault(_look(shape, theme), []).append(_element(shape, theme))
            return "".join(f"<g {look}>{''.join(elements)}</g>" for look, elements in groups.items())

        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{w:.0f}" height="{h:.0f}" font-family="{FONT}" '
            f'viewBox="{-margin} {-margin} {w:.0f} {h:.0f}">'
            f"{layer(paper, Box)}{layer(self.shapes, Raster)}{layer(self.shapes, Box)}"
            f'<g pointer-events="none"><g class="marks">{layer(self.marks, Box)}</g>'
            f"{layer(self.shapes, Lines, Text)}</g></svg>"
        )


def key(side: str, index: Sequence[int]) -> str:
    """The name of a cell in the picture, such as `in:-1,3`."""
    return f"{side}:{','.join(map(str, index))}"


def _moved(shape: Shape, x: float, y: float) -> Shape:
    if isinstance(shape, Lines):
        return shape._replace(segments=[(a + x, b + y, c + x, d + y) for a, b, c, d in shape.segments])
    if isinstance(shape, Raster):
        return shape._replace(box=shape.box._replace(x=shape.box.x + x, y=shape.box.y + y))
    return shape._replace(x=shape.x + x, y=shape.y + y)


@cache
def paint(name: str | None, share: float, theme: Theme | None) -> str:
    """A colour mixed into the paper: `#rrggbb` in a theme, else CSS that follows the page."""
    if name is None:
        return "none"
    if theme is None:
        color = f"var(--tl-{name})"
        return color if share == 1 else f"color-mix(in srgb,{color} {share:.0%},var(--tl-paper))"
    paper, ink = (bytes.fromhex(palette(theme)[key][1:]) for key in ("paper", name))
    return "#" + bytes(round(a + (b - a) * share) for a, b in zip(paper, ink)).hex()


def attributes(style: Style, theme: Theme | None = None) -> dict[str, str]:
    """A style as SVG attributes."""
    found = {"fill": paint(style.fill, style.share, theme)}
    if style.width:
        found["stroke"] = paint(style.stroke, 1, theme)
    if style.width not in (0, 1):
        found["stroke-width"] = f"{style.width:g}"
    return found | ({"stroke-dasharray": "3 2"} if style.dashed else {})


def shares(values: Array) -> Array:
    """Where each value lies between the least finite one (0) and the greatest (1). NaN gives 0."""
    halves = values.astype(np.float64) / 2  # so that the difference of two finite values is finite
    finite = halves[np.isfinite(halves)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    return np.nan_to_num(np.clip((halves - low) / (high - low), 0, 1)) if high > low else np.full(values.shape, 0.4)


def png_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "png", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _look(shape: Shape, theme: Theme | None) -> str:
    if isinstance(shape, Text):
        font = f'font-size="{shape.size:.3g}" text-anchor="{shape.anchor}"' + ' font-weight="600"' * shape.bold
        return f'{font} fill="{paint(shape.color, 1, theme)}"'
    if isinstance(shape, Lines):
        return _style(Style(None, 1, shape.color, shape.width), theme)
    return _style(shape.style, theme) if isinstance(shape, Box) else ""


def _element(shape: Shape, theme: Theme | None) -> str:
    if isinstance(shape, Text):
        return f'<text x="{shape.x:.4g}" y="{shape.y + 0.35 * shape.size:.4g}">{escape(shape.text)}</text>'
    if isinstance(shape, Lines):
        path = "".join(f"M{a:.4g} {b:.4g}L{c:.4g} {d:.4g}" for a, b, c, d in shape.segments)
        return f'<path d="{path}"/>'
    box = shape.box if isinstance(shape, Raster) else shape
    place = f'x="{box.x:.4g}" y="{box.y:.4g}" width="{box.w:.4g}" height="{box.h:.4g}"'
    place += f' data-key="{escape(box.key)}"' if box.key and not theme else ""
    if isinstance(shape, Raster):
        grey = Image.fromarray(np.round(255 * shares(shape.values)).astype(np.uint8))
        return f'<image {place} preserveAspectRatio="none" href="{png_url(grey)}"/>'
    return f'<rect {place} rx="3"/>'


@cache
def _style(style: Style, theme: Theme | None) -> str:
    return " ".join(f'{name}="{value}"' for name, value in attributes(style, theme).items())
