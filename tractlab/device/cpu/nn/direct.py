"""Direct convolution: one matrix product whose rows are gathered from the input as it runs."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tractlab.core.view import Array
from tractlab.device.base import Knobs
from tractlab.device.cpu.nn import cost, staging
from tractlab.device.cpu.nn.cost import Schedule
from tractlab.device.cpu.nn.finish import Finish
from tractlab.device.cpu.nn.layer import Layer, inside, reach
from tractlab.device.cpu.nn.product import Panel, multiply, pack_panels
from tractlab.device.cpu.nn.script import SINGLE, Place, Script
from tractlab.device.cpu.target import Target

_PIECES = 4
"""A thread's channels are cut into up to this many items, so that a quicker thread can take some over."""


def register_tiles(layer: Layer, columns: int, target: Target) -> list[tuple[int, int]]:
    return cost.register_tiles(target, columns, layer.outputs, layer.finish.is_long)


def schedules(layer: Layer, given: Knobs, target: Target) -> Iterator[Schedule]:
    height, width, cache = layer.rows.out, layer.columns.out, target.cache_bytes
    x_bytes = 4 * layer.rows.size * layer.columns.size * layer.inputs * layer.groups
    halo_bytes = 4 * (layer.rows.extent - 1) * len(reach(layer.columns, range(width))) * layer.inputs * layer.groups
    y_bytes, w_bytes = (4 * layer.groups * layer.outputs * count for count in (height * width, layer.depth))
    tiles = [given["registers"]] if "registers" in given else register_tiles(layer, width, target)
    for pixels, vectors in tiles:
        units, panel = height if height > 1 else -(-width // pixels), vectors * target.lanes
        panels = layer.groups if layer.groups > 1 else -(-layer.outputs // panel)
        most = 8 * (x_bytes + y_bytes) / cache
        for blocks, parts, turns in cost.splits(units, panels, given["threads"], most, given.get("blocks")):
            size, share = -(-units // blocks), -(-panels // parts)
            rows, columns = (size, width) if height > 1 else (1, min(width, size * pixels))
            groups, channels = (share, layer.outputs) if layer.groups > 1 else (1, min(layer.outputs, share * panel))
            compute = groups * rows * cost.product(target, (pixels, vectors), columns, channels, layer.depth)
            read = x_bytes * size / units + halo_bytes
            compute += cost.CALL + _is_staged(layer) * read / cost.OWN_CACHE
            passes = 1 if read < cache / 3 or layer.groups > 1 else share
            weights = w_bytes * groups * channels / (layer.groups * layer.outputs)
            shared = turns * (passes * read + y_bytes / blocks / parts) + (turns - 1) * weights * (weights > cache / 3)
            traffic = weights / cost.MEMORY + shared / cost.SHARED_CACHE
            yield Schedule(cost.overlapped(turns * compute, traffic), "direct", blocks, parts, (pixels, vectors))


def write(script: Script, layer: Layer, schedule: Schedule) -> None:
    direct = Direct(script, layer, schedule.registers)
    height, width = layer.rows.out, layer.columns.out
    if height > 1:
        blocks = [(rows, range(width)) for rows in cost.shares(height, schedule.blocks)]
    else:
        blocks = [(range(1), columns) for columns in cost.shares(width, schedule.blocks, schedule.registers[0])]
    parts = cost.shares(direct.units, schedule.parts)
    pieces = 1 if _is_staged(layer) else min(-(-_PIECES * schedule.parts // len(blocks)), _PIECES, *map(len, parts))
    for rows, columns in blocks:
        for part in parts:
            for piece in cost.shares(len(part), pieces):
                script.item()
                direct.write_block(layer, rows, columns, part[piece.start : piece.stop])


class Direct:
    """A layer's packed weights, and the calls that compute any block of it.

    Its channels come in `units`: groups if there are several, else panels. Sums so long that a panel would overflow
    the cache are taken in slabs of input channels.
    """

    def __init__(self, script: Script, layer: Layer, registers: tuple[int, int]) -> None:
        self.script, (self.pixels, vectors) = script, registers
        self.width = vectors * script.target.lanes
        reused = layer.rows.out * layer.columns.out > self.pixels
        count = math.ceil(reused * 4 * layer.depth * self.width / (script.target.cache_bytes / 4))
        self.slabs = cost.shares(layer.inputs, max(1, min(layer.inputs, count)))
        taps = layer.rows.kernel * layer.columns.kernel
        self.panels = [
            pack_panels(script, layer.groups, taps * len(slab), layer.outputs, self.width, partial(_pack, layer, slab))
            for slab in self.slabs
        ]
        self.units = layer.groups if layer.groups > 1 else len(self.panels[0])
        self.bias = layer.bias(script)
        self._offsets: dict[tuple[int, ...], Place] = {}

    def write(self, layer: Layer, rows: range) -> None:
        """`layer` may have other places than the one that this was made for."""
        self.write_block(layer, rows, range(layer.columns.out), range(self.units))

    def write_block(self, layer: Layer, rows: range, columns: range, units: range) -> None:
        grouped, script = layer.groups > 1, self.script
        channels = len(units) * (layer.outputs if grouped else self.width)
        first = units.start * (layer.outputs if grouped else self.width)
        inputs = range(units.start * layer.inputs, units.stop * layer.inputs) if grouped else range(layer.inputs)
        x = source_of(script, layer, rows, columns, inputs)
        apart = x.strides[0] * layer.rows.stride, x.strides[1] * layer.columns.stride
        start = self.bias.at(first).by(0, 0, 1)
        spares = [
            script.local(len(rows) * len(columns) * channels, len(columns) * channels, channels, 1)
            for _ in self.slabs[1:3]
        ]
        for number, (slab, panels) in enumerate(zip(self.slabs, self.panels), 1):
            last = number == len(self.slabs)
            outputs = [p.at(rows.start, columns.start, first) for p in layer.places] if last else [spares[~number & 1]]
            offsets, finish = self._table(layer, x, len(slab)), layer.finish if last else Finish()
            source = x.at(0, 0, slab.start).by(grouped * layer.inputs * x.strides[2], *apart)
            for panel, repeats, channel, step in self._runs(layer, panels, units):
                begun, *ends = (p.at(0, 0, channel).by(step * p.strides[2], *p.strides[:2]) for p in (start, *outputs))
                shape = repeats, len(rows), len(columns)
                multiply(script, self.pixels, shape, panel, offsets, (source, begun), ends, finish)
            start = outputs[0]

    def _runs(self, layer: Layer, panels: Sequence[Panel], units: range) -> Iterator[tuple[Panel, int, int, int]]:
        """Per call: its first panel, its repeats, its first channel within `units`, and the channels per repeat."""
        if layer.groups > 1:
            for panel in panels:
                yield panel._replace(place=panel.place.at(units.start)), len(units), panel.channel, layer.outputs
            return
        whole = len(units) - (panels[units[-1]].width < self.width)
        for skipped, repeats in ((0, whole), (whole, len(units) - whole)):
            if repeats:
                yield panels[units[skipped]], repeats, skipped * self.width, self.width

    def _table(self, layer: Layer, x: Place, inputs: int) -> Place:
        """How far each term of a sum lies from its first."""
        if (key := (*x.strides, inputs)) not in self._offsets:
            row, column, channel = np.ogrid[: layer.rows.kernel, : layer.columns.kernel, :inputs]
            taps = row * (layer.rows.dilation * x.strides[0]) + column * (layer.columns.dilation * x.strides[1])
            self._offsets[key] = self.script.table((taps + channel * x.strides[2]).astype(np.int64))
        return self._offsets[key]


def _pack(layer: Layer, slab: range, out: Array, weights: Sequence[Array], channels: slice) -> None:
    kernel = weights[layer.weights]
    grouped = kernel.reshape(layer.groups, layer.outputs, *kernel.shape[1:])[:, channels, slab.start : slab.stop]
    terms = grouped.transpose(0, 3, 4, 2, 1)
    out.reshape(terms.shape)[...] = terms


def _is_staged(layer: Layer) -> bool:
    return layer.x.dtype != SINGLE or any(len(axis.interior) < axis.out for axis in (layer.rows, layer.columns))


def source_of(script: Script, layer: Layer, rows: range, columns: range, channels: range) -> Place:
    """Where the first window of a block starts: in `x`, or in a padded float32 copy of what the block reads."""
    rows, columns = reach(layer.rows, rows), reach(layer.columns, columns)
    real_rows, real_columns = inside(layer.rows, rows), inside(layer.columns, columns)
    if layer.x.dtype == SINGLE and (real_rows, real_columns) == (rows, columns):
        return layer.x.at(rows.start, columns.start, channels.start)
    height, width, depth = len(rows), len(columns), len(channels)
    planar = abs(layer.x.strides[1]) < abs(layer.x.strides[2])
    band = script.local(height * width * depth, *((width * depth, 1, width) if planar else (width * depth, depth, 1)))
    top, left = real_rows.start - rows.start, real_columns.start - columns.start
    bottom, right = top + len(real_rows), left + len(real_columns)
    source = layer.x.at(real_rows.start, real_columns.start, channels.start)
    staging.copy(script, (len(real_rows), len(real_columns), depth), source, band.at(top, left))
    staging.clear(script, (top, width, depth), band)
    staging.clear(script, (height - bottom, width, depth), band.at(bottom))
    staging.clear(script, (len(real_rows), left, depth), band.at(top))
    staging.clear(script, (len(real_rows), width - right, depth), band.at(top, right))
    return band
