"""A list of calls, laid out as the tables that native code walks."""

import ctypes
import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.view import Array
from tractlab.device.base import Call, Kernel, Slot
from tractlab.device.cpu import buffers
from tractlab.device.cpu.threads import MAX_THREADS, Job, crew

SHARE_NANOSECONDS = 1500
"""The least work that is worth a thread."""
CHUNK_NANOSECONDS = 8000
MAX_CHUNKS = 16
SEGMENT_NANOSECONDS = 1e8
"""After about this much work a program comes back to Python, where Ctrl-C can stop it."""


class Entry(NamedTuple):
    """A compiled stage."""

    function: int
    items: int
    nanoseconds: float
    local: int


@dataclass(frozen=True, eq=False)
class CpuKernel(Kernel):
    entries: Sequence[Entry] = ()
    constants: Sequence[int] = ()
    """The addresses that follow the scratch in its table: routines, then packed weights."""
    owned: Sequence[object] = ()
    """The code and arrays that those addresses point into."""


class _Workspace:
    """The local memory of each thread that works for one caller. All its programs use it, so it stays in the caches."""

    def __init__(self, threads: int, nbytes: int) -> None:
        self.threads, self.nbytes = threads, nbytes
        self._blocks = [buffers.allocate(nbytes + 2 * buffers.LINE) for _ in range(threads)]
        self.addresses = np.array([block.ctypes.data for block in self._blocks], np.int64)


class _Caller(threading.local):
    workspace = _Workspace(0, 0)


_caller = _Caller()
_NO_LOCAL = np.zeros(MAX_THREADS, np.int64)


class CpuProgram:
    """A buffer is any NumPy array, and stands for the address of its first element."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls, self._crew = tuple(calls), crew()
        pieces, tables, bindings = [], [], []
        self._local = 0
        for call in calls:
            kernel = call.kernel
            assert isinstance(kernel, CpuKernel)
            operands, no_scratch = call.operands, [] if kernel.scratch else [0]
            addresses = [0 if isinstance(b, Slot) else b.ctypes.data + at for b, at in operands]
            table = np.array([*addresses, *no_scratch, *kernel.constants], np.int64)
            base = table.ctypes.data
            bindings += [(base + 8 * i, b.position, at) for i, (b, at) in enumerate(operands) if isinstance(b, Slot)]
            tables.append(table)
            self._local = max([self._local, *(entry.local for entry in kernel.entries)])
            pieces += [piece for entry in kernel.entries for piece in _jobs(entry, base, kernel.knobs["threads"])]
        jobs = np.array([job for job, _ in pieces], np.int64).reshape(-1, len(Job))
        self._threads = int(jobs[:, Job.THREADS].max(initial=1))
        self._slots = max((position + 1 for _, position, _ in bindings), default=0)
        jobs[:, Job.LOCAL] = _NO_LOCAL.ctypes.data
        if self._local:  # The workspace comes as one more buffer.
            fields = jobs.ctypes.data + 8 * Job.LOCAL
            bindings += [(at, self._slots, 0) for at in range(fields, fields + jobs.nbytes, jobs.strides[0])]
        bound = np.array(bindings, np.int64)
        head, tail = [self._crew.board, self._threads], [bound.ctypes.data, len(bound)]
        runs = _segments([nanoseconds for _, nanoseconds in pieces])
        segments = [np.array([*head, jobs[run.start :].ctypes.data, len(run), *tail], np.int64) for run in runs]
        self._memory = (tables, jobs, bound, segments)
        self._segments = [ctypes.c_void_p(segment.ctypes.data) for segment in segments]

    def run(self, *buffers: Array) -> None:
        if len(buffers) < self._slots:
            raise ArgumentError(f"the program takes {self._slots} buffers, got {len(buffers)}")
        for buffer in buffers:
            if not isinstance(buffer, np.ndarray):
                raise ArgumentError(f"a CPU buffer is a NumPy array, got {type(buffer).__name__}")
        if self._local:
            space = _caller.workspace
            if space.threads < self._threads or space.nbytes < self._local:
                space = _caller.workspace = _Workspace(
                    max(space.threads, self._threads), max(space.nbytes, self._local)
                )
            buffers = (*buffers[: self._slots], space.addresses)
        crew = self._crew
        if crew.threads < self._threads:
            crew.grow(self._threads)
        for segment in self._segments:
            crew.run(segment, buffers)

    def time(self, *buffers: Array) -> float:
        start = time.perf_counter()
        self.run(*buffers)
        return time.perf_counter() - start


def _jobs(entry: Entry, table: int, limit: int) -> Iterator[tuple[list[int], float]]:
    """The fields of each job of a stage, and how long it should take."""
    count = min(-(-entry.items // limit), math.ceil(entry.nanoseconds / (SEGMENT_NANOSECONDS * limit)) or 1)
    for piece in range(count):
        first, last = piece * entry.items // count, (piece + 1) * entry.items // count
        work, items = entry.nanoseconds / count, last - first
        threads = max(1, min(limit, items, int(work / SHARE_NANOSECONDS)))
        chunks = max(1, min(MAX_CHUNKS, items // threads, int(work / threads / CHUNK_NANOSECONDS)))
        yield [entry.function, table, first, items, threads, chunks, 0], work / threads


def _segments(nanoseconds: Sequence[float]) -> Iterator[range]:
    start, total = 0, 0.0
    for index, time_taken in enumerate(nanoseconds, 1):
        total += time_taken
        if total > SEGMENT_NANOSECONDS / 2 or index == len(nanoseconds):
            yield range(start, index)
            start, total = index, 0.0
