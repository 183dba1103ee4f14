"""Calling the CUDA driver API: its errors, its context and the lifetime of its objects."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from tractlab.core.errors import DeviceError, OutOfMemoryError

try:
    from cuda.bindings import driver
except ImportError:
    cu: Any = None
else:
    cu = driver

__all__ = ["STREAM", "Context", "Handle", "check", "cu"]

STREAM = 1
"""The legacy default stream, in both CUDA's numbering and DLPack's."""


def check(result: tuple[Any, ...]) -> Any:
    """What a call returned after its status: nothing, one value or a tuple."""
    status = result[0]
    if status:
        if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise OutOfMemoryError("the GPU is out of memory; free some arrays or use a smaller batch")
        stuck = "ILLEGAL" in status.name or "MISALIGNED" in status.name or "LAUNCH_FAILED" in status.name
        advice = "; a kernel went wrong, and CUDA stays unusable until Python restarts" if stuck else ""
        raise DeviceError(f"CUDA reports {status.name}{advice}")
    return result[1] if len(result) == 2 else result[1:]


class Context:
    """Makes a device's primary context current, then restores the thread's own, which another library may rely on."""

    def __init__(self, device: Any) -> None:
        self._device = device

    @cached_property
    def _context(self) -> Any:
        """Made on first use, since a context takes a second and some hundreds of megabytes."""
        return check(cu.cuDevicePrimaryCtxRetain(self._device))

    def __enter__(self) -> None:
        check(cu.cuCtxPushCurrent(self._context))

    def __exit__(self, *_: object) -> None:
        cu.cuCtxPopCurrent()


class Handle:
    """A CUDA object that is destroyed when dropped."""

    __slots__ = ("_context", "_destroy", "value")

    def __init__(self, context: Context, value: Any, destroy: Callable[[Any], object]) -> None:
        self._context, self.value, self._destroy = context, value, destroy

    def __del__(self, suppress: type[suppress] = suppress) -> None:
        # After a fork, a fault or the start of Python's shutdown, there is nothing left to destroy.
        with suppress(Exception), self._context:
            self._destroy(self.value)
