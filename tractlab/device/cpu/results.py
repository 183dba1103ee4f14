"""Memory for arrays that are handed to the caller.

A large array from NumPy is fresh from the system, and faulting its pages in takes longer than pooling into them. So the
memory of a result that has been dropped, with every view of it, is kept for the next result of that size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tractlab.core.view import Array, View
from tractlab.device.cpu import buffers

SPARE_BYTES, SPARE_BLOCKS = 256 << 20, 8
"""The most that is kept."""
_SMALL = 1 << 15

# By address, oldest first. Finalisers run at any point of any thread, so it is changed by single calls and not locked.
_spare: dict[int, Array] = {}


class _Lease:
    """The base of a result. NumPy keeps it alive for as long as any array uses its memory."""

    __slots__ = ("__array_interface__", "_address", "_memory")

    def __init__(self, address: int, memory: Array, interface: dict[str, Any]) -> None:
        self._address, self._memory = address, memory
        self.__array_interface__ = {**interface, "data": (address, False)}

    def __del__(self, spare: dict[int, Array] = _spare, most: tuple[int, int] = (SPARE_BYTES, SPARE_BLOCKS)) -> None:
        # The defaults are still there when the interpreter is shutting down.
        room, blocks = most
        if self._memory.size > room:
            return
        spare[self._address] = self._memory
        for address, memory in reversed(spare.copy().items()):
            room, blocks = room - memory.size, blocks - 1
            if room < 0 or blocks < 0:
                spare.pop(address, None)


def maker(view: View) -> Callable[[], Array]:
    """A function that returns a new uninitialised array of a dense view, as quickly as can be."""
    nbytes, dtype = view.nbytes, view.dtype
    strides = tuple(stride * dtype.itemsize for stride in view.strides)
    if nbytes < _SMALL:
        return lambda: np.ndarray(view.shape, dtype, None, 0, strides if nbytes else None)
    interface = {"shape": view.shape, "strides": strides, "typestr": dtype.str, "version": 3}

    def make() -> Array:
        for address, memory in reversed(_spare.copy().items()):
            if memory.size == nbytes and _spare.pop(address, None) is memory:
                break
        else:
            # Large inputs start near the start of a page. A load waits for any store to the same place in another page.
            memory = buffers.allocate(nbytes, 4096, 2048)
            address = memory.ctypes.data
        return np.asarray(_Lease(address, memory, interface))

    return make
