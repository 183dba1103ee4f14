"""The tuning store: one SQLite file of winners, which `Device.knobs` consults. docs/tuning.md has its format.

`sqlite3` and `json` are imported only once there is a file, since most first calls find none.
"""

import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tractlab.core.errors import TractlabError, TractlabWarning
from tractlab.device.cache import cache_dir, digest
from tractlab.tasks.base import Task

if TYPE_CHECKING:
    import sqlite3

    from tractlab.device.base import Device, Knobs

VERSION = 1
_SCHEMA = """CREATE TABLE tunings (
    device TEXT NOT NULL, hardware TEXT NOT NULL, driver TEXT NOT NULL, source TEXT NOT NULL, task TEXT NOT NULL,
    knobs TEXT NOT NULL, kept_at TEXT NOT NULL, report TEXT NOT NULL,
    PRIMARY KEY (device, hardware, driver, source, task)
)"""
_KEY = "device, hardware, driver, source, task"
_LOOKUP_PATIENCE, _PATIENCE = 0.25, 30.0
"""The seconds to wait for another process's write: in a call that only wants its knobs, and otherwise."""

edition = 0
"""Counts this process's changes to the store, so that whatever was compiled before one can tell."""

_trying: "ContextVar[Mapping[Key, Knobs] | None]" = ContextVar("trying", default=None)


class StoreError(TractlabError):
    """A tuning store that cannot be read or written."""


class _Damaged(StoreError):
    pass


class Key(NamedTuple):
    """All that a winner depends on."""

    device: str
    hardware: str
    driver: str
    source: str
    task: str

    @classmethod
    def of(cls, device: "Device", task: Task, threads: int | None = None) -> Key:
        """What wins under a limit on CPU threads says nothing about another limit."""
        limit = None if threads == device.limits.get("threads") else threads and int(threads)
        api = device.name.partition(":")[0]
        return cls(api, device.description, device.version, device.fingerprint(task), digest(task, limit))


class Entry(NamedTuple):
    """A row. `knobs` and `report` are JSON."""

    key: Key
    knobs: str
    kept_at: str
    report: str


def store_path() -> Path:
    return cache_dir() / "tunings.sqlite"


def winner(device: "Device", task: Task, threads: int | None = None) -> "Knobs | None":
    """The knobs that were kept for this work, if any. Nothing that is wrong with the store raises here."""
    if (tried := _trying.get()) is not None:
        return tried.get(Key.of(device, task, threads))
    try:
        path = store_path()
        stat = path.stat()
        kept = _winners(path, stat.st_ino, stat.st_mtime_ns, stat.st_size, edition)
        text = kept.get(Key.of(device, task, threads)) if kept else None
        return None if text is None else parse_knobs(text)
    except OSError, StoreError, ValueError, AttributeError, TypeError:
        return None


@contextmanager
def trying(winners: "Mapping[Key, Knobs]") -> Iterator[None]:
    """Within this, and on this thread, these stand in for the whole store."""
    token = _trying.set(winners)
    try:
        yield
    finally:
        _trying.reset(token)


def parse_knobs(text: str) -> "Knobs":
    import json

    return with_tuples(json.loads(text))


def with_tuples(knobs: Mapping[str, Any]) -> dict[str, Any]:
    """Knobs that have been through JSON."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in knobs.items()}


def read(path: Path) -> list[Entry]:
    """Every entry, oldest first."""
    rows = _select(path, f"SELECT {_KEY}, knobs, kept_at, report FROM tunings ORDER BY kept_at, rowid", _PATIENCE)
    return [Entry(Key(*row[:5]), *row[5:]) for row in rows]


def change(path: Path, add: Sequence[Entry] = (), remove: Sequence[Key] = ()) -> None:
    """One transaction, so a kill leaves either all of it or none."""
    global edition
    try:
        _change(path, add, remove)
    except _Damaged as damage:
        _set_aside(path, damage)
        _change(path, add, remove)
    edition += 1


def _change(path: Path, add: Sequence[Entry], remove: Sequence[Key]) -> None:
    with _opened(path, "rwc", _PATIENCE) as database:
        database.execute("BEGIN IMMEDIATE")
        if _is_blank(database, path):
            database.execute(_SCHEMA)
            database.execute(f"PRAGMA user_version = {VERSION}")
        database.executemany(f"DELETE FROM tunings WHERE ({_KEY}) = (?, ?, ?, ?, ?)", remove)
        rows = [(*key, *rest) for key, *rest in add]
        database.executemany("INSERT OR REPLACE INTO tunings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        database.execute("COMMIT")


@lru_cache(1)
def _winners(path: Path, *stamp: int) -> dict[Key, str]:
    return {Key(*row[:5]): row[5] for row in _select(path, f"SELECT {_KEY}, knobs FROM tunings", _LOOKUP_PATIENCE)}


def _select(path: Path, query: str, patience: float) -> list[Any]:
    if not path.exists():
        return []
    try:
        # Not read-only, since a reader rolls back what a killed writer left half done.
        with _opened(path, "rw", patience) as database:
            database.execute("BEGIN")
            return [] if _is_blank(database, path) else database.execute(query).fetchall()
    except _Damaged as damage:
        _set_aside(path, damage)
        return []


def _is_blank(database: "sqlite3.Connection", path: Path) -> bool:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise StoreError(f"{path} has format {version}, and this tractlab reads up to {VERSION}; upgrade tractlab")
    if version < 1 and database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise _Damaged(f"{path} is not a tuning store")
    return bool(version < 1)


@contextmanager
def _opened(path: Path, mode: str, patience: float) -> "Iterator[sqlite3.Connection]":
    import sqlite3

    try:
        if "c" in mode:
            path.parent.mkdir(parents=True, exist_ok=True)
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(uri, timeout=patience, isolation_level=None, uri=True)) as database:
            yield database
    except (OSError, sqlite3.Error) as error:
        # The plain error is that of a missing table or column. A lock or a full disk is no fault of the file's.
        damage = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR)
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in damage:
            raise _Damaged(f"{path} is not a readable tuning store ({error})") from None
        raise StoreError(f"cannot use the tuning store {path}: {error}") from None


def _set_aside(path: Path, damage: _Damaged) -> None:
    """Only our own store is moved. A file that someone named stays where it is."""
    if path != store_path():
        raise damage
    aside = path.with_name(f"{path.name}.unreadable-{time.time_ns()}-{os.getpid()}")
    with suppress(OSError):
        path.rename(aside)
        warnings.warn(f"{damage}, so it was moved to {aside.name}", TractlabWarning, stacklevel=2)
