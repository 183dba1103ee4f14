"""What has been kept: list it, open it, export it, clear it."""

import csv
import operator
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import pandas as pd

from tractlab.core.errors import ArgumentError
from tractlab.device import store
from tractlab.device.store import Entry, StoreError
from tractlab.measure.result import Result
from tractlab.runtime.operands import forget_calls
from tractlab.tuning.result import TIME_COLUMNS, Tuning, times_us
from tractlab.tuning.work import About, knobs_text

_COLUMNS = ["device", "hardware", *About._fields, "knobs", *TIME_COLUMNS, "kept_at", "driver", "source"]
_FORMULA_STARTS = ("=", "+", "-", "@")


class Tunings(Result):
    """The entries of a store, as they were when it was opened. `tunings[row]` is a whole `Tuning`."""

    def __init__(self, path: Path) -> None:
        self.path, self._entries = path, store.read(path)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Tuning]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, row: int) -> Tuning:
        entry = self._entry(row)
        try:
            return Tuning.from_entry(entry)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise StoreError(f"row {row} of {self.path} is damaged ({error!r}); remove it with .clear({row})") from None

    def table(self) -> pd.DataFrame:
        """Per kept winner: where and what it is for, its knobs, its time and those of its yardsticks."""
        return pd.DataFrame([self._row(row, entry) for row, entry in enumerate(self._entries)], columns=_COLUMNS)

    def clear(self, *rows: int) -> None:
        """Remove these rows of the table from the store, or all of them."""
        keys = [entry.key for entry in (map(self._entry, rows) if rows else self._entries)]
        if keys:
            store.change(self.path, remove=keys)
            forget_calls()
        self._entries = store.read(self.path)

    def export(self, path: str | PathLike[str]) -> None:
        """Write the table to a `.csv` file, or add every entry whole to a `.sqlite` file that `tl.tunings` opens."""
        target = Path(path).expanduser()
        if target.suffix.lower() == ".sqlite":
            store.change(target, add=self._entries)
        elif target.suffix.lower() == ".csv":
            table = self.table().map(_as_text)
            try:
                table.to_csv(target, index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise ArgumentError(f"cannot write {target}: {error}") from None
        else:
            raise ArgumentError(f"cannot export to {target.name!r}; name a .csv or a .sqlite file")

    def _entry(self, row: int) -> Entry:
        try:
            return self._entries[operator.index(row)]
        except IndexError, TypeError:
            raise ArgumentError(f"there is no row {row!r}; the store has {len(self)}, numbered from 0") from None

    def _row(self, row: int, entry: Entry) -> list[object]:
        key = entry.key
        try:
            tuning = self[row]
        except StoreError:
            facts: list[object] = ["", "damaged", "", "", "", "", *times_us(None)]
        else:
            assert tuning.best
            facts = [*tuning.about, knobs_text(tuning.best.knobs), *times_us(tuning)]
        return [key.device, key.hardware, *facts, entry.kept_at, key.driver, key.source]

    def _headline(self) -> str:
        return f"{len(self)} kept in {self.path.name}"

    def _preview(self) -> pd.DataFrame:
        return self.table()[["device", "name", "work", "shape", "dtype", "knobs", "time_us", "default_us"]]


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, quoted or not."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
