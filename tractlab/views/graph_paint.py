"""The colour of each box, with its legend."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from tractlab.core import theme
from tractlab.measure.families import FAMILIES, family
from tractlab.views.graph_scene import Box

_PALE, _FAINT, _STRONGEST = 0.16, 0.04, 0.55


class Paint(TypedDict):
    """Per box, a colour of the theme, its share against the paper, and a short tag. `bold` adds to it from afar."""

    title: str
    colors: list[str]
    shares: list[float]
    tags: list[str]
    bold: float
    legend: list[tuple[str, str, float]]


def by_op(boxes: Sequence[Box]) -> Paint:
    paint = by_category("Op", [None if box.end else family(box.title) for box in boxes], FAMILIES)
    return paint | {"tags": [""] * len(boxes)}


def by_category(title: str, labels: Sequence[str | None], colors: Mapping[str, str] | None = None) -> Paint:
    """Without `colors`, categories take the theme's in alphabetical order. None leaves a box blank."""
    present = sorted({label for label in labels if label})
    hues = colors or {label: theme.SERIES[i % len(theme.SERIES)] for i, label in enumerate(present)}
    return Paint(
        title=title,
        colors=[hues[label] if label else "muted" for label in labels],
        shares=[_PALE if label else _FAINT for label in labels],
        tags=[label or "" for label in labels],
        bold=0.25,
        legend=[(label, hue, 2 * _PALE) for label, hue in hues.items() if label in present],
    )


def by_amount(
    title: str, amounts: Sequence[float | None], color: str, text: Callable[[float], str], least_top: float = 0
) -> Paint:
    """The larger, the stronger. The scale is a square root, so that one giant does not blank out the rest."""
    top = max([least_top, *(amount for amount in amounts if amount and amount < math.inf)])

    def share(amount: float) -> float:
        return round(_FAINT + (_STRONGEST - _FAINT) * (min(1, amount / top) ** 0.5 if top else amount > 0), 2)

    return Paint(
        title=title,
        colors=[color if amount else "muted" for amount in amounts],
        shares=[share(amount or 0) for amount in amounts],
        tags=["" if amount is None else text(amount) for amount in amounts],
        bold=0,
        legend=[(text(top * part), color, share(top * part)) for part in (1 / 16, 1 / 4, 1) if top],
    )
