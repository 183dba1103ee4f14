"""Copies into a thread's own memory, where inputs are padded, widened to float32 or packed."""

from dataclasses import dataclass

from tractlab.core.view import Shape
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.nn.script import Arguments, Place, Script
from tractlab.device.cpu.shuffles import floor_power


@dataclass(frozen=True)
class Move:
    """Copies a grid of runs to float32. A run has `count` elements or more, and its last vector overlaps."""

    dtype: str
    stride: int
    count: int

    def emit(self, b: Builder, arguments: Arguments) -> None:
        rows, columns, length = arguments.numbers(3)
        source, target = arguments.place(2, self.dtype), arguments.place(2)
        with b.loop(0, rows) as row, b.loop(0, columns) as column, b.loop(0, length, self.count) as index:
            first = b.minimum(index, length - self.count)
            run = (source.at(row, column) + first * self.stride).load(self.count, stride=self.stride)
            (target.at(row, column) + first).store(run)


def copy(script: Script, shape: Shape, source: Place, target: Place) -> None:
    """Over three axes, of which `target` has one with a stride of 1."""
    axes = sorted(zip(shape, source.strides, target.strides), key=lambda axis: (-axis[2], axis[0] > 1))
    outer, middle, inner = axes
    if middle[1:] == (inner[0] * inner[1], inner[0]):
        middle, inner = (1, 0, 0), (middle[0] * inner[0], *inner[1:])
    if all(shape):
        count = min(script.target.lanes, floor_power(inner[0]))
        places = source.by(outer[1], middle[1]), target.by(outer[2], middle[2])
        script.call(Move(source.dtype.char, inner[1], count), (outer[0], middle[0], inner[0]), places)


def clear(script: Script, shape: Shape, target: Place) -> None:
    if all(shape):
        strides = [int(stride == 1) for stride in target.strides]
        copy(script, shape, script.zeros(sum(n for n, unit in zip(shape, strides) if unit)).by(*strides), target)
