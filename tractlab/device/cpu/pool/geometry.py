"""A pool's axes as its loops see them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tractlab.core.window import Axis
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.values import Index, Type, Value
from tractlab.tasks.pool import Pooling


class Dimension(NamedTuple):
    """An axis, with its strides in the input and the output."""

    axis: Axis
    x: int
    y: int


@dataclass(frozen=True)
class Geometry:
    """Every pool as a 3-D one. The batch and channel axes have windows of one cell."""

    batch: Dimension
    channels: Dimension
    depth: Dimension
    rows: Dimension
    columns: Dimension

    @classmethod
    def of(cls, task: Pooling) -> Geometry:
        batch, channels, *spatial = dimensions(task)
        spatial = [dimension for dimension in spatial if dimension.axis != Axis.unit()]
        return cls(batch, channels, *[Dimension(Axis.unit(), 1, 1)] * (3 - len(spatial)), *spatial)


def dimensions(task: Pooling) -> list[Dimension]:
    axes = [*map(Axis.unit, task.x.shape[:2]), *task.window]
    return [Dimension(*entry) for entry in zip(axes, task.x.strides, task.y.strides)]


def reading(axis: Axis, output: Index, tap: Index) -> Index:
    """The input position that a tap of an output reads."""
    position: Index = output * axis.stride + (tap * axis.dilation - axis.before)
    return position


def taps(
    b: Builder, axis: Axis, output: Index, *, padding: bool = False, among: range | None = None
) -> tuple[Index, Index]:
    """The start and stop of `Axis.taps`, for an output that may be known only at run time, to be `among` some."""
    if not isinstance(output, Value):
        known = axis.taps(output, padding=padding)
        return known.start, known.stop
    low, high = (-axis.before, axis.size + axis.after) if padding else (0, axis.size)
    among = among or range(axis.out)

    def taps_before(position: int) -> Index:
        distance = b.maximum(position + axis.before - output * axis.stride, 0)
        count: Index = b.minimum((distance + (axis.dilation - 1)) // axis.dilation, axis.kernel)
        return count

    first = taps_before(low) if axis.start(among[0]) < low else 0
    return first, taps_before(high) if axis.start(among[-1]) + axis.extent > high else axis.kernel


def divisor(b: Builder, task: Pooling, outputs: Sequence[Index], type: Type) -> Value:
    """An average's. It is multiplied up in floats, since counted padding can take it past any integer."""
    count = b.constant(1, type.times(1))
    for axis, output in zip(task.window, outputs):
        first, stop = taps(b, axis, output, padding=task.count_include_pad)
        count *= b.lift(stop - first).to(type)
    return count


def most_cells(task: Pooling) -> int:
    """At least as many as any window reads."""
    return math.prod(min(axis.kernel, axis.size) for axis in task.window)
