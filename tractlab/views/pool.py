"""`show_pool`: a pool's windows on real values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import traitlets

from tractlab.core.errors import ArgumentError, TractlabError
from tractlab.core.text import dims, frame
from tractlab.core.theme import Theme
from tractlab.core.view import Shape
from tractlab.core.window import Window
from tractlab.runtime.pooling import Pool
from tractlab.views import pool_scene
from tractlab.views.figure import Drawing, animate
from tractlab.views.pool_calls import equivalents
from tractlab.views.pool_input import Input, read_input
from tractlab.views.pool_part import Part
from tractlab.views.scene import Scene, attributes, key

if TYPE_CHECKING:
    import pandas as pd

MAX_WINDOW = 2**16
"""The longest window, after dilation, along one axis."""

_WIDTH = 720


def show_pool(
    pool: Any, x: Any = None, *, beside: Pool | None = None, mode: str = "values", batch: int = 0, channel: int = 0
) -> PoolView:
    """Show how a `Pool`, or a pool node of a model, slides over `x`.

    `x` is an array or a shape in the pool's layout, the spatial axes alone, or an image or its path. A node brings its
    own shape. `beside` is a second pool to compare with. `mode` is `"values"`, `"coverage"` or `"regions"`.
    """
    if not isinstance(pool, Pool):
        from tractlab.runtime.network import pool_and_shape  # It loads onnx, which a bare pool has no use for.

        pool, x = pool_and_shape(pool, x)
    if beside is not None and not (isinstance(beside, Pool) and beside.layout == pool.layout):
        raise ArgumentError(f"beside must be a tl.Pool with layout {pool.layout}, got {beside!r:.80}")
    source = read_input((7,) * pool.axes.spatial if x is None else x, pool.axes)
    return PoolView([pool] if beside is None else [pool, beside], source, mode=mode, batch=batch, channel=channel)


class PoolView(Drawing):
    """`pool` and `beside` are the last settings that worked."""

    script = "pool.js"
    styles = ("scene.css",)
    formats = (*Drawing.formats, ".gif")

    settings: "traitlets.Dict[str, Any]" = traitlets.Dict().tag(sync=True)
    cursor: "traitlets.List[int]" = traitlets.List().tag(sync=True)
    frame: "traitlets.Dict[str, Any]" = traitlets.Dict().tag(sync=True)
    problem = traitlets.Unicode().tag(sync=True)

    def __init__(self, pools: Sequence[Pool], source: Input, **choices: Any) -> None:
        self._input, self._pools = source, list(pools)
        self._shape = pools[0].axes.arrange(source.shape)
        settings = {"pools": [_controls(pool, pool.window(self._shape)) for pool in pools], **choices}
        cursor = [0] * pools[0].axes.spatial
        super().__init__(settings=settings, cursor=cursor, frame=self._draw(pools, settings, cursor))
        self.observe(self._changed, ["settings", "cursor"])

    @property
    def pool(self) -> Pool:
        return self._pools[0]

    @property
    def beside(self) -> Pool | None:
        return self._pools[1] if len(self._pools) > 1 else None

    def table(self) -> "pd.DataFrame":
        """The geometry of each axis, as the kernels see it. Pool B is the one `beside`."""
        columns = ("size", "kernel", "stride", "dilation", "before", "after", "overhang", "out")
        rows = [
            (which, name, *(getattr(axis, column) for column in columns), len(axis.interior))
            for which, part in zip("AB", self._parts)
            for name, axis in zip(part.names, part.window)
        ]
        return frame(rows, ["pool", "axis", *columns, "interior"])

    def __repr__(self) -> str:
        return f"<PoolView of {' beside '.join(map(repr, self._pools))} on {dims(self._shape)}>"

    def _changed(self, change: Any) -> None:
        if change["name"] == "cursor" and all(self._at(part) in part.results for part in self._parts):
            return
        with self.hold_sync():
            try:
                pools = [_configured(self.pool, controls) for controls in self.settings["pools"]]
                self.frame, self.problem = self._draw(pools, self.settings, self.cursor), ""
            except TractlabError as error:
                self.problem = str(error)

    def _draw(self, pools: Sequence[Pool], settings: dict[str, Any], cursor: Sequence[int]) -> dict[str, Any]:
        """Everything that the browser shows, hover included. Nothing is kept unless all of it works."""
        if settings["mode"] not in pool_scene.MODES:
            raise ArgumentError(f"mode {settings['mode']!r} is unknown; use one of {', '.join(pool_scene.MODES)}")
        for name, size in zip(("batch", "channel"), self._input.shape):
            if settings[name] not in range(size):
                raise ArgumentError(f"{name} must be from 0 to {size - 1}, got {settings[name]!r}")
        plane = self._input.plane(int(settings["batch"]), int(settings["channel"]))
        parts = [Part.around(pool, plane, cursor) for pool in pools]
        if any(axis.extent > MAX_WINDOW for part in parts for axis in part.window):
            raise ArgumentError(f"a window longer than {MAX_WINDOW:,} cells cannot be shown; use a smaller kernel")
        width = _WIDTH if len(parts) == 1 or plane.ndim != 2 else _WIDTH / 2 - 10
        scenes = [pool_scene.draw(part, settings["mode"], width) for part in parts]
        self._pools, self._parts, self._scenes = list(pools), parts, scenes
        return {
            "shape": self._input.shape,
            "made_up": self._input.values is None,
            "marks": {name: attributes(style) for name, style in pool_scene.MARKS.items()},
            "panels": [self._panel(part, scene) for part, scene in zip(parts, scenes)],
        }

    def _panel(self, part: Part, scene: Scene) -> dict[str, Any]:
        axes = [
            {"name": name, "out": s.axis.out, "before": s.axis.before, "after": s.axis.after}
            | {"taps": s.taps, "feeds": {p: [o for o in s.outputs if o in fed] for p, fed in s.feeds.items()}}
            for name, s in zip(part.names, part.stretches)
        ]
        return {
            "title": self._title(part),
            "svg": scene.svg(),
            "axes": axes,
            "stories": {key("in", cell): part.story(cell) for cell in part.cells()}
            | {key("out", at): result.story for at, result in part.results.items()},
            "winners": {key("out", at): key("in", r.winner) for at, r in part.results.items() if r.winner},
            "formulas": part.formulas(),
            "notes": part.notes(),
            "calls": [call._asdict() for call in equivalents(part.pool, part.window)],
        }

    def _title(self, part: Part) -> str:
        shapes = f"{dims(self._shape)} → {dims(part.pool.output_shape(self._shape))}"
        return f"{part.pool!r}: ".replace(", layout='NCHW'", "") + shapes.replace(" ", "\N{NO-BREAK SPACE}")

    def _at(self, part: Part) -> Shape:
        return tuple(min(o, out - 1) for o, out in zip(self.cursor, part.window.out))

    def scene(self) -> Scene:
        scene = self._still()
        # The marks of a window would hide the counts of a coverage map.
        if self.settings["mode"] != "coverage":
            scene.place(self._step([self._at(part) for part in self._parts]), 0, 0)
        return scene

    def _columns(self) -> Iterator[tuple[Part, Scene, float, float]]:
        """Each pool's grids and captions with room left for its story, and where that column goes."""
        beside = len(self._parts) > 1 and self._parts[0].window.rank == 2
        x = y = 0.0
        for part, grids in zip(self._parts, self._scenes):
            column = Scene(_WIDTH / 2 - 10 if beside else max(560, grids.width))
            column.write(self._title(part), 12, bold=True)
            column.place(grids, 0, max(column.height, 56 * beside) + 8)
            for line in (*["The values are made up."] * self.frame["made_up"], *part.notes(), *part.formulas()):
                column.write(line, 11, "muted")
            column.height += _story_room(column.width)
            yield part, column, x, y
            x, y = (x + column.width + 20, 0) if beside else (0, y + column.height + 12)

    def _still(self) -> Scene:
        scene = Scene()
        for _, column, x, y in self._columns():
            scene.place(column, x, y)
        return scene

    def _step(self, outputs: Sequence[Shape]) -> Scene:
        """The marks and the story of one output of each pool, to lay over `_still`."""
        scene = Scene()
        for (part, column, x, y), at in zip(self._columns(), outputs):
            if at in part.results:
                step = Scene(column.width, column.height - _story_room(column.width) + 6)
                step.marks = column.marked(pool_scene.marks(part, at))
                step.write(part.results[at].story)
                scene.place(step, x, y)
        return scene

    def _write(self, path: Path, theme: Theme) -> None:
        if path.suffix.lower() != ".gif":
            return super()._write(path, theme)
        walk = sorted({at for part in self._parts for at in part.results}) or [()]
        return animate(path, self._still(), (self._step([at] * len(self._parts)) for at in walk), theme)


def _story_room(width: float) -> float:
    return 6 + 19 * math.ceil(1100 / width)


def _controls(pool: Pool, window: Window) -> dict[str, Any]:
    per_axis = ("kernel", "stride", "dilation", "before", "after")
    return {
        "kind": pool.kind,
        "padding": pool.padding if isinstance(pool.padding, str) else "explicit",
        "ceil_mode": bool(pool.ceil_mode),
        "count_include_pad": bool(pool.count_include_pad),
        "p": float(pool.p),
        **{name: [getattr(axis, name) for axis in window] for name in per_axis},
    }


def _configured(pool: Pool, controls: dict[str, Any]) -> Pool:
    """`pool` with the settings of the controls. Those that its kind ignores go back to their defaults."""
    kind, pads = controls["kind"], tuple(zip(controls["before"], controls["after"]))
    return replace(
        pool,
        **{name: controls[name] for name in ("kind", "kernel", "stride", "dilation", "ceil_mode")},
        padding=pads if controls["padding"] == "explicit" else controls["padding"],
        count_include_pad=controls["count_include_pad"] and kind == "avg",
        p=controls["p"] if kind == "lp" else 2,
        indices=pool.indices and kind == "max",
    )
