"""The two ways to cut a row of the input and of the output into vectors, which are called cells here."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.pool.fold import Fold, Partial
from tractlab.device.cpu.pool.geometry import Dimension
from tractlab.device.cpu.pool.lines import Line, Sweep, slide


class Columns(ABC):
    """Input cell 0 starts at the first window's first tap, in the padding if there is any."""

    outputs: int
    """How many cells an output row has."""
    inputs: range
    """The input cells that have an element of the row."""
    whole: range
    """The input cells that have nothing else."""
    origin: int
    x_step: int
    y_step: int
    """In elements: where input cell 0 starts, and the distances between cells."""
    period: int = 1
    """The pattern of lanes repeats after this many output cells, and `period * axis.stride` input cells."""

    def __init__(self, dimension: Dimension, lanes: int) -> None:
        self.axis, self.lanes = dimension.axis, lanes

    @abstractmethod
    def reads(self, cells: range) -> range:
        """The input cells that these output cells depend on."""

    @abstractmethod
    def results(self, b: Builder, fold: Fold, read: Line, cells: range) -> Iterator[Partial]:
        """These output cells, from a row of input cells."""

    @abstractmethod
    def pixels(self, cell: int) -> list[int]:
        """The output position of each lane of an output cell, as far as the row goes."""

    def run(self, cell: int) -> range:
        """The elements of the row that an input cell may read, counted from its first lane."""
        return range(self.lanes)

    @cached_property
    def interior(self) -> range:
        """The output cells that are whole and read only whole cells, from a multiple of the period."""

        def too_far(cell: int) -> bool:
            return self.reads(range(cell, cell + 1)).stop > self.whole.stop or len(self.pixels(cell)) < self.lanes

        every = range(self.outputs)
        first = bisect_left(every, self.whole.start, key=lambda cell: self.reads(range(cell, cell + 1)).start)
        first = min(self.outputs, -(-first // self.period) * self.period)
        return range(first, max(first, bisect_left(every, True, key=too_far)))


class Pixels(Columns):
    """A cell is some channels of one pixel."""

    def __init__(self, dimension: Dimension, lanes: int) -> None:
        super().__init__(dimension, lanes)
        axis, self.x_step, self.y_step = dimension
        self.outputs, self.origin = axis.out, -axis.before * self.x_step
        self.inputs = self.whole = range(axis.before, axis.before + axis.size)

    def reads(self, cells: range) -> range:
        return range(cells.start * self.axis.stride, cells[-1] * self.axis.stride + self.axis.extent)

    def results(self, b: Builder, fold: Fold, read: Line, cells: range) -> Iterator[Partial]:
        first = self.reads(cells).start
        return slide(fold, self.axis, lambda tap: read(first + tap), len(cells))

    def pixels(self, cell: int) -> list[int]:
        return [cell] * self.lanes


class Lanes(Columns):
    """A cell is consecutive elements of a row with no gaps, whose pixels have `channels` elements each."""

    def __init__(self, dimension: Dimension, lanes: int, channels: int) -> None:
        super().__init__(dimension, lanes)
        axis, self.channels = dimension.axis, channels
        self._row = range(axis.before * channels, (axis.before + axis.size) * channels)
        self.outputs, self.origin = -(-axis.out * channels // lanes), -self._row.start
        self.inputs = range(self._row.start // lanes, -(-self._row.stop // lanes))
        self.whole = range(-(-self._row.start // lanes), self._row.stop // lanes)
        self.x_step = self.y_step = lanes
        self.period = 1 if axis.stride == 1 else channels // math.gcd(channels, lanes)

    def reads(self, cells: range) -> range:
        def first_tap(element: int) -> int:
            return element // self.channels * self.axis.stride * self.channels + element % self.channels

        last = min(cells.stop * self.lanes, self.axis.out * self.channels) - 1
        end = first_tap(last) + (self.axis.extent - 1) * self.channels
        return range(first_tap(cells.start * self.lanes) // self.lanes, end // self.lanes + 1)

    def results(self, b: Builder, fold: Fold, read: Line, cells: range) -> Iterator[Partial]:
        axis, needed = self.axis, self.reads(cells)
        sweep = Sweep(fold, fold.nothing(b, self.lanes), self.channels)
        line = sweep.window(lambda at: read(at) if at in needed else None, axis.kernel, axis.stride, axis.dilation)
        return map(line, cells)

    def pixels(self, cell: int) -> list[int]:
        stop = min((cell + 1) * self.lanes, self.axis.out * self.channels)
        return [element // self.channels for element in range(cell * self.lanes, stop)]

    def run(self, cell: int) -> range:
        return range(self._row.start - cell * self.lanes, self._row.stop - cell * self.lanes)
