"""A convolution of one image, with its places in (row, column, channel) order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tractlab.core.view import Shape, View, merge_axes
from tractlab.core.window import Axis
from tractlab.device.cpu.nn.finish import Finish
from tractlab.device.cpu.nn.script import Place, Script
from tractlab.tasks.conv import Convolution
from tractlab.tasks.formula import Formula


@dataclass(frozen=True)
class Layer:
    """`inputs` and `outputs` count the channels of one group. `places` are `y` and then the extras.

    `weights` is the position of its kernel among the task's weights; the bias follows it.
    """

    rows: Axis
    columns: Axis
    groups: int
    inputs: int
    outputs: int
    epilogue: Formula
    x: Place
    places: tuple[Place, ...]
    weights: int

    @classmethod
    def of(cls, task: Convolution, axes: Sequence[Axis], x: Place, places: Sequence[Place], weights: int = 0) -> Self:
        inputs, outputs = task.x.shape[1] // task.groups, task.y.shape[1] // task.groups
        return cls(axes[0], axes[1], task.groups, inputs, outputs, task.epilogue, x, tuple(places), weights)

    @property
    def depth(self) -> int:
        """How many terms each sum has."""
        return self.rows.kernel * self.columns.kernel * self.inputs

    @property
    def finish(self) -> Finish:
        return Finish.of(self.epilogue, self.places)

    def bias(self, script: Script) -> Place:
        shape = (self.groups * self.outputs,)
        return script.constant(shape, lambda out, weights: np.copyto(out, weights[self.weights + 1]))


class Batch(NamedTuple):
    """How many images there are, and the bytes between two of them in each operand."""

    shape: Shape
    strides: Sequence[Shape]

    @classmethod
    def of(cls, views: Sequence[View], rank: int = 1) -> Batch:
        return cls(views[0].shape[:rank], [tuple(s * v.dtype.itemsize for s in v.strides[:rank]) for v in views])


def image(number: int, view: View) -> Place:
    """One image of a canonical view that is the operand with this number."""
    _, channel, row, column = view.strides
    return Place.operand(number, view.dtype, (row, column, channel if view.shape[1] > 1 else 1))


def layer_of(task: Convolution) -> tuple[Layer, Batch]:
    """Pixels that do not interact are joined into rows as long as can be, across images too."""
    views, (rows, columns) = [*task.inputs, task.y], task.window
    if all(axis == Axis.unit(axis.size) for axis in task.window):
        pixels = merge_axes([view.transposed((0, 2, 3)) for view in views])
        ones = 3 - pixels[0].rank
        n, height, width = (1,) * ones + pixels[0].shape
        rows, columns = Axis.unit(height), Axis.unit(width)
        views = [
            replace(view, shape=(n, view.shape[1], height, width), strides=(apart, view.strides[1], *inside))
            for view, joined in zip(views, pixels)
            for apart, *inside in [(0,) * ones + joined.strides]
        ]
    elif rows == Axis.unit():
        views, rows = [view.transposed((2, 1, 0, 3)) for view in views], Axis.unit(task.x.shape[0])
    x, *extras, y = (image(number, view) for number, view in enumerate(views))
    return Layer.of(task, (rows, columns), x, (y, *extras)), Batch.of(views)


def reach(axis: Axis, outputs: range) -> range:
    """The input positions from the first that these outputs read to the last, padding included."""
    return range(axis.start(outputs.start), axis.start(outputs.stop - 1) + axis.extent)


def inside(axis: Axis, positions: range) -> range:
    """Those that are not padding."""
    first = min(max(positions.start, 0), positions.stop)
    return range(first, max(first, min(positions.stop, axis.size)))
