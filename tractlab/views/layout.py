"""`show_layout`: a tensor above its memory in NCHW, NHWC and PHWC4."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import traitlets
from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError, TractlabError
from tractlab.core.text import dims, frame
from tractlab.core.view import Shape
from tractlab.device.registry import available_devices, find_device
from tractlab.runtime.pooling import Pool
from tractlab.views import layout_scene
from tractlab.views.figure import Drawing
from tractlab.views.layout_measure import measure
from tractlab.views.layout_memory import LAYOUTS, OVERLAYS, THREADS, Tensor, reads
from tractlab.views.layout_scene import Traffic
from tractlab.views.pool_input import is_shape
from tractlab.views.scene import Scene, attributes, key

if TYPE_CHECKING:
    import pandas as pd

MAX_ELEMENTS = 2**40
LINE_BYTES = (32, 64, 128)

_OVERLAID = {
    "window": "one window",
    "threads_width": f"{THREADS} threads, one output each, along the width",
    "threads_channels": f"{THREADS} threads, one output each, across the channels",
}


def show_layout(
    shape: Any = (1, 6, 4, 4),
    pool: Pool | None = None,
    *,
    dtype: DTypeLike | None = None,
    overlay: str = "window",
    at: Sequence[int] = (0, 0, 0, 0),
    index: str = "",
    transpose: Sequence[int] = (),
    line_bytes: int = 64,
    device: str = "auto",
) -> LayoutView:
    """Show where the elements of a tensor lie in memory, and what a pool must fetch in each layout.

    `shape` is NCHW or CHW, unless `pool` has its channels last; an array or a pool node of a model gives its own.
    `overlay` is `"none"`, `"window"`, `"threads_width"` or `"threads_channels"`, and starts at the element `at`.
    `index`, such as `":, 1:3, ::2"`, and then `transpose` make a view.
    """
    pool = getattr(pool, "pool", pool) or getattr(shape, "pool", None) or Pool("max", 3, 2, "same")
    if not (isinstance(pool, Pool) and pool.axes.spatial == 2):
        raise ArgumentError(f"pool must be a 2-D tl.Pool, got {pool!r:.80}")
    try:
        element = np.dtype(getattr(shape, "dtype", "float32") if dtype is None else dtype)
    except TypeError as error:
        raise ArgumentError(f"{error}; pass a NumPy type, such as dtype='float32'") from error
    if element.kind not in "biuf":
        raise ArgumentError(f"dtype must be a type of real numbers, got {element}")
    sizes = getattr(shape, "shape", shape)
    if not (is_shape(sizes) and len(sizes) in (3, 4) and min(sizes) > 0):
        raise ArgumentError(f"shape must be (N, C, H, W) or (C, H, W), each 1 or more, got {sizes!r:.80}")
    logical = replace(pool.axes, batched=len(sizes) == 4).canonical([*map(int, sizes)], 1)
    if math.prod(logical) > MAX_ELEMENTS:
        raise ArgumentError(f"shape {dims(logical)} has over {MAX_ELEMENTS:,} elements; show a smaller one")
    if not (isinstance(index, str) and is_shape(transpose)):
        raise ArgumentError("index is text, such as ':, 1:3', and transpose is a tuple, such as (0, 2, 3, 1)")
    if not (is_shape(at) and len(at) == 4):
        raise ArgumentError(f"at must be an index (n, c, h, w), got {at!r:.80}")
    settings = {"overlay": overlay, "index": index, "transpose": ", ".join(map(str, transpose)), "at": [*map(int, at)]}
    return LayoutView(replace(pool, layout="NCHW"), logical, element, settings | {"line_bytes": line_bytes}, device)


class LayoutView(Drawing):
    """`timings` is the table from the last measurement, if there was one."""

    script = "layout.js"
    styles = ("scene.css",)

    settings: "traitlets.Dict[str, Any]" = traitlets.Dict().tag(sync=True)
    frame: "traitlets.Dict[str, Any]" = traitlets.Dict().tag(sync=True)
    problem = traitlets.Unicode().tag(sync=True)
    device = traitlets.Unicode().tag(sync=True)

    def __init__(self, pool: Pool, shape: Shape, dtype: np.dtype[Any], settings: dict[str, Any], device: str) -> None:
        self.pool, self._shape, self._dtype = pool, shape, dtype
        self.timings: "pd.DataFrame | None" = None
        super().__init__(settings=settings, frame=self._draw(settings), device=str(device))
        self.observe(self._changed, "settings")

    def table(self) -> "pd.DataFrame":
        """Per layout: the strides and first offset in elements, and what the overlay fetches."""
        tensor = self._tensor
        rows = [
            {
                "layout": traffic.layout,
                "shape": tensor.seen,
                "strides": tensor.strides(traffic.layout),
                "offset": tensor.start(traffic.layout),
                "size_bytes": tensor.size(traffic.layout) * tensor.dtype.itemsize,
                "cells_read": traffic.offsets.size,
                "cache_lines": traffic.lines.size,
                "used_percent": 100 * traffic.used,
            }
            for traffic in self._traffic
        ]
        return frame(rows)

    def measure(self, device: str | None = None, budget: float = 0.5) -> "pd.DataFrame":
        """Time the pool in each layout, and the conversions, on a whole tensor of the shape that is shown."""
        self.timings = measure(self.pool, self._tensor.seen, self._dtype, find_device(device or self.device), budget)
        return self.timings

    def answer_measure(self, device: str) -> Any:
        return self.measure(device).fillna(0).to_dict("records")

    def answer_devices(self) -> list[str]:
        return [device.name for device in available_devices()]

    def __repr__(self) -> str:
        return f"<LayoutView of {dims(self._tensor.seen)} {self._dtype} in {', '.join(LAYOUTS)}>"

    def scene(self) -> Scene:
        scene = Scene()
        scene.place(self._scene, 0, 0)
        scene.write(self.frame["caption"], 11, "muted")
        return scene

    def _changed(self, change: Any) -> None:
        with self.hold_sync():
            try:
                self.frame, self.problem = self._draw(self.settings), ""
            except TractlabError as error:
                self.problem = str(error)

    def _draw(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Everything that the browser shows, hover included. Nothing is kept unless all of it works."""
        overlay, line_bytes = settings["overlay"], settings["line_bytes"]
        for name, known in (("overlay", OVERLAYS), ("line_bytes", LINE_BYTES)):
            if settings[name] not in known:
                raise ArgumentError(f"{name} {settings[name]!r} is unknown; use one of {', '.join(map(str, known))}")
        tensor = Tensor.parse(self._shape, self._dtype, settings["index"], settings["transpose"])
        at = tuple(max(0, min(int(i), size - 1)) for i, size in zip(settings["at"], tensor.seen))
        sources = reads(tensor, self.pool, overlay, at)
        traffic = [Traffic.of(tensor, layout, sources, line_bytes) for layout in LAYOUTS]
        self._scene, drawn = layout_scene.draw(tensor, at, traffic)
        self._tensor, self._traffic = tensor, traffic
        caption = f"Outlined: the reads of {_OVERLAID.get(overlay)}, for {self.pool!r}.".replace(", layout='NCHW'", "")
        return {
            "svg": self._scene.svg(),
            "marks": {name: attributes(style) for name, style in layout_scene.MARKS.items()},
            "elements": {key("x", source): (tensor.story(source), tensor.index(source)) for source in drawn},
            "at": at,
            "chosen": key("x", tensor.source(at)),
            "shape": tensor.seen,
            "caption": "" if overlay == "none" else caption,
        }
