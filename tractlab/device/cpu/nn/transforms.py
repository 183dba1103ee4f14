"""The routines that take tiles to Winograd's domain and back, along the rows and then along the columns."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tractlab.core.view import Array
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.nn.finish import Finish
from tractlab.device.cpu.nn.script import Arguments
from tractlab.device.cpu.nn.toom import scheme
from tractlab.device.cpu.values import FLOAT, Index, Value

Shape = tuple[int, int, int]
"""The outputs, the taps and the stride along one axis."""

Steps = tuple[int, int]
"""The dilation of the rows and of the columns. A tile's cells and outputs lie that far apart, and tiles interleave."""


@dataclass(frozen=True)
class Forward:
    """Transforms a run of the tiles of an image, `count` channels at a time. Cells in the padding read from zeros."""

    rows: Shape
    columns: Shape
    steps: Steps
    dtype: str
    count: int

    def emit(self, b: Builder, arguments: Arguments) -> None:
        first, last, across, channels, height, width, top, left = arguments.numbers(8)
        x, zeros = arguments.place(2, self.dtype), arguments.place(0, self.dtype).start
        spare, v = arguments.place(2), arguments.place(3)
        down, along = scheme(*self.rows), scheme(*self.columns)
        with _tiles(b, first, last, across, (self.rows[0], self.columns[0]), self.steps) as (tile, row, column):
            row, column = row * self.rows[2] - top, column * self.columns[2] - left
            with b.loop(0, down.input.shape[1]) as i:
                line = row + i * self.steps[0]
                limit = b.select(_unsigned(line) < _unsigned(height), width, 0)
                sources = [
                    zeros.unless(_unsigned(column + j) < _unsigned(limit), x.at(line, column + j))
                    for j in range(0, along.input.shape[1] * self.steps[1], self.steps[1])
                ]
                targets = [spare.at(i, j) if down.points > 1 else v.at(tile, 0, j) for j in range(along.points)]
                _transform(b, along.input, sources, targets, channels, self.count)
            if down.points > 1:
                with b.loop(0, along.points) as point:
                    sources = [spare.at(i, point) for i in range(down.input.shape[1])]
                    targets = [v.at(tile, i, point) for i in range(down.points)]
                    _transform(b, down.input, sources, targets, channels, self.count)


