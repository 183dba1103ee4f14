"""What the two Metal drivers share: limits, buffers that the host can see, and the bindings of prelude/metal.h."""

import platform
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any, Literal, NamedTuple

import numpy as np

from tractlab.core.errors import DeviceError, OutOfMemoryError, UnsupportedError
from tractlab.core.text import size_text
from tractlab.core.view import Array
from tractlab.device.base import Address, Buffer
from tractlab.device.gpu.driver import Dispatch, Limits

STANDARD_LIBRARY = "#include <metal_stdlib>\n"
"""Goes before a source, whose defines have short names that would otherwise rewrite Apple's headers."""

OFFSETS, RAN_WITH, FIRST_BUFFER = range(3)
"""Buffer indices: the byte offset of each of the kernel's buffers, the threadgroup size it ran with, then its own."""

MAX_GRID_THREADS = 2**32 - 1
"""Metal counts the threads along one axis in 32 bits."""

_CORES = {"Ultra": 64, "Max": 32, "Pro": 16}


class SharedBuffer(NamedTuple):
    """A Metal buffer and the same bytes as an array. PyObjC's array does not keep the buffer alive."""

    handle: Any
    memory: Array


class MetalDriver:
    """Host and GPU share their memory, so a transfer is one plain copy, with no staging buffer and no command."""

    prelude = "prelude/metal.h"
    kind: Literal["cpu", "gpu"] = "gpu"

    def __init__(self, api: str, index: int, description: str, library: str, limits: Limits) -> None:
        self.name = f"{api}:{index}" if index else api
        self.description, self.limits = description, limits
        # The shader compiler is part of the system.
        self.version = f"macOS {platform.mac_ver()[0]}, {library}"

    def wait(self) -> None:
        """Return once all work started so far is done."""

    def write(self, target: Address, array: Array) -> None:
        self._window(*target, array.size)[:] = array

    def read(self, source: Address, array: Array) -> None:
        array[:] = self._window(*source, array.size)

    def _window(self, buffer: Buffer, offset: int, nbytes: int) -> Array:
        """These bytes of a buffer, once the GPU has finished with them."""
        self.wait()
        memory: Array = buffer.memory
        return memory[offset : offset + nbytes]

    def out_of_memory(self, nbytes: int) -> OutOfMemoryError:
        return OutOfMemoryError(f"{self.name} has no room for {size_text(nbytes)}; use a smaller batch")


def load_module(name: str, advice: str) -> Any:
    """A library that only a Mac has."""
    try:
        return import_module(name)
    except ImportError as error:
        raise DeviceError(f"{error}; {advice}" if sys.platform == "darwin" else "Metal needs a Mac") from None


def estimated_cores(description: str) -> int:
    """Metal does not tell. Rules only need the scale, which the name of an Apple chip gives."""
    return _CORES.get(description.rpartition(" ")[2], 8)


def offsets_of(dispatch: Dispatch) -> bytes:
    """The contents of the `OFFSETS` buffer."""
    return np.array([address.offset for address in dispatch.addresses], np.int64).tobytes()


def check_grids(dispatches: Iterable[Dispatch]) -> None:
    for dispatch in dispatches:
        if (threads := dispatch.groups * dispatch.threads) > MAX_GRID_THREADS:
            raise UnsupportedError(f"Metal cannot launch {threads:,} threads at once; use a smaller batch")
