"""Every error raised on purpose. A message says what, where and what to do."""

from collections.abc import Iterator
from contextlib import contextmanager


class TractlabError(Exception):
    """The base of every error that tractlab raises on purpose."""


class ArgumentError(TractlabError, ValueError):
    """An argument, input array or attribute that cannot be used."""


class ModelError(TractlabError):
    """A model that cannot be read or run."""


class DeviceError(TractlabError):
    """A device that is absent, or that failed."""


class CompileError(DeviceError):
    """A kernel that the device's compiler refused. The message holds the compiler's own."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The host or a device has too little memory. Nothing else is affected."""


class UnsupportedError(TractlabError):
    """Valid work that a device cannot do. A plan moves it elsewhere and shows the message as the reason."""


class TractlabWarning(UserWarning):
    """Something that went on as asked, but that the caller should know."""


@contextmanager
def blame(place: object) -> Iterator[None]:
    """Put `place`, such as a node, before the message of any error raised on purpose inside."""
    try:
        yield
    except TractlabError as error:
        error.args = (f"{place}: {error}",)
        raise
