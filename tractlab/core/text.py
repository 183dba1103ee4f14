"""How shapes, sizes and tables are written in messages and reprs."""

from collections.abc import Iterable, Mapping
from html import escape


def dims(shape: Iterable[object]) -> str:
    """`1x3x224x224`, with `?` for an unknown size."""
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def size_text(nbytes: float) -> str:
    """`12.3 MB`."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"


def card(title: str, facts: Mapping[str, object]) -> str:
    """A titled list of facts as HTML, all of it escaped."""
    rows = "".join(
        f'<tr><th style="text-align:left">{escape(name)}</th><td style="text-align:left">{escape(str(fact))}</td></tr>'
        for name, fact in facts.items()
    )
    return f"<div><b>{escape(title)}</b><table>{rows}</table></div>"
