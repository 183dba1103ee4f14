"""Bounded caches: objects in memory, and checksummed bytes on disk."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path

import platformdirs

_CHECKSUM = hashlib.sha256().digest_size


def cache_dir() -> Path:
    """Where compiled kernels and tuning results are kept. `TRACTLAB_CACHE_DIR` moves it."""
    return Path(os.environ.get("TRACTLAB_CACHE_DIR") or platformdirs.user_cache_dir("tractlab")).expanduser()


def digest(*parts: object) -> str:
    """A hash of the parts' reprs, the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


class MemoryCache[T]:
    """The `limit` most recently used values. It takes no lock, so it is safe across threads and fork.

    Two threads that miss at once both call `make`, and go on to share one of the results.
    """

    def __init__(self, limit: int) -> None:
        self._cell = lru_cache(limit)(self._new_cell)

    @staticmethod
    def _new_cell(key: Hashable) -> list[T]:
        return []

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        cell = self._cell(key)
        if not cell:
            cell.append(make())
        return cell[0]

    def clear(self) -> None:
        self._cell.cache_clear()


class DiskCache:
    """Files in one folder of `cache_dir()`, cut back to `limit` bytes, least recently used first.

    A damaged entry is made again. A folder that cannot be written only costs time.
    """

    def __init__(self, name: str, limit: int = 256 << 20) -> None:
        self.name, self.limit = name, limit
        self._unchecked = limit

    @property
    def folder(self) -> Path:
        return cache_dir() / self.name

    def get(self, key: str, make: Callable[[], bytes]) -> bytes:
        """The bytes stored under `key`, a `digest`; else those that `make` returns, which are then stored."""
        data = self.read(key)
        if data is None:
            data = make()
            self.write(key, data)
        return data

    def read(self, key: str) -> bytes | None:
        path = self.folder / key
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        data = stored[_CHECKSUM:]
        return data if stored[:_CHECKSUM] == _checksum(key, data) else None

    def write(self, key: str, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self.folder / f"{uuid.uuid4().hex}.part"
            draft.write_bytes(_checksum(key, data) + data)
            draft.replace(self.folder / key)
            self._unchecked += len(data)
            if self._unchecked > self.limit // 8:
                self._unchecked = 0
                self._trim()

    def _trim(self) -> None:
        room = self.limit - self.limit // 8
        for entry in sorted(os.scandir(self.folder), key=lambda entry: -entry.stat().st_mtime_ns):
            room -= entry.stat().st_size
            if room < 0:
                os.unlink(entry)


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
