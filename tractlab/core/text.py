"""How shapes, sizes and tables are written in messages and reprs."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def dims(shape: Iterable[object]) -> str:
    """`1x3x224x224`, with `?` for an unknown size. Named sizes get room, as in `batch x 10`."""
    sizes = ["?" if size is None else str(size) for size in shape]
    return (" x " if any(size[:1].isalpha() for size in sizes) else "x").join(sizes) or "scalar"


def size_text(nbytes: float) -> str:
    """`12.3 MB`."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"


def count_text(count: int, noun: str) -> str:
    """`1 step`, or `1,200 steps`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clipped(name: str, length: int) -> str:
    """The last `length` characters at most, where names differ, and none that XML forbids."""
    short = name if len(name) <= length else f"…{name[1 - length :]}"
    return "".join(letter if letter.isprintable() else "?" for letter in short)


def frame(rows: Iterable[Any], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """pandas is imported here, since that takes longer than drawing a graph."""
    import pandas as pd

    return pd.DataFrame(list(rows), columns=list(columns) if columns else None)


def card(title: str, facts: Mapping[str, object]) -> str:
    """A titled list of facts as HTML, all of it escaped."""
    row = '<tr><th style="text-align:left;white-space:nowrap">{}</th><td style="text-align:left">{}</td></tr>'
    rows = "".join(row.format(escape(name), escape(str(fact))) for name, fact in facts.items())
    return f"<div><b>{escape(title)}</b><table>{rows}</table></div>"
