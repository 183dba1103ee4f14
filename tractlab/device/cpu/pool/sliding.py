"""The separable strategies: rows are folded vertically, and the results horizontally.

`tiles` does both in registers, for small windows. `rows` keeps the vertical results of a band in a buffer, so that its
code stays short however wide the window. The ends of a row get their own code, and its middle is a plain loop.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from tractlab.device.base import Knobs
from tractlab.device.cpu.buffers import LINE
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import BYTES_PER_NANOSECOND, Design, Frame, Stage
from tractlab.device.cpu.memory import Pointer, offset
from tractlab.device.cpu.pool.band import Band, is_looped
from tractlab.device.cpu.pool.columns import Columns, Lanes, Pixels
from tractlab.device.cpu.pool.fold import Fold, Partial
from tractlab.device.cpu.pool.geometry import Geometry
from tractlab.device.cpu.pool.lines import Line
from tractlab.device.cpu.pool.ranks import fold_for
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import Index, Value
from tractlab.tasks.pool import Pooling

_LONG_ROW = 512
"""The cells of a row that are worth an item of their own."""
_BUFFER_BYTES = 32768


def fold_of(task: Pooling) -> Fold:
    geometry = Geometry.of(task)
    return fold_for(task, math.prod(min(d.axis.kernel, d.axis.size) for d in (geometry.depth, geometry.rows)))


def columns_of(task: Pooling, along: str, lanes: int) -> Columns:
    dimension = Geometry.of(task).columns
    return Pixels(dimension, lanes) if along == "channels" else Lanes(dimension, lanes, dimension.x)


@dataclass(frozen=True)
class Sliding:
    task: Pooling
    fold: Fold
    columns: Columns
    buffered: bool
    height: int
    """The output rows of a band."""
    width: int
    """The output cells of one turn of the loop along a row."""
    prefetch: int
    """How many bytes ahead the input is asked for, or 0."""
    stream: bool
    """Whether the output is written past the caches, if it turns out to be aligned."""
    threads: int

    @classmethod
    def of(cls, task: Pooling, knobs: Knobs) -> Sliding:
        geometry, columns = Geometry.of(task), columns_of(task, knobs["along"], knobs["vector"])
        height = 1 if is_looped(geometry) else min(knobs["rows"], geometry.rows.axis.out)
        width = -(-knobs["unroll"] // columns.period) * columns.period
        buffered, stream = knobs["strategy"] == "rows", bool(knobs["stream"])
        return cls(task, fold_of(task), columns, buffered, height, width, knobs["prefetch"], stream, knobs["threads"])

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.of(self.task)

    @cached_property
    def turns(self) -> int:
        turns = len(self.columns.interior) // self.width
        return turns if turns > 1 else 0

    @cached_property
    def pieces(self) -> tuple[range, range, range]:
        """The output cells before the loop, in its first turn, and after it."""
        start, stop = self.columns.interior.start, self.columns.outputs
        if not self.turns:
            return range(stop), range(0), range(0)
        return range(start), range(start, start + self.width), range(start + self.turns * self.width, stop)

    @cached_property
    def vectors(self) -> int:
        """How many vectors the channels of one pixel make, where cells are pixels."""
        return -(-self.geometry.channels.axis.size // self.columns.lanes) if isinstance(self.columns, Pixels) else 1

    @cached_property
    def outer(self) -> list[int]:
        """How many images, planes, slices and bands there are."""
        batch, channels = self.task.x.shape[:2]
        planes = 1 if self.task.channels_last else channels
        return [batch, planes, self.geometry.depth.axis.out, -(-self.geometry.rows.axis.out // self.height)]

    @cached_property
    def block(self) -> int:
        """The channel vectors of one item: all, unless the threads or the buffer need fewer."""
        blocks = -(-2 * self.threads // math.prod(self.outer)) if self.threads > 1 else 1
        room = _BUFFER_BYTES // self._cell_bytes if self.buffered else self.vectors
        return min(self.vectors, max(2, min(room, -(-self.vectors // blocks))))

    @cached_property
    def stretch(self) -> int:
        """The turns of one item."""
        long = self.turns * self.width * self.block > 2 * _LONG_ROW and math.prod(self.outer) < 4 * self.threads
        return -(-_LONG_ROW // (self.width * self.block)) if long and not self.buffered else max(1, self.turns)

    @cached_property
    def bands(self) -> int:
        """The bands of one item: all, where there are enough planes for the threads to share."""
        return self.outer[-1] if math.prod(self.outer[:-1]) >= 16 * self.threads else 1

    @cached_property
    def grid(self) -> list[int]:
        *slices, bands = self.outer
        return [*slices, bands // self.bands, -(-self.turns // self.stretch) or 1, -(-self.vectors // self.block)]

    @property
    def _cell_bytes(self) -> int:
        """What the buffer holds for one vector of channels."""
        return self.height * len(self.columns.inputs) * self.columns.lanes * self.fold.working.itemsize

    def stage(self) -> Stage:
        cells = math.prod(self.outer) * self.height * self.vectors * max(self.columns.outputs, len(self.columns.inputs))
        steps = cells * self.fold.weight * sum(min(axis.kernel, 8) for axis in self.task.window) / 20
        nanoseconds = max(self.task.nbytes / BYTES_PER_NANOSECOND, steps)
        return Stage(self._emit, math.prod(self.grid), nanoseconds, self.buffered * self.block * self._cell_bytes)

    def _emit(self, b: Builder, frame: Frame) -> None:
        fold, x, y = self.fold.bound(frame.operands)
        replace(self, fold=fold)._items(b, frame, x, y)

    def _items(self, b: Builder, frame: Frame, x: Pointer, y: Pointer) -> None:
        geometry = self.geometry
        with b.loop(frame.first, frame.last) as item:
            n, plane, slice, bands, stretch, block = b.unravel(item, self.grid)
            source = x + offset([n, plane], self.task.x.strides)
            target = y + offset([n, plane, slice], [*self.task.y.strides[:2], geometry.depth.y])
            with b.block(bands, self.bands, self.outer[-1]) as number:
                first = b.opaque(b.tile_start(number, self.height, geometry.rows.axis.out))
                band = Band(self.task, self.fold, source, slice, first, self.height)
                corner = target + first * geometry.rows.y
                if self.buffered:
                    self._through_buffer(b, band, corner, block, frame.local.view(self.fold.working))
                else:
                    self._in_registers(b, band, corner, stretch, block, self.stream and y.address % LINE < 1)
        if self.stream:
            b.fence()

    def _in_registers(
        self, b: Builder, band: Band, corner: Pointer, stretch: Index, block: Index, streamed: Value | bool
    ) -> None:
        columns = self.columns
        rows = [corner + row * self.geometry.rows.y for row in range(self.height)]
        divisors = [band.divisor(row) for row in range(self.height)]

        def tile(cells: range, shift: Index) -> None:
            with self._channels(b, block) as (_, channel):
                read_at = b.opaque(shift * (columns.axis.stride * columns.x_step) + channel)
                write_at = b.opaque(shift * columns.y_step + channel)
                column = cache(partial(self._column, band, read_at))

                def results(row: int) -> Iterator[Partial]:
                    return columns.results(b, self.fold, self._line(lambda cell: column(cell)[row]), cells)

                # Going column by column keeps only one window's worth of columns in registers.
                for cell, totals in zip(cells, zip(*map(results, range(self.height)))):
                    values = [self._result(b, band, cell, total, count) for total, count in zip(totals, divisors)]
                    for past_caches in b.branch(streamed):
                        for row, value in zip(rows, values):
                            place = row + write_at + cell * columns.y_step
                            if past_caches:
                                place.stream(value)
                            else:
                                self.fold.store(place, value, len(columns.pixels(cell)))

        self._along_row(b, stretch, tile)

    def _through_buffer(self, b: Builder, band: Band, corner: Pointer, block: Index, buffer: Pointer) -> None:
        columns, lanes = self.columns, self.columns.lanes
        cell_step = self.block * lanes
        row_step, origin = len(columns.inputs) * cell_step, buffer + -columns.inputs.start * cell_step

        def keep(cell: int, shift: Index) -> None:
            with self._channels(b, block) as (vector, channel):
                place = origin + b.opaque(shift * cell_step + vector * lanes)
                for row, total in enumerate(self._column(band, b.opaque(shift * columns.x_step + channel), cell)):
                    (place + (row * row_step + cell * cell_step)).store(self.fold.present(b, total, lanes))

        for cell in {columns.inputs[0], columns.inputs[-1]}:
            if cell not in columns.whole:
                keep(cell, 0)
        if columns.whole:
            with b.loop(0, len(columns.whole)) as shift:
                keep(columns.whole.start, shift)

        with b.loop(0, self.height) as row:
            source, target, divisor = origin + row * row_step, corner + row * self.geometry.rows.y, band.divisor(row)

            def tile(cells: range, shift: Index) -> None:
                with self._channels(b, block) as (vector, channel):
                    start = source + b.opaque(shift * (columns.axis.stride * cell_step) + vector * lanes)
                    line = self._line(cache(lambda cell: (start + cell * cell_step).load(lanes)))
                    for cell, total in zip(cells, columns.results(b, self.fold, line, cells)):
                        place = target + b.opaque(shift * columns.y_step + channel) + cell * columns.y_step
                        self.fold.store(place, self._result(b, band, cell, total, divisor), len(columns.pixels(cell)))

            self._along_row(b, 0, tile)

    def _along_row(self, b: Builder, stretch: Index, tile: Callable[[range, Index], None]) -> None:
        """Calls `tile` with some output cells, and how many cells further on they really are."""

        def end(cells: range, owner: int) -> None:
            for owned in b.branch(stretch.equals(owner) if isinstance(stretch, Value) else True):
                if owned and cells:
                    tile(cells, 0)

        before, middle, after = self.pieces
        end(before, 0)
        if middle:
            with b.block(stretch, self.stretch, self.turns) as turn:
                tile(middle, turn * self.width)
        end(after, self.grid[-2] - 1)

    @contextmanager
    def _channels(self, b: Builder, block: Index) -> Iterator[tuple[Index, Index]]:
        """A loop over a block's vectors. It gives each one's number in the block, and its first channel."""
        if not isinstance(self.columns, Pixels):
            yield 0, 0
            return
        with b.block(block, self.block, self.vectors) as vector:
            yield vector - block * self.block, b.tile_start(vector, self.columns.lanes, self.task.x.shape[1])

    def _column(self, band: Band, shift: Index, cell: int) -> Sequence[Partial]:
        columns = self.columns
        at, itemsize = columns.origin + cell * columns.x_step, self.task.x.dtype.itemsize
        cells_per_line = max(1, LINE // (columns.x_step * itemsize))
        if self.prefetch and (cell - columns.inputs.start) % min(cells_per_line, self.width * columns.axis.stride) == 0:
            band.prefetch(shift, at + self.prefetch // itemsize)
        return band.column(shift, at, columns.lanes, columns.run(cell))

    def _line(self, read: Line) -> Line:
        return lambda cell: read(cell) if cell in self.columns.inputs else None

    def _result(self, b: Builder, band: Band, cell: int, total: Partial, rows: Index) -> Value:
        axis, pixels = self.columns.axis, self.columns.pixels(cell)
        total = self.fold.present(b, total, self.columns.lanes)
        if self.fold.kind == "avg":
            counts = {at: len(axis.taps(at, padding=self.task.count_include_pad)) for at in set(pixels)}
            total = band.averaged(total, rows, [counts[at] for at in pixels])
        return self.fold.leave(total)


def design(task: Pooling, knobs: Knobs, target: Target) -> Design:
    return Design([Sliding.of(task, knobs).stage()])
