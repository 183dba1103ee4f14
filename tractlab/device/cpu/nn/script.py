"""Kernels that are lists of calls to shared routines.

A model has hundreds of layers but needs only a few dozen routines, so a layer costs a table and no compilation. A call
is a run of int64 words: its routine, its length, its numbers, then an address and strides for each place.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import mul
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.view import Array, Shape, View
from tractlab.device.cpu import buffers
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import Design, Frame, Routine, Stage
from tractlab.device.cpu.memory import Pointer, offset
from tractlab.device.cpu.nn.sweep import CYCLES_PER_NANOSECOND
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import Index, Value

SINGLE = np.dtype(np.float32)
_CONSTANT, _UNPACKED, _LOCAL, _OPERANDS = range(4)
_BASE_BITS = 8

Fill = Callable[[Array, Sequence[Array]], None]
"""Writes a constant, given the task's weights."""


class Place(NamedTuple):
    """Strided memory, `offset` bytes into the constants, the thread's own memory or an operand."""

    base: int
    offset: int
    dtype: np.dtype[Any]
    strides: Shape

    @classmethod
    def operand(cls, number: int, dtype: np.dtype[Any], strides: Shape) -> Place:
        return cls(_OPERANDS + number, 0, dtype, strides)

    def at(self, *index: int) -> Place:
        offset = sum(map(mul, index, self.strides)) * self.dtype.itemsize
        return Place(self.base, self.offset + offset, self.dtype, self.strides)

    def by(self, *strides: int) -> Place:
        """The same address with other strides."""
        return Place(self.base, self.offset, self.dtype, strides)


class Strided(NamedTuple):
    """A place, as a routine sees it."""

    start: Pointer
    strides: Sequence[Value]

    def at(self, *index: Index) -> Pointer:
        pointer = self.start
        for position, stride in zip(index, self.strides):
            pointer += stride * position
        return pointer


class Arguments:
    """Reads the words of a call, in the order they were given."""

    def __init__(self, words: Pointer, bases: Pointer) -> None:
        self._words, self._bases, self._read = words, bases, 0

    def numbers(self, count: int) -> list[Value]:
        self._read += count
        return [(self._words + position).load() for position in range(self._read - count, self._read)]

    def place(self, rank: int, dtype: DTypeLike = SINGLE) -> Strided:
        address, *strides = self.numbers(1 + rank)
        base = (self._bases + (address & (1 << _BASE_BITS) - 1)).follow(np.uint8)
        return Strided((base + (address >> _BASE_BITS)).view(dtype), strides)


class Callee(Hashable, Protocol):
    """A frozen description of a routine, whose repr says all that its code depends on."""

    def emit(self, b: Builder, arguments: Arguments) -> None: ...


class Script:
    """Collects the constants of a kernel, and the calls of each of its work items."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._words: list[int] = []
        self._items: list[int] = []
        self._callees: dict[Callee, int] = {}
        self._fills: list[tuple[View, int, Fill]] = []
        self._zeros: dict[int, Place] = {}
        self._unpacked = False
        self._constant_bytes = self._local_bytes = self._local_peak = 0

    def constant(self, shape: Shape, fill: Fill, dtype: DTypeLike = SINGLE) -> Place:
        view, offset = View.dense(dtype, shape), self._constant_bytes
        self._fills.append((view, offset, fill))
        self._constant_bytes += _whole_lines(view.nbytes)
        return Place(_CONSTANT, offset, view.dtype, view.strides)

    def unpacked(self) -> Place:
        """The task's first weight as row-major float32, which is seldom a copy."""
        self._unpacked = True
        return Place(_UNPACKED, 0, SINGLE, ())

    def table(self, array: Array) -> Place:
        return self.constant(array.shape, lambda out, weights: np.copyto(out, array), array.dtype)

    def zeros(self, count: int) -> Place:
        if count not in self._zeros:
            self._zeros[count] = self.table(np.zeros(count, SINGLE)).by()
        return self._zeros[count]

    def local(self, count: int, *strides: int) -> Place:
        """`count` floats of the thread's own memory, until the enclosing `scope` or item ends."""
        offset = self._local_bytes
        self._local_bytes += _whole_lines(count * SINGLE.itemsize)
        self._local_peak = max(self._local_peak, self._local_bytes)
        return Place(_LOCAL, offset, SINGLE, strides)

    @contextmanager
    def scope(self) -> Iterator[None]:
        held = self._local_bytes
        yield
        self._local_bytes = held

    def item(self) -> None:
        """Begin the next work item."""
        self._items.append(len(self._words))
        self._local_bytes = 0

    def call(self, callee: Callee, numbers: Sequence[int], places: Sequence[Place]) -> None:
        words = [self._callees.setdefault(callee, len(self._callees)), 0, *numbers]
        for place in places:
            words += (place.offset << _BASE_BITS | place.base, *place.strides)
        words[1] = len(words)
        self._words += words

    def design(self, cycles: float, batch: Shape, strides: Sequence[Shape]) -> Design:
        """Run the script, which takes `cycles`, at every position of `batch`, given each operand's strides in bytes."""
        items, count = len(self._items), math.prod(batch)
        starts = np.array([*self._items, len(self._words)], np.int64) + (items + 2)
        words = np.concatenate([[items], starts, np.array(self._words, np.int64)])
        walker = _Walker(len(self._callees), *((batch, tuple(strides)) if count > 1 else ((), ((),) * len(strides))))

        def pack(weights: Sequence[Array]) -> list[Array]:
            memory = buffers.allocate(self._constant_bytes)
            for view, start, fill in self._fills:
                fill(view.over(memory, start), weights)
            return [words, memory, np.require(weights[0], SINGLE, ["C", "A"]) if self._unpacked else memory]

        stage = Stage(walker.emit, items * count, count * cycles / CYCLES_PER_NANOSECOND, self._local_peak)
        routines = [Routine(callee, partial(_define, callee)) for callee in self._callees]
        return Design([stage], pack=pack, routines=routines, key=walker)


@dataclass(frozen=True)
class _Walker:
    """The code that makes a script's calls. The script begins with its number of items, and where each one starts."""

    routines: int
    batch: Shape
    strides: tuple[Shape, ...]

    def emit(self, b: Builder, frame: Frame) -> None:
        words = frame.weight(0, np.int64)
        bases, routines = b.stack(np.int64, _OPERANDS + len(self.strides)), b.stack(np.int64, self.routines)
        (bases + _CONSTANT).store(frame.weight(1).address)
        (bases + _UNPACKED).store(frame.weight(2).address)
        (bases + _LOCAL).store(frame.local.address)
        for number, routine in enumerate(frame.routines):
            (routines + number).store(routine.address)
        items = words.load()
        with b.loop(frame.first, frame.last) as turn:
            index = b.lift(turn)
            position, item = (b.unravel(index // items, self.batch), index % items) if self.batch else ([], index)
            for number, (operand, strides) in enumerate(zip(frame.operands, self.strides), _OPERANDS):
                (bases + number).store(operand.address + offset(position, strides))
            at, end = b.variable((words + item + 1).load()), (words + item + 2).load()
            with b.repeat() as leave:
                leave(at.get() >= end)
                call = words + at.get()
                b.call((routines + call.load()).follow(np.uint8), None, call + 2, bases)
                at.set(at.get() + (call + 1).load())


def _define(callee: Callee, b: Builder) -> None:
    with b.function("routine", np.int64, np.int64) as (words, bases):
        callee.emit(b, Arguments(words, bases))


def _whole_lines(nbytes: int) -> int:
    return -(-nbytes // buffers.LINE) * buffers.LINE
