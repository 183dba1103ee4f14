"""Depthwise convolution, with vectors along the channels. Neighbouring outputs share the columns that they load.

It also serves groups so narrow that a vector holds several: a shuffle hands each lane one input of its own group.
"""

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
from tractlab.device.cpu.nn.direct import source_of
from tractlab.device.cpu.nn.finish import Finish
from tractlab.device.cpu.nn.layer import Layer
from tractlab.device.cpu.nn.product import padded
from tractlab.device.cpu.nn.script import Arguments, Script
from tractlab.device.cpu.nn.sweep import vectors
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import Index, Value

_MAX_UNROLLED = 2000
"""The most multiplications that the code of one row may spell out. Past it, the direct strategy serves."""

_PIXELS = 8
_FIRST_CACHE = 16 * 1024
"""The bytes of a core's first cache to count on."""


def applies(layer: Layer, target: Target) -> bool:
    return unrolls(layer, target) or _is_signal(layer)


def unrolls(layer: Layer, target: Target) -> bool:
    """Whether whole rows can be written out, padding and all."""
    edges, width = layer.columns.out - len(layer.columns.interior), layer.inputs
    narrow = width == layer.outputs and target.lanes % (2 * width) == 0 and (width == 1 or layer.groups > 1)
    return narrow and layer.columns.kernel * width * (edges + 24) <= _MAX_UNROLLED


def _is_signal(layer: Layer) -> bool:
    return layer.inputs == layer.outputs == 1 and layer.rows == Axis.unit(layer.rows.size)


def cycles(layer: Layer, target: Target) -> float:
    count = layer.rows.out * layer.columns.out * math.ceil(layer.groups * layer.outputs / target.lanes)
    gather = 1 if abs(layer.x.strides[2]) <= 1 else target.lanes / 2
    return count * (0.6 * layer.depth * gather + 1 + functions.cycles(layer.epilogue))


def schedules(layer: Layer, given: Knobs, target: Target) -> Iterator[Schedule]:
    threads, rows, columns = given["threads"], layer.rows.out, layer.columns.out
    blocks, parts = min(rows, given.get("blocks", 4 * threads)), 1
    if _is_signal(layer):
        parts = math.ceil(layer.groups / _part(layer, target))
        fitting = math.ceil(16 * layer.columns.size * layer.groups / parts / target.cache_bytes)
        blocks = min(columns, given.get("blocks", max(fitting, math.ceil(2 * threads / parts / rows))))
    nbytes = 4 * layer.groups * layer.outputs * (layer.rows.size * layer.columns.size + rows * columns)
    total = cost.overlapped(cycles(layer, target), nbytes / cost.SHARED_CACHE)
    items = blocks * parts * (rows if _is_signal(layer) else 1)
    yield Schedule(total / min(threads, items), "depthwise", blocks, parts)


def _part(layer: Layer, target: Target) -> int:
    """How many channels of a signal keep a tile's weights and inputs in the first cache."""
    return padded(_FIRST_CACHE // (8 * (layer.columns.kernel + _PIXELS)) + 1, target.lanes)


def write(script: Script, layer: Layer, schedule: Schedule) -> None:
    depthwise = Depthwise(script, layer)
    if not _is_signal(layer):
        for rows in cost.shares(layer.rows.out, schedule.blocks):
            script.item()
            depthwise.write(layer, rows)
        return
    width, part = padded(math.ceil(layer.columns.out / schedule.blocks), _PIXELS), _part(layer, script.target)
    for row in range(layer.rows.out):
        for column in range(0, layer.columns.out, width):
            for first in range(0, layer.groups, part):
                script.item()
                columns, channels = range(layer.columns.out)[column:][:width], range(layer.groups)[first:][:part]
                depthwise.write(_piece(script, layer, row, columns, channels), range(1), first)


def _piece(script: Script, layer: Layer, row: int, columns: range, channels: range) -> Layer:
    """Part of a signal, padded. Its taps stand as rows, which are a loop, so that a long kernel makes no long code."""
    axis, x = layer.columns, source_of(script, layer, range(row, row + 1), columns, channels)
    return replace(
        layer,
        rows=Axis(axis.kernel, axis.kernel, 1, 1, 0, 0, 1),
        columns=Axis.unit(len(columns)),
        groups=len(channels),
        x=x.by(x.strides[1] * axis.dilation, x.strides[1] * axis.stride, x.strides[2]),
        places=tuple(place.at(row, columns.start, channels.start) for place in layer.places),
    )


class Depthwise:
    """A layer's packed weights, and the call that computes any band of its rows."""

    def __init__(self, script: Script, layer: Layer) -> None:
        lanes, channels = script.target.lanes, layer.groups * layer.outputs

        def fill(out: Array, weights: Sequence[Array]) -> None:
            terms = np.zeros((padded(channels, lanes), 1 + layer.depth), np.float32)
            terms[:channels, 0] = weights[layer.weights + 1]
            terms[:channels, 1:] = weights[layer.weights].transpose(0, 2, 1, 3).reshape(channels, -1)
            out[...] = terms.reshape(len(out), lanes, -1).transpose(0, 2, 1)

        self.script = script
        self.weights = script.constant((math.ceil(channels / lanes), 1 + layer.depth, lanes), fill)

    def write(self, layer: Layer, rows: range, first: int = 0) -> None:
        """`layer` may have other places than the one that this was made for, and begin at channel `first` of it."""
        routine = _Rows(
            replace(layer.rows, size=0, after=0, out=0),
            layer.columns,
            layer.groups * layer.outputs,
            layer.inputs,
            layer.x.dtype.char,
            tuple(place.strides[1] for place in (layer.x, *layer.places)),
            layer.x.strides[2],
            layer.finish,
        )
        places = [place.by(place.strides[0]) for place in (layer.x, *layer.places)]
        weights = self.weights.at(first // self.script.target.lanes).by()
        self.script.call(routine, (rows.start, rows.stop, layer.rows.size), (weights, *places))


@dataclass(frozen=True)
class _Rows:
    """Everything along a row is constant, so padding costs nothing: the taps that fall in it are not written."""

    rows: Axis
    """Its size comes with each call."""
    columns: Axis
    channels: int
    group: int
    """The channels of one group."""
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
                    panel = weights + channel * (1 + rows.kernel * self.columns.kernel * self.group)
                    corner = source + channel * self.channel_stride
                    sums = self._sums(b, corner, x.strides[0], panel, taps, range(sample, sample + pixels), count)
                    for pixel, total in enumerate(sums):
                        targets = zip(outputs, self.column_strides[1:])
                        at = [output.at(row) + column * stride + pixel * stride for output, stride in targets]
                        self.finish.store(total, at, channel, count)

    def _tiles(self, b: Builder) -> Iterator[tuple[Index, int, int]]:
        """A tile's first column and width, and the first column of a tile that has the same taps inside the input."""
        out, interior = self.columns.out, self.columns.interior
        most = 4 if functions.cycles(self.finish.epilogue) > 8 else _PIXELS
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
            source = corner + row * (step * self.rows.dilation)
            for member in range(self.group):
                line = panel + row * (self.group * axis.kernel * lanes) + member * axis.kernel * lanes
                weights = [(line + (1 + tap) * lanes).load(lanes) for tap in range(axis.kernel)]
                for column, uses in sorted(readers.items()):
                    value = (source + column * self.column_strides[0]).load(lanes, n, self.channel_stride)
                    value = value.pick([lane - lane % self.group + member for lane in range(lanes)])
                    for pixel, tap in uses:
                        sums[pixel].set(b.fma(value, weights[tap], sums[pixel].get()))
        return [total.get() for total in sums]
