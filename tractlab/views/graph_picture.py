"""A scene as a static SVG, folded into columns so that a tall graph fits a page."""

import math
from bisect import bisect_right
from collections.abc import Collection
from html import escape
from itertools import accumulate, pairwise

from tractlab.core import theme
from tractlab.core.text import clipped
from tractlab.views.graph_paint import Paint
from tractlab.views.graph_scene import Scene
from tractlab.views.scene import paint as mixed

MOST_BOXES = 400
"""A larger graph shows its first boxes, and says so."""

_PAGE_WIDTH, _HEADING, _GUTTER = 1100, 44, 30
_SHAPE = 1.5
"""The width over the height that folding aims for."""


def picture(scene: Scene, paint: Paint, title: str, blocked: Collection[str] = ()) -> str:
    (width, height), xs, ys = scene["box"], scene["x"], scene["y"]
    shown = sorted(range(len(ys)), key=ys.__getitem__)[:MOST_BOXES]
    tops = _folds(scene, shown)
    column = {box: bisect_right(tops, ys[box]) - 1 for box in shown}
    links = [link for link in scene["links"] if link[0] in column and column[link[0]] == column.get(link[1])]
    spans: list[list[int]] = [[] for _ in tops]
    for box in shown:
        spans[column[box]] += (xs[box] - width // 2, xs[box] + width // 2)
    for source, _, bends in links:
        spans[column[source]] += (x for x, _ in bends)
    lefts = list(accumulate((max(span) - min(span) + _GUTTER for span in spans), initial=_GUTTER))

    def moved(x: int, y: int, fold: int) -> tuple[int, int]:
        return x - min(spans[fold]) + lefts[fold], y - tops[fold] + _HEADING + height

    at = {box: moved(xs[box], ys[box], column[box]) for box in shown}
    paths = []
    for source, target, bends in links:
        ends = (at[source][0], at[source][1] + height // 2), (at[target][0], at[target][1] - height // 2)
        paths.append(_path([ends[0], *(moved(x, y, column[source]) for x, y in bends), ends[1]]))
    # A link to another column, and a widely shared one, ends in a short tick at each side.
    for edge in (*scene["stubs"], *(link[:2] for link in scene["links"] if column.get(link[0]) != column.get(link[1]))):
        paths += (f"M{at[b][0]} {at[b][1]}v{side * (height // 2 + 14)}" for b, side in zip(edge, (1, -1)) if b in at)
    parts = [f'<path d="{"".join(dict.fromkeys(paths))}" fill="none" stroke="{theme.palette()["muted"]}"/>']
    bottom = max((ys[box] for box in shown), default=0) + height
    for x, y, text in scene["labels"]:
        if y < bottom:
            x, y = moved(x, y, bisect_right(tops, y + height // 2 + 10) - 1)
            parts.append(f'<text x="{x}" y="{y + 4}">{escape(clipped(text, 26))}</text>')
    parts += (_box(scene, paint, box, *at[box], scene["names"][box] in blocked) for box in shown)
    across, down = max(lefts[-1], 480), max((y for _, y in at.values()), default=0) + height + 10
    scale = min(1.0, _PAGE_WIDTH / across)
    heading = title + (f" (the first {len(shown)} of {len(ys):,} boxes)" if len(shown) < len(ys) else "")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {across} {down}" width="{round(across * scale)}" '
        f'font-family="{theme.FONT}" font-size="11" fill="{theme.palette()["ink"]}">'
        f'<rect width="{across}" height="{down}" fill="{theme.palette()["paper"]}"/>'
        f'<text x="{_GUTTER}" y="{_HEADING - 8}" font-size="{min(32, round(14 / scale))}">'
        f"{escape(clipped(heading, 120))}</text>"
        f"{''.join(parts)}</svg>"
    )


def _folds(scene: Scene, shown: list[int]) -> list[int]:
    """The height at which each column starts: near equal shares, and where the fewest links are broken."""
    xs, ys = scene["x"], scene["y"]
    rows = sorted({ys[box] for box in shown})
    if not rows:
        return []
    across = max(xs[box] for box in shown) - min(xs[box] for box in shown) + scene["box"][0] + _GUTTER
    count = max(1, min(len(rows) // 8, round(math.sqrt(_SHAPE * (rows[-1] - rows[0]) / across))))
    inside = set(shown)
    spans = [(ys[source], ys[target]) for source, target, _ in scene["links"] if source in inside]
    length = len(rows) // count

    def best(near: int) -> int:
        options = range(near - length // 4, near + length // 4 + 1)
        return rows[min(options, key=lambda row: (sum(a < rows[row] <= b for a, b in spans), abs(row - near)))]

    return [rows[0], *(best(len(rows) * fold // count) for fold in range(1, count))]


def _path(points: list[tuple[int, int]]) -> str:
    curves = (
        f"V{y}" if x == x0 else f"c0 {(y - y0) // 2} {x - x0} {(y - y0) // 2} {x - x0} {y - y0}"
        for (x0, y0), (x, y) in pairwise(points)
    )
    return f"M{points[0][0]} {points[0][1]}{''.join(curves)}"


def _box(scene: Scene, paint: Paint, box: int, x: int, y: int, blocked: bool) -> str:
    width, height = scene["box"]
    color, tag = ("red", "cannot run") if blocked else (paint["colors"][box], paint["tags"][box])
    left, corner = x - width // 2, height // 2 if scene["ends"][box] else 7
    fill, stroke = (mixed(color, share, "light") for share in (paint["shares"][box], 1))
    note = tag or scene["notes"][box]
    return (
        f'<g transform="translate({left} {y - height // 2})">'
        f'<rect width="{width}" height="{height}" rx="{corner}" fill="{fill}" stroke="{stroke}"/>'
        f'<text x="12" y="17" font-size="14">{escape(clipped(scene["titles"][box], 18))}</text>'
        f'<text x="12" y="31">{escape(clipped(note, 23))}</text></g>'
    )
