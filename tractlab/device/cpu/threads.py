"""The native code that runs programs, and the threads that help it.

A job is a range of one stage's items, cut into chunks. Each thread has a share of the chunks, which it takes from the
front; with its own share gone it takes from the back of the others'. So the caller only ever waits for a chunk that
has been started, and a helper that is asleep, descheduled or lost in a fork costs nothing but its help.

Helpers are native threads that never touch the interpreter. They are started and put to sleep with CPython's portable
`PyThread` functions, which need no GIL.
"""

import ctypes
import numbers
import os
import threading
from enum import IntEnum
from functools import cache

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.device.cpu import buffers, jit
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.memory import Pointer, Variable
from tractlab.device.cpu.target import Target, host
from tractlab.device.cpu.values import INDEX, Index, Type, Value

MAX_THREADS = 256
_SPINS, _YIELD_EVERY = 6000, 256
"""How many pauses, of 10 to 40 ns, a thread waits before it sleeps, and between offers of its core to others."""


class Job(IntEnum):
    """The int64 fields of a job. Each share has `CHUNKS` chunks, and `LOCAL` lists each thread's own memory."""

    FUNCTION, TABLE, FIRST, ITEMS, THREADS, CHUNKS, LOCAL = range(7)


class Segment(IntEnum):
    """The int64 fields of what one native call runs. A binding is a table entry's address, a slot and an offset."""

    BOARD, THREADS, JOBS, JOB_COUNT, BINDINGS, BINDING_COUNT = range(6)


# The board that all threads share is made of rows of 128 bytes, so that no two share a cache line: three, then one
# for each thread. A share is `threads << 32 | front << 16 | back`, which lets one swap claim a chunk of a live job.
_ROW = 16
_ACQUIRE, _RELEASE, _YIELD, _NAP_LOCK = range(4)
_BUSY, _WANTED = _ROW, _ROW + 1
_DONE = 2 * _ROW
_THREAD_ROWS = 3 * _ROW
_SHARE, _JOB, _ASLEEP, _LOCK, _NUMBER = 0, 1, 8, 9, 10


def checked_threads(threads: object) -> int:
    if not isinstance(threads, numbers.Integral) or int(threads) < 1:
        raise ArgumentError(f"threads must be a whole number of 1 or more, got {threads!r}")
    return min(int(threads), MAX_THREADS)


def _api(name: str, result: type | None, *parameters: type) -> ctypes._CFunctionType:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


class Crew:
    """The process's helpers. One job has them at a time, and a job that finds them busy runs alone."""

    def __init__(self) -> None:
        code = jit.load("threads", host(), lambda: source(host()))
        self._helper = code.address("helper")
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(code.address("run"))
        """Takes the address of a `Segment`, and a tuple of the NumPy arrays in its slots."""
        self._board = buffers.aligned([_THREAD_ROWS + MAX_THREADS * _ROW], np.int64)
        self.board = self._board.ctypes.data
        # Helpers may still be spinning while the interpreter shuts down, so this is never freed.
        _api("Py_IncRef", None, ctypes.py_object)((code, self._board))
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.threads = 1
        self._hiring = threading.Lock()
        self._board[:] = 0
        functions = {
            _ACQUIRE: ctypes.pythonapi.PyThread_acquire_lock_timed,
            _RELEASE: ctypes.pythonapi.PyThread_release_lock,
            _YIELD: ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield,
        }
        for field, function in functions.items():
            self._board[field] = ctypes.cast(function, ctypes.c_void_p).value
        self._board[_NAP_LOCK] = _held_lock()

    def grow(self, threads: int) -> None:
        """Start helpers until there are `threads`, the caller included."""
        start = _api("PyThread_start_new_thread", ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)
        with self._hiring:
            while self.threads < threads:
                row = self._board[_THREAD_ROWS + self.threads * _ROW :]
                row[_LOCK], row[_NUMBER] = _held_lock(), self.threads
                self.threads += 1
                start(self._helper, row.ctypes.data)


crew = cache(Crew)


def _held_lock() -> int:
    lock = _api("PyThread_allocate_lock", ctypes.c_void_p)()
    _api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
    return int(lock)


def source(target: Target) -> str:
    b = Builder(target)
    with b.function("work", np.int64, INDEX, INDEX) as (board, number, threads):
        _work(b, board, number, threads)
    with b.function("helper", np.int64) as (row,):
        _helper(b, row)
    with b.function("run", np.int64, np.uint8) as (segment, arrays):
        _bind(b, segment, arrays)
        board, jobs = (segment + Segment.BOARD).follow(np.int64), (segment + Segment.JOBS).follow(np.int64)
        threads = (segment + Segment.THREADS).load()
        with b.when(threads > 1):  # These helpers stay awake through the jobs that do not need them.
            (board + _WANTED).atomic("xchg", threads)
        with b.loop(0, (segment + Segment.JOB_COUNT).load()) as index:
            _run_job(b, board, jobs + index * len(Job))
        with b.when(threads > 1):
            (board + _WANTED).atomic("xchg", 0)
    return str(b)


