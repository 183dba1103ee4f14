"""A scene as a matplotlib figure, a file or an animation. matplotlib is imported only when one is asked for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from PIL import Image

from tractlab.core.theme import Theme
from tractlab.measure.files import writing
from tractlab.views.scene import Box, Lines, Raster, Scene, Shape, Text, paint, shares
from tractlab.views.widget import Widget

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARGIN = 14
_FRAME_MS = 500
# DejaVu Sans, which every matplotlib has, is wider than the fonts that scenes are laid out for.
_NARROWER = 0.9


class Drawing(Widget):
    """A widget whose picture is a `Scene`."""

    formats: ClassVar[tuple[str, ...]] = (".svg", ".png", ".pdf")

    def scene(self) -> Scene:
        """The picture as it stands, with its captions."""
        raise NotImplementedError

    def picture(self) -> str:
        return self.scene().svg("light")

    def figure(self, theme: Theme = "light") -> "Figure":
        """The picture as a matplotlib figure."""
        return figure(self.scene(), theme)

    def save(self, path: str | os.PathLike[str], theme: Theme = "light") -> Path:
        """Write the picture in the format that the file's suffix names."""
        with writing(path, *self.formats) as file:
            self._write(file, theme)
        return file

    def _write(self, path: Path, theme: Theme) -> None:
        if path.suffix.lower() == ".svg":
            path.write_text(self.scene().svg(theme), "utf-8")
        else:
            self.figure(theme).savefig(path, dpi=144)


def figure(scene: Scene, theme: Theme) -> "Figure":
    """One unit of the scene is one point."""
    from tractlab.measure.charts import Chart

    width, height = scene.width + 2 * _MARGIN, scene.height + 2 * _MARGIN
    result = Chart(figsize=(width / 72, height / 72), dpi=72, facecolor=paint("paper", 1, theme))
    axes = result.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.set(xlim=(-_MARGIN, width - _MARGIN), ylim=(height - _MARGIN, -_MARGIN))
    for shape in (*scene.shapes, *scene.marks):
        _artist(axes, shape, theme)
    return result


def animate(path: Path, scene: Scene, steps: Iterable[Scene], theme: Theme) -> None:
    """Write a GIF of `scene` with each of `steps` in turn drawn over it."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas: Any = FigureCanvasAgg(figure(scene, theme))
    canvas.draw()
    still, axes = canvas.copy_from_bbox(canvas.figure.bbox), canvas.figure.axes[0]

    def frames() -> Iterator[Image.Image]:
        for step in steps:
            canvas.restore_region(still)
            for shape in (*step.marks, *_covered(scene, step.marks), *step.shapes):
                axes.draw_artist(artist := _artist(axes, shape, theme))
                artist.remove()
            yield (
                Image.fromarray(np.array(canvas.buffer_rgba()))
                .convert("RGB")
                .quantize(method=Image.Quantize.FASTOCTREE)
            )

    first, *rest = frames()
    first.save(path, save_all=True, append_images=rest, duration=_FRAME_MS, loop=0)


def _covered(scene: Scene, marks: list[Box]) -> Iterator[Shape]:
    """The text and lines that these marks would hide."""
    for shape in scene.shapes:
        if isinstance(shape, Text | Lines):
            x, y = (shape.x, shape.y) if isinstance(shape, Text) else shape.segments[0][:2]
            if any(mark.x <= x <= mark.x + mark.w and mark.y <= y <= mark.y + mark.h for mark in marks):
                yield shape


def _artist(axes: "Axes", shape: Shape, theme: Theme) -> Any:
    from matplotlib.collections import LineCollection
    from matplotlib.patches import FancyBboxPatch

    if isinstance(shape, Text):
        align = {"start": "left", "middle": "center", "end": "right"}[shape.anchor]
        font: dict[str, Any] = {"size": shape.size * _NARROWER, "weight": "bold" if shape.bold else "normal"}
        color, y = paint(shape.color, 1, theme), shape.y + 0.33 * shape.size
        return axes.text(shape.x, y, shape.text, color=color, ha=align, parse_math=False, **font)
    if isinstance(shape, Lines):
        segments, color = [(line[:2], line[2:]) for line in shape.segments], paint(shape.color, 1, theme)
        return axes.add_collection(LineCollection(segments, colors=color, linewidths=shape.width), autolim=False)
    if isinstance(shape, Raster):
        x, y, w, h, *_ = shape.box
        return axes.imshow(shares(shape.values), "gray", vmin=0, vmax=1, aspect="auto", extent=(x, x + w, y + h, y))
    x, y, w, h, style, _ = shape
    patch = FancyBboxPatch((x, y), w, h, "round,pad=0,rounding_size=3", linestyle="--" if style.dashed else "-")
    patch.set(facecolor=paint(style.fill, style.share, theme), edgecolor=paint(style.stroke, 1, theme), lw=style.width)
    return axes.add_artist(patch)
