"""What every measurement shows: a headline over a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


_SHOWN_ROWS = 14


class Result(ABC):
    @abstractmethod
    def table(self) -> "pd.DataFrame": ...

    @abstractmethod
    def _headline(self) -> str: ...

    def _preview(self) -> "pd.DataFrame":
        """The rows and columns most worth a glance."""
        return self.table()

    def __repr__(self) -> str:
        rows = self._preview().to_string(max_rows=_SHOWN_ROWS, max_colwidth=48, float_format=_number, index=False)
        return f"{self._headline()}\n{rows}"

    def _repr_html_(self) -> str:
        rows = self._preview().to_html(max_rows=_SHOWN_ROWS, float_format=_number, index=False, border=0)
        return f"<div><p>{escape(self._headline())}</p>{rows}</div>"


def frame(rows: Iterable[Any], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """pandas is imported here, since that takes longer than drawing a graph."""
    import pandas as pd

    return pd.DataFrame(list(rows), columns=list(columns) if columns else None)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def clipped(name: str, length: int) -> str:
    """The last `length` characters at most, where names differ, and none that XML forbids."""
    short = name if len(name) <= length else f"…{name[1 - length :]}"
    return "".join(letter if letter.isprintable() else "?" for letter in short)
