"""Memory for arrays that are handed to the caller.

A large array from NumPy is fresh from the system, and faulting its pages in takes longer than pooling into them. So the
memory of a result that has been dropped, with every view of it, is kept for the next result of that size.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tractlab.core.view import Array, View
from tractlab.device.cpu import buffers

_Block = tuple[Array, tuple[int, bool]]
"""Memory, and the `data` entry of its array interface."""

_SMALL = 1 << 17
"""Below this size the C library reuses memory itself."""

# By the largest block that each takes, the spare blocks, oldest first. Finalisers run at any point of any thread, so
# these are changed by single calls and not locked.
_SHELVES: dict[int, deque[_Block]] = {16 << 20: deque(maxlen=8), 256 << 20: deque(maxlen=1)}


class _Lease:
    """The base of a result. NumPy keeps it alive for as long as any array uses its memory."""

    __slots__ = ("__array_interface__", "_block", "_shelf")

    def __init__(self, interface: dict[str, Any], block: _Block, shelf: deque[_Block]) -> None:
        self.__array_interface__, self._block, self._shelf = interface, block, shelf

    def __del__(self) -> None:
        self._shelf.append(self._block)


def maker(view: View) -> Callable[[], Array]:
    """A function that returns a new uninitialised array of a dense view, as quickly as can be."""
    nbytes, shape, dtype = view.nbytes, view.shape, view.dtype
    strides = tuple(stride * dtype.itemsize for stride in view.strides)
    if nbytes < _SMALL:
        return (
            partial(np.empty, shape, dtype) if view.is_dense() else lambda: np.ndarray(shape, dtype, None, 0, strides)
        )
    shelf = next((shelf for most, shelf in _SHELVES.items() if nbytes <= most), deque(maxlen=0))
    typestr = dtype.str

    def make() -> Array:
        block = _spare(shelf, nbytes) or _fresh(nbytes)
        interface = {"shape": shape, "strides": strides, "typestr": typestr, "data": block[1], "version": 3}
        return np.asarray(_Lease(interface, block, shelf))

    return make


def _spare(shelf: deque[_Block], nbytes: int) -> _Block | None:
    for _ in range(len(shelf)):
        try:
            block = shelf.pop()
        except IndexError:  # Another thread took the last one.
            break
        if len(block[0]) == nbytes:
            return block
        shelf.appendleft(block)
    return None


def _fresh(nbytes: int) -> _Block:
    # Large inputs start near the start of a page, and a load waits for any store to the same place in another page.
    memory = buffers.allocate(nbytes, 4096, 2048)
    return memory, (memory.ctypes.data, False)