def _bind(b: Builder, segment: Pointer, arrays: Pointer) -> None:
    """Read the arrays' addresses from the objects themselves: asking NumPy takes longer than a small kernel.

    A tuple's items follow its fixed part, and the data pointer is the first field of an array in NumPy's stable ABI.
    """
    items = (arrays + tuple.__basicsize__).view(np.int64)
    with b.loop(0, (segment + Segment.BINDING_COUNT).load()) as index:
        binding = (segment + Segment.BINDINGS).follow(np.int64) + index * 3
        array = (items + (binding + 1).load()).follow(np.uint8)
        address = (array + object.__basicsize__).view(np.int64).load() + (binding + 2).load()
        entry = binding.follow(np.int64)
        with b.when(entry.load().differs(address)):  # A store would take the table out of the helpers' caches.
            entry.store(address)


def _run_job(b: Builder, board: Pointer, job: Pointer) -> None:
    threads, chunks = (job + Job.THREADS).load(), (job + Job.CHUNKS).load()
    shared = b.variable(threads > 1)
    with b.when(shared.get()):
        shared.set((board + _BUSY).exchange_if(0, 1))
    for together in b.branch(shared.get()):
        if not together:
            _run_items(b, job, 0, (job + Job.ITEMS).load(), 0)
            continue
        goal = (board + _DONE).atomic_load() + threads * chunks
        with b.loop(0, threads) as turn:
            row = _row(board, threads - 1 - turn)
            (row + _JOB).store(job.address)
            (row + _SHARE).publish(threads << 32 | chunks)
        b.write("fence seq_cst")
        b.call("work", None, board, b.lift(0), threads)
        spins = b.variable(0)
        with b.repeat() as leave:
            leave((board + _DONE).atomic_load().equals(goal))
            _pause(b, board, spins)
            with b.when(spins.get() > _SPINS):
                _sleep(b, board, board + _NAP_LOCK, 20)
        (board + _BUSY).atomic("xchg", 0)


def _work(b: Builder, board: Pointer, number: Value, threads: Value) -> None:
    # Waking a thread takes microseconds, so each wakes only two others.
    with b.loop(2 * number + 1, b.minimum(2 * number + 3, threads)) as child:
        row = _row(board, child)
        with b.when((row + _ASLEEP).atomic_load() > 0), b.when((row + _ASLEEP).atomic("xchg", 0) > 0):
            b.call((board + _RELEASE).follow(np.uint8), None, (row + _LOCK).follow(np.uint8))
    with b.loop(0, threads) as turn:
        owner, own, done = (number + turn) % threads, b.lift(turn).equals(0), b.variable(0)
        with b.repeat() as leave:
            share = (_row(board, owner) + _SHARE).atomic_load()
            leave(~_is_open(share) | (number >= share >> 32))
            with b.when((_row(board, owner) + _SHARE).exchange_if(share, share + b.select(own, 1 << 16, -1))):
                job = (_row(board, owner) + _JOB).follow(np.int64)
                chunks, items = (job + Job.CHUNKS).load(), (job + Job.ITEMS).load()
                chunk = owner * chunks + b.select(own, share >> 16 & 0xFFFF, (share & 0xFFFF) - 1)
                total = (share >> 32) * chunks
                _run_items(b, job, chunk * items // total, (chunk + 1) * items // total, number)
                done.set(done.get() + 1)
        with b.when(done.get() > 0):
            (board + _DONE).atomic("add", done.get())


def _helper(b: Builder, row: Pointer) -> None:
    number = (row + _NUMBER).load()
    board = row + (-_THREAD_ROWS - number * _ROW)
    spins = b.variable(0)
    with b.repeat():
        share = (row + _SHARE).atomic_load()
        with b.when(_is_open(share)):
            b.call("work", None, board, number, share >> 32)
            spins.set(0)
        _pause(b, board, spins)
        with b.when(spins.get() > _SPINS), b.when((board + _WANTED).atomic_load() <= number):
            spins.set(0)
            (row + _ASLEEP).atomic("xchg", 1)
            # Whoever clears the flag decides: a caller that does will release the lock, which must then be taken.
            stay_up = b.variable(_is_open((row + _SHARE).atomic_load()))
            with b.when(stay_up.get()):
                stay_up.set((row + _ASLEEP).atomic("xchg", 0) > 0)
            with b.when(~stay_up.get()):
                _sleep(b, board, row + _LOCK, -1)


def _run_items(b: Builder, job: Pointer, first: Index, last: Value, number: Index) -> None:
    start, function = (job + Job.FIRST).load(), (job + Job.FUNCTION).follow(np.uint8)
    local = ((job + Job.LOCAL).follow(np.int64) + number).follow(np.uint8)
    b.call(function, None, (job + Job.TABLE).follow(np.int64), start + first, start + last, local)


def _row(board: Pointer, number: Index) -> Pointer:
    return board + (_THREAD_ROWS + number * _ROW)


def _is_open(share: Value) -> Value:
    has_chunks: Value = share >> 16 & 0xFFFF < share & 0xFFFF
    return has_chunks


def _sleep(b: Builder, board: Pointer, lock: Pointer, microseconds: int) -> None:
    acquire = (board + _ACQUIRE).follow(np.uint8)
    b.call(acquire, Type("i", 32), lock.follow(np.uint8), b.lift(microseconds), "i32 0")


def _pause(b: Builder, board: Pointer, spins: Variable) -> None:
    spins.set(spins.get() + 1)
    # The scheduler often wakes a helper on its caller's core, where plain spinning would hold up the one it waits for.
    with b.when((spins.get() % _YIELD_EVERY).equals(0)):
        b.call((board + _YIELD).follow(np.uint8), Type("i", 32))
    if b.target.x86:
        b.call("llvm.x86.sse2.pause", None)
    else:
        b.call("llvm.aarch64.isb", None, "i32 15")
