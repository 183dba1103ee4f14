"""What every measurement shows: a headline over a table."""

from abc import ABC, abstractmethod
from html import escape
from typing import TYPE_CHECKING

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
        rows = self._preview().to_html(max_rows=_SHOWN_ROWS, float_format=_number, na_rep="", index=False, border=0)
        # In a narrow window a wide table should scroll, not squeeze its words into columns.
        rows = rows.replace("<td>", '<td style="white-space:nowrap">')
        return f"<div><p>{escape(self._headline())}</p>{rows}</div>"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
