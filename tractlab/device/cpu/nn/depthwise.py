"""Depthwise convolution, with vectors along the channels. Neighbouring outputs share the columns that they load."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tractlab.core.view import Array
from tractlab.core.window import Axis
from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.nn import cost, functions
from tractlab.device.cpu.nn.cost import Schedule
from tractlab.device.cpu.nn.finish import Finish
from tractlab.device.cpu.nn.layer import Layer
from tractlab.device.cpu.nn.product import padded
from tractlab.device.cpu.nn.script import Arguments, Script
from tractlab.device.cpu.nn.sweep import vectors
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import Index, Value

_MAX_UNROLLED = 2000
"""The most multiplications that the code of one row may spell out. Past it, the direct strategy serves."""


def applies(layer: Layer) -> bool:
    edges = layer.columns.out - len(layer.columns.interior)
    return layer.inputs == layer.outputs == 1 and layer.columns.kernel * (edges + 24) <= _MAX_UNROLLED


def cycles(layer: Layer, target: Target) -> float:
    count = layer.rows.out * layer.columns.out * math.ceil(layer.groups / target.lanes)
    gather = 1 if abs(layer.x.strides[2]) <= 1 else target.lanes / 2
    return count * (0.6 * layer.depth * gather + 1 + functions.cycles(layer.epilogue))


def schedules(layer: Layer, given: Knobs, target: Target) -> Iterator[Schedule]:
    threads, rows = given["threads"], layer.rows.out
    blocks = min(rows, given.get("blocks", 4 * threads))
    nbytes = 4 * layer.groups * (layer.rows.size * layer.columns.size + rows * layer.columns.out)
    total = cost.overlapped(cycles(layer, target), nbytes / cost.SHARED_CACHE)
    yield Schedule(total / min(threads, blocks), "depthwise", blocks)


def write(script: Script, layer: Layer, schedule: Schedule) -> None:
    depthwise = Depthwise(script, layer)
    for rows in cost.shares(layer.rows.out, schedule.blocks):
        script.item()
        depthwise.write(layer, rows)


class Depthwise:
    """A layer's packed weights, and the call that computes any band of its rows."""

    def __init__(self, script: Script, layer: Layer) -> None:
        lanes, channels = script.target.lanes, layer.groups

        def fill(out: Array, weights: Sequence[Array]) -> None:
            terms = np.zeros((padded(channels, lanes), 1 + layer.depth), np.float32)
            terms[:channels, 0] = weights[layer.weights + 1]
            terms[:channels, 1:] = weights[layer.weights].reshape(channels, -1)
            out[...] = terms.reshape(len(out), lanes, -1).transpose(0, 2, 1)

        self.script = script
        self.weights = script.constant((math.ceil(channels / lanes), 1 + layer.depth, lanes), fill)

    def write(self, layer: Layer, rows: range) -> None:
        """`layer` may have other places than the one that this was made for."""
        routine = _Rows(
            replace(layer.rows, size=0, after=0, out=0),
            layer.columns,
            layer.groups,
            layer.x.dtype.char,
            tuple(place.strides[1] for place in (layer.x, *layer.places)),
            layer.x.strides[2],
            layer.finish,
        )
        places = [place.by(place.strides[0]) for place in (layer.x, *layer.places)]
        self.script.call(routine, (rows.start, rows.stop, layer.rows.size), (self.weights.by(), *places))


@dataclass(frozen=True)
class _Rows:
    """Everything along a row is constant, so padding costs nothing: the taps that fall in it are not written."""

    rows: Axis
    """Its size comes with each call."""
    columns: Axis
    channels: int
    dtype: str
    column_strides: tuple[int, ...]
    channel_stride: int
    finish: Finish

    def emit(self, b: Builder, arguments: Arguments) -> None:
        first, last, height = arguments.numbers(3)
        weights, x = arguments.place(0).start, arguments.place(1, self.dtype)
        outputs, rows = self.finish.read(arguments, 1), self.rows
        with b.loop(first, last) as row:
            top = row * rows.stride - rows.before
            above, below = (b.maximum(edge - top + (rows.dilation - 1), 0) // rows.dilation for edge in (0, height))
            taps = above, b.minimum(below, rows.kernel)
            for column, pixels, sample in self._tiles(b):
                source = x.at(top) + (column * self.columns.stride - self.columns.before) * self.column_strides[0]
                for channel, count in vectors(b, self.channels, b.target.lanes, 0, self.channels):
                    panel = weights + channel * (1 + rows.kernel * self.columns.kernel)
                    corner = source + channel * self.channel_stride
                    sums = self._sums(b, corner, x.strides[0], panel, taps, range(sample, sample + pixels), count)
                    for pixel, total in enumerate(sums):
                        targets = zip(outputs, self.column_strides[1:])
                        at = [output.at(row) + column * stride + pixel * stride for output, stride in targets]
                        self.finish.store(total, at, channel, count)

    def _tiles(self, b: Builder) -> Iterator[tuple[Index, int, int]]:
        """A tile's first column and width, and the first column of a tile that has the same taps inside the input."""
        out, interior = self.columns.out, self.columns.interior
        most = 2 if functions.cycles(self.finish.epilogue) > 8 else 8
        pixels = math.ceil(out / math.ceil(out / most))
        plain = range(padded(interior.start, pixels), interior.stop // pixels * pixels)
        if plain:
            with b.loop(plain.start, plain.stop, pixels) as column:
                yield column, pixels, plain.start
        for edge in (*range(0, min(plain.start, out), pixels), *range(max(plain.start, plain.stop), out, pixels)):
            yield edge, min(pixels, out - edge), edge

    def _sums(
        self, b: Builder, corner: Pointer, step: Value, panel: Pointer, taps: tuple[Value, Value], tile: range, n: int
    ) -> list[Value]:
        lanes, axis = b.target.lanes, self.columns
        readers: dict[int, list[tuple[int, int]]] = {}
        for pixel, output in enumerate(tile):
            for tap in axis.taps(output):
                readers.setdefault(pixel * axis.stride + tap * axis.dilation, []).append((pixel, tap))
        bias = panel.load(lanes)
        sums = [b.variable(bias) for _ in tile]
        with b.loop(*taps) as row:
            source, line = corner + row * (step * self.rows.dilation), panel + row * (axis.kernel * lanes)
            weights = [(line + (1 + tap) * lanes).load(lanes) for tap in range(axis.kernel)]
            for column, uses in sorted(readers.items()):
                value = (source + column * self.column_strides[0]).load(lanes, n, self.channel_stride)
                for pixel, tap in uses:
                    sums[pixel].set(b.fma(value, weights[tap], sums[pixel].get()))
        return [total.get() for total in sums]