@dataclass(frozen=True)
class Backward:
    """Turns the products of a run of tiles into finished outputs, `count` channels at a time.

    It leaves one float for `Repair`, which is NaN if any product was not finite and otherwise zero.
    """

    rows: Shape
    columns: Shape
    steps: Steps
    finish: Finish
    count: int

    def emit(self, b: Builder, arguments: Arguments) -> None:
        first, last, across, channels, height, width = arguments.numbers(6)
        m, spare, bias = arguments.place(3), arguments.place(2), arguments.place(0).start
        alarm, outputs, lanes = arguments.place(0).start, self.finish.read(arguments, 2), b.target.lanes
        stray = b.variable(0, FLOAT.times(lanes))
        down, along = scheme(*self.rows), scheme(*self.columns)
        row_step, column_step = self.steps
        with _tiles(b, first, last, across, (self.rows[0], self.columns[0]), self.steps) as (tile, row, column):
            edge = column + (width - 1 - column) // column_step * column_step
            if down.points > 1:
                with b.loop(0, along.points) as point:
                    sources = [m.at(tile, i, point) for i in range(down.points)]
                    targets = [spare.at(i, point) for i in range(self.rows[0])]
                    _transform(b, down.output, sources, targets, channels, self.count)
            with b.loop(0, b.minimum(self.rows[0], (height - 1 - row) // row_step + 1)) as i:
                sources = [spare.at(i, j) if down.points > 1 else m.at(tile, 0, j) for j in range(along.points)]
                columns = [b.minimum(column + j * column_step, edge) for j in range(self.columns[0])]
                pixels = [[output.at(row + i * row_step, j) for output in outputs] for j in columns]
                with _vectors(b, channels, self.count) as channel:
                    sums = _times(along.output, [(source + channel).load(lanes, self.count) for source in sources])
                    # Without a stride, every point counts towards the first output or the last.
                    witnesses = sums[1:] if self.columns[2] > 1 else sums[-1:]
                    stray.set(b.fma(sum(witnesses, sums[0]), 0.0, stray.get()))
                    shift = (bias + channel).load(lanes, self.count)
                    # Columns past the edge land on the last one, whose own value is stored after theirs.
                    for total, pixel in reversed(list(zip(sums, pixels))):
                        self.finish.store(total + shift, pixel, channel, self.count)
        alarm.store(b.reduce(stray.get(), operator.add))


@dataclass(frozen=True)
class Repair:
    """After an alarm, redoes a run of tiles as plain sums, since the transforms smear NaN and infinity over a tile."""

    steps: Steps
    dtype: str
    finish: Finish

    def emit(self, b: Builder, arguments: Arguments) -> None:
        first, last, across, outputs, out_height, out_width = arguments.numbers(6)
        inputs, height, width, top, left = arguments.numbers(5)
        tile_rows, tap_rows, row_stride, tile_columns, tap_columns, column_stride = arguments.numbers(6)
        x, (kernel, bias, patch, alarm) = arguments.place(2, self.dtype), (arguments.place(0).start for _ in range(4))
        results, taps = self.finish.read(arguments, 2), tap_rows * tap_columns
        row_step, column_step = self.steps
        with (
            b.when(alarm.load().differs(0.0)),
            _tiles(b, first, last, across, (tile_rows, tile_columns), self.steps) as (_, down, along),
            b.loop(down, b.minimum(down + tile_rows * row_step, out_height), row_step) as row,
            b.loop(along, b.minimum(along + tile_columns * column_step, out_width), column_step) as column,
        ):
            with b.loop(0, taps) as tap, b.loop(0, inputs) as channel:
                i = b.lift(tap) // tap_columns * row_step + row * row_stride - top
                j = b.lift(tap) % tap_columns * column_step + column * column_stride - left
                (patch + channel * taps + tap).store(b.lift(0.0))
                with b.when((_unsigned(i) < _unsigned(height)) & (_unsigned(j) < _unsigned(width))):
                    (patch + channel * taps + tap).store((x.at(i, j) + channel).load())
            with b.loop(0, outputs) as channel:
                total = _inner(b, patch, kernel + channel * (inputs * taps), inputs * taps) + (bias + channel).load()
                self.finish.store(total, [result.at(row, column) for result in results], channel, 1)


def _inner(b: Builder, left: Pointer, right: Pointer, length: Value) -> Value:
    lanes = b.target.lanes
    whole, vector = length // lanes * lanes, b.variable(0, FLOAT.times(lanes))
    with b.loop(0, whole, lanes) as k:
        vector.set(b.fma((left + k).load(lanes), (right + k).load(lanes), vector.get()))
    total = b.variable(b.reduce(vector.get(), operator.add))
    with b.loop(whole, length) as k:
        total.set(b.fma((left + k).load(), (right + k).load(), total.get()))
    return total.get()


@contextmanager
def _tiles(
    b: Builder, first: Value, last: Value, across: Value, sizes: tuple[Index, Index], steps: Steps
) -> Iterator[tuple[Index, Value, Value]]:
    """Each tile's number within the run, and the row and column of its first output."""
    row, column = b.variable(first // across), b.variable(first % across)
    with b.loop(0, last - first) as tile:
        top, left = (at // d * d * n + at % d for at, n, d in zip((row.get(), column.get()), sizes, steps))
        yield tile, top, left
        wraps = (column.get() + 1).equals(across)
        row.set(row.get() + wraps.to(np.int64))
        column.set(b.select(wraps, 0, column.get() + 1))


@contextmanager
def _vectors(b: Builder, channels: Value, count: int) -> Iterator[Index]:
    """The last vector overlaps the one before it."""
    with b.loop(0, channels, count) as channel:
        yield b.minimum(channel, channels - count)


def _unsigned(index: Value) -> Value:
    return index.to(np.uint64)


def _transform(
    b: Builder, matrix: Array, sources: Sequence[Pointer], targets: Sequence[Pointer], channels: Value, count: int
) -> None:
    with _vectors(b, channels, count) as channel:
        values = [(source + channel).load(b.target.lanes, count) for source in sources]
        for target, value in zip(targets, _times(matrix, values)):
            (target + channel).store(value, count)


def _times(matrix: Array, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`. Points come in pairs ±p, whose rows or columns differ only in signs and share work."""
    matrix, values = matrix.copy(), list(values)
    if len(matrix) > 1:
        for j in _twins(matrix.T):
            same = matrix[:, j] == matrix[:, j + 1]
            matrix[:, j + 1], matrix[:, j] = matrix[:, j] * ~same, matrix[:, j] * same
            values[j : j + 2] = values[j] + values[j + 1], values[j] - values[j + 1]
    results: dict[int, Value] = {}
    for i in _twins(matrix):
        same = matrix[i] == matrix[i + 1]
        even, odd = _dot(matrix[i] * same, values), matrix[i] * ~same
        factor = float(odd[odd != 0][-1])
        rest = _dot(odd / factor, values)
        results[i], results[i + 1] = _add(even, factor, rest), _add(even, -factor, rest)
    return [results[i] if i in results else _dot(row, values) for i, row in enumerate(matrix)]


def _twins(matrix: Array) -> Iterator[int]:
    """The rows that the next row equals but for some of its signs."""
    row = 0
    while row + 1 < len(matrix):
        products = matrix[row] * matrix[row + 1]
        twin = (abs(matrix[row]) == abs(matrix[row + 1])).all() and products.min() < 0 < products.max()
        if twin:
            yield row
        row += 1 + twin


def _dot(factors: Array, values: Sequence[Value]) -> Value:
    terms = sorted(((float(f), value) for f, value in zip(factors, values) if f), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for factor, value in terms[1:]:
        total = _add(total, factor, value)
    return total


def _add(total: Value, factor: float, value: Value) -> Value:
    if abs(factor) == 1:
        plain: Value = total + value if factor > 0 else total - value
        return plain
    return total.builder.fma(value, factor, total)
