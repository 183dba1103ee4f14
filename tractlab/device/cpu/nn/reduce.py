"""Reductions and softmax. Vectors lie along a reduced axis or along a kept one, whichever the strides favour."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tractlab.core.view import Shape, View
from tractlab.device.base import Knobs
from tractlab.device.cpu import elementary
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import Design, Frame, Stage
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.nn import functions
from tractlab.device.cpu.nn.sweep import CYCLES_PER_NANOSECOND, Cursor, Sweep, vector_axis, vectors
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.tiles import simplified
from tractlab.device.cpu.values import Type, Value
from tractlab.tasks.reduce import NEUTRAL, Reduction, Softmax

_SHORT_SUM = 128
"""A softmax with no more terms than this in a lane sums them in float32."""


@dataclass(frozen=True)
class Fold:
    """A grid whose first `kept` axes stay and whose others are reduced, with the strides of `x` and `y` over it."""

    shape: Shape
    kept: int
    x: Shape
    y: Shape
    axis: int
    lanes: int
    nanoseconds: float

    @classmethod
    def of(cls, x: View, y: View, reduced: Sequence[int], lanes: int, work: float) -> Self:
        """`y` has the shape of `x`."""
        kept = [axis for axis in range(x.rank) if axis not in reduced]
        outer, inner = (simplified([y.transposed(axes), x.transposed(axes)])[::-1] for axes in (kept, reduced))
        x, y = (replace(a, shape=a.shape + b.shape, strides=a.strides + b.strides) for a, b in zip(outer, inner))
        axis, cycles = vector_axis([x], lanes, work)
        return cls(x.shape, outer[0].rank, x.strides, y.strides, axis, lanes, x.size * cycles / CYCLES_PER_NANOSECOND)

    @property
    def results(self) -> Sweep:
        """Over the kept axes: in vectors if they lie along one of them, else one result at a time."""
        shape = self.shape[: self.kept]
        return Sweep(shape, self.axis, self.lanes, 1) if self.axis < self.kept else Sweep(shape, 0, 1, 1)

    def terms(self, b: Builder, result: Cursor) -> Iterator[Cursor]:
        """Everything that goes into `result`."""
        with ExitStack() as loops:
            position = list(result.position)
            for axis in range(self.kept, len(self.shape)):
                position.append(0 if axis == self.axis else loops.enter_context(b.loop(0, self.shape[axis])))
            if self.axis < self.kept:
                yield result._replace(position=tuple(position))
                return
            length = self.shape[self.axis]
            for index, count in vectors(b, length, self.lanes, 0, length):
                position[self.axis] = index
                yield Cursor(tuple(position), self.axis, count, self.lanes)

    def total(self, b: Builder, result: Cursor, op: str, term: Callable[[Cursor], Value], wide: bool = True) -> Value:
        """`wide` sums and products are kept in float64, so that their error does not grow with their length."""
        combine = functions.PRIMITIVES[op]
        type = Type("f", 64 if wide and op in ("add", "mul") else 32, self.lanes)
        total = b.variable(NEUTRAL[op], type)
        for cursor in self.terms(b, result):
            value = term(cursor)
            if self.axis >= self.kept and cursor.used < self.lanes:
                value = b.select(b.first_lanes(cursor.used, self.lanes), value, NEUTRAL[op])
            total.set(combine(total.get(), value.to(type)))
        return total.get() if self.axis < self.kept else b.reduce(total.get(), combine)

    def design(self, emit: Callable[[Builder, Frame, Cursor], None]) -> Design:
        def every_result(b: Builder, frame: Frame) -> None:
            for result in self.results.cursors(b, frame):
                emit(b, frame, result)

        return Design([Stage(every_result, self.results.items, self.nanoseconds)])


def reduction(task: Reduction, knobs: Knobs, target: Target) -> Design:
    fold = Fold.of(task.x, task.y.broadcast(task.x.shape), task.axes, target.lanes, 3 + functions.cycles(task.before))

    def emit(b: Builder, frame: Frame, result: Cursor) -> None:
        x, y = frame.operands
        total = fold.total(
            b, result, task.combine, lambda at: functions.evaluate(b, task.before, [at.load(x, fold.x)], at.lanes)
        )
        result.store(y, fold.y, functions.evaluate(b, task.after, [total.to(np.float32)], result.lanes))

    return fold.design(emit)


def softmax(task: Softmax, knobs: Knobs, target: Target) -> Design:
    fold = Fold.of(task.x, task.y, [task.axis], target.lanes, 30)

    wide = task.log or task.x.shape[task.axis] > _SHORT_SUM * (1 if fold.axis < fold.kept else target.lanes)
    kept = not task.log and task.y.dtype == np.float32

    def power(x: Pointer, y: Pointer, peak: Value, at: Cursor) -> Value:
        value = elementary.exp(at.load(x, fold.x) - peak)
        if kept:
            at.store(y, fold.y, value)
        return value

    def emit(b: Builder, frame: Frame, result: Cursor) -> None:
        x, y = frame.operands
        peak = fold.total(b, result, "max", lambda at: at.load(x, fold.x))
        total = fold.total(b, result, "add", partial(power, x, y, peak), wide)
        near = total.to(np.float32)
        # The winner's log-probability is all in the digits past the sum's leading 1, which float32 drops.
        lost = (total - near.to(total.type)).to(np.float32)
        scale = elementary.log(near) + lost / near if task.log else 1.0 / near
        for at in fold.terms(b, result):
            if task.log:
                at.store(y, fold.y, at.load(x, fold.x) - peak - scale)
            else:
                at.store(y, fold.y, (at.load(y, fold.y) if kept else power(x, y, peak, at)) * scale)

    return fold.design(emit)
