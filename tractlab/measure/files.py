"""The files that results, views and models are saved to."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from tractlab.core.errors import ArgumentError


@contextmanager
def writing(name: str | PathLike[str], *suffixes: str) -> Iterator[Path]:
    """The path to write, checked before any slow work. Its suffix must not promise another format."""
    if not isinstance(name, str | PathLike):
        raise ArgumentError(f"expected a path to write, got {type(name).__name__}")
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ArgumentError(f"cannot save {path.name!r}; end the name with {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    try:
        yield path
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from error
