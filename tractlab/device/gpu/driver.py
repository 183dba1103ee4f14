"""All that a GPU API has to provide, beside its prelude in kernels/prelude."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from tractlab.core.view import Array
from tractlab.device.base import Address, Buffer, Program

ENTRY_POINT = "entry"
"""The name of the one kernel function in every source."""

AMPERE = 80
"""The first `cuda_arch` with asynchronous copies, maxima of halves and the instructions of kernels/nn/matrix.h."""

Function = Any
"""A driver's own compiled entry point, freed when dropped."""


@dataclass(frozen=True)
class Limits:
    """What a launch must keep within. Rules read these, and never the name of the API."""

    max_threads: int
    """In one threadgroup."""
    shared_bytes: int
    """Of threadgroup memory."""
    compute_units: int
    max_buffer_bytes: int
    thread_multiple: int = 1
    """The threads of a threadgroup must be a multiple of this."""
    float64: bool = True
    cuda_arch: int = 0
    """Under CUDA, the compute capability, such as 90."""


class Dispatch(NamedTuple):
    """A flat launch of `groups` threadgroups, at least one, each of `threads` threads.

    Running a threadgroup twice, even at once, changes nothing, so a driver may repeat a grid to time it.
    """

    function: Function
    groups: int
    threads: int
    addresses: tuple[Address, ...]
    """One per buffer of the entry point, in its order. A `Slot` is filled in when the program runs."""
    after: tuple[int, ...]
    """The earlier dispatches that it must wait for. Running all in order is always right."""


class Driver(Protocol):
    """One GPU under one API. Any thread may call any method. The first five attributes are those of `Device`."""

    name: str
    kind: Literal["cpu", "gpu"]
    description: str
    version: str
    clock: Literal["device", "wall"]
    limits: Limits
    prelude: str
    """Its file under kernels/, such as `prelude/cuda.h`."""

    def allocate(self, nbytes: int) -> Buffer:
        """From 1 to `limits.max_buffer_bytes` uninitialised bytes, or `OutOfMemoryError`."""

    def write(self, target: Address, array: Array) -> None:
        """Copy in a flat, non-empty uint8 array, after all work started so far. The array is free on return."""

    def read(self, source: Address, array: Array) -> None:
        """Fill a flat, non-empty uint8 array, after all work started so far."""

    def compile(self, source: str, threads: int) -> Function:
        """The `ENTRY_POINT` of a whole source, for threadgroups of `threads`, or `CompileError` with the log."""

    def record(self, dispatches: Sequence[Dispatch]) -> Program:
        """A program, possibly empty, that keeps its functions and buffers alive."""
