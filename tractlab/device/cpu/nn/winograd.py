"""Winograd's convolution, with any number of outputs per tile along each axis.

A work item transforms a block of tiles, multiplies them by one panel of weights after another, and transforms each
panel's products back, all in the thread's own cache.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from tractlab.core.view import Array
from tractlab.core.window import Axis
from tractlab.device.base import Knobs
from tractlab.device.cpu.buffers import LINE
from tractlab.device.cpu.nn import cost
from tractlab.device.cpu.nn.cost import Schedule
from tractlab.device.cpu.nn.finish import Finish
from tractlab.device.cpu.nn.layer import Layer
from tractlab.device.cpu.nn.product import Panel, multiply, pack_panels, padded
from tractlab.device.cpu.nn.script import Place, Script
from tractlab.device.cpu.nn.toom import MAX_POINTS, scheme
from tractlab.device.cpu.nn.transforms import Backward, Forward, Repair
from tractlab.device.cpu.target import Target

MAX_NOISE = 25
"""How many times the plain sum's rounding error a tile may have. It keeps whole models well within 1e-4."""
_PASS = 2.0
"""The cycles that one vector takes through one pass of a transform."""
_GROWTH = 1 / 40
"""The cycles that each byte added to the weights must save: it costs memory, and a bus that all threads share."""
_SHORTLIST = 6
_LEAST_GROUP = 8
"""Each group has calls of its own, which fewer input channels than this cannot pay for."""


def tiles(layer: Layer) -> list[tuple[int, int]]:
    """The tiles that can compute a layer."""
    axes = layer.rows, layer.columns
    if layer.inputs < (_LEAST_GROUP if layer.groups > 1 else 1) or layer.x.strides[2] != 1:
        return []
    if any(min(axis.stride, axis.dilation) > 1 or axis.kernel >= MAX_POINTS for axis in axes):
        return []
    return _tiles(*((axis.kernel, axis.stride, min(-(-axis.out // axis.dilation), MAX_POINTS)) for axis in axes))


@lru_cache(256)
def _tiles(*axes: tuple[int, int, int]) -> list[tuple[int, int]]:
    def noises(taps: int, stride: int, out: int) -> dict[int, float]:
        most = min(out, (MAX_POINTS - taps) // stride + 1) if taps > stride else 1
        return {size: scheme(size, taps, stride).noise for size in range(1, most + 1)}

    down, along = (noises(*axis) for axis in axes)
    return [(h, w) for h in down for w in along if h * w > 1 and down[h] * along[w] <= MAX_NOISE]


def schedules(layer: Layer, given: Knobs, target: Target) -> Iterator[Schedule]:
    weights, threads = 4 * layer.inputs * layer.outputs, int(given["threads"])

    def rough(tile: tuple[int, int]) -> float:
        count, points = _counts(layer, tile)
        compute = count * (layer.inputs * layer.outputs / 2 + 2 * _PASS * (layer.inputs + layer.outputs)) / target.lanes
        return points * (cost.overlapped(compute, weights / cost.MEMORY) / threads + weights * _GROWTH)

    for tile in [given["tile"]] if "tile" in given else sorted(tiles(layer), key=rough)[:_SHORTLIST]:
        yield from _schedules(layer, tile, given, target)


def _counts(layer: Layer, tile: tuple[int, int]) -> tuple[int, int]:
    """How many tiles there are, and how many points each has."""
    axes = list(zip((layer.rows, layer.columns), tile))
    points = math.prod(scheme(size, axis.kernel, axis.stride).points for axis, size in axes)
    return math.prod(_count(axis, size) for axis, size in axes), points


def _count(axis: Axis, size: int) -> int:
    """Each stretch of `size * dilation` outputs is covered by `dilation` interleaved tiles."""
    whole, rest = divmod(axis.out, size * axis.dilation)
    return whole * axis.dilation + min(rest, axis.dilation)


def _schedules(layer: Layer, tile: tuple[int, int], given: Knobs, target: Target) -> Iterator[Schedule]:
    (count, points), cache, lanes = _counts(layer, tile), target.cache_bytes, target.lanes
    passes = (layer.rows.kernel > 1) + (layer.columns.kernel > 1)
    growth = 4 * layer.outputs * (points * layer.inputs - layer.depth)
    choices = [given["registers"]] if "registers" in given else cost.register_tiles(target, count, layer.outputs)[:6]
    teams = math.gcd(layer.groups, given["threads"])
    for pixels, vectors in choices:
        units, panel = -(-count // pixels), vectors * lanes
        panels, tile_bytes = -(-layer.outputs // panel), 4 * points * (layer.inputs + panel)
        most = 6 * count * tile_bytes / cache
        for blocks, parts, turns in cost.splits(units, panels, given["threads"] // teams, most, given.get("blocks")):
            size = min(count, -(-units // blocks) * pixels)
            channels = min(layer.outputs, -(-panels // parts) * panel)
            transforms = size * _PASS * passes * (math.ceil(layer.inputs / lanes) + math.ceil(channels / lanes) + 1)
            products = cost.product(target, (pixels, vectors), size, channels, layer.inputs)
            weights, held = 4 * points * layer.inputs * channels, size * tile_bytes
            spilled = min(1, max(0, 2 * held / cache - 1)) * held * (1 + channels / panel)
            again = (turns - 1) * weights * min(1, max(0, 2 * (weights + held) / cache - 1))
            images = 4 * size * math.prod(tile) * (layer.rows.stride * layer.columns.stride * layer.inputs + channels)
            traffic = weights / cost.MEMORY + again / cost.SHARED_CACHE
            rest = (spilled + images / 2) / cost.SHARED_CACHE + cost.CALL * (1 + 2 * channels / panel)
            group = cost.overlapped(turns * points * products, traffic) + turns * (points * transforms + rest)
            cycles = layer.groups * (group / teams + growth * _GROWTH)
            yield Schedule(cycles, "winograd", blocks, parts, (pixels, vectors), tile)


def write(script: Script, layer: Layer, schedule: Schedule) -> None:
    lanes, (pixels, vectors) = script.target.lanes, schedule.registers
    # A column kernel is a row kernel over the transposed image, which saves its routines and a pass.
    turned, tile = layer.columns.kernel == 1, schedule.tile
    if turned:
        x, *places = (p.by(p.strides[1], p.strides[0], p.strides[2]) for p in (layer.x, *layer.places))
        layer, tile = replace(layer, rows=layer.columns, columns=layer.rows, x=x, places=tuple(places)), tile[::-1]
    rows, columns = ((size, axis.kernel, axis.stride) for size, axis in zip(tile, (layer.rows, layer.columns)))
    down, along = scheme(*rows), scheme(*columns)
    (count, points), across = _counts(layer, tile), _count(layer.columns, tile[1])
    spread = np.kron(down.kernel, along.kernel).astype(np.float32)

    def pack(first: int, out: Array, weights: Sequence[Array], channels: slice) -> None:
        kernel = weights[layer.weights][first:][channels]
        taps = np.ascontiguousarray(kernel.reshape(*kernel.shape[:2], -1).T, np.float32).reshape(spread.shape[1], -1)
        if out.flags.c_contiguous:
            np.matmul(spread, taps, out.reshape(points, -1))
        else:
            out[...] = (spread @ taps).reshape(out.shape)

    bias, offsets = layer.bias(script), script.table(np.arange(layer.inputs, dtype=np.int64))
    widest = max(padded(layer.inputs, lanes), vectors * lanes)
    zeros = script.zeros(widest)
    steps = layer.rows.dilation, layer.columns.dilation
    forward = Forward(rows, columns, steps, layer.x.dtype.char, min(lanes, layer.inputs))
    sizes, pads, outs = zip(*((axis.size, axis.before, axis.out) for axis in (layer.rows, layer.columns)))
    repair, kernel = Repair(steps, layer.x.dtype.char, layer.finish), script.unpacked().by(layer.depth)
    geometry = layer.inputs, *sizes, *pads, *rows, *columns

    def item(x: Place, block: range, panels: Sequence[Panel], first: int) -> None:
        script.item()
        spare = script.local(max(down.input.shape) * along.points * widest, along.points * widest, widest)
        v, m = (_domain(script, len(block), down.points, along.points, n) for n in (layer.inputs, vectors * lanes))
        alarm, patch, run = script.local(1), script.local(layer.depth), (block.start, block.stop, across)
        script.call(forward, (*run, layer.inputs, *sizes, *pads), (x, zeros, spare, v))
        sources, products = (_by_point(v), zeros.by(0, 0, 0)), [_by_point(m)]
        for panel in panels:
            multiply(script, pixels, (points, 1, len(block)), panel, offsets, sources, products, Finish())
            channel, extent = first + panel.channel, (*run, panel.width, *outs)
            shifts, outputs = bias.at(channel).by(), [_pixels(place.at(0, 0, channel)) for place in layer.places]
            backward = Backward(rows, columns, steps, layer.finish, min(lanes, panel.width))
            script.call(backward, extent, (m, spare, shifts, alarm, *outputs))
            script.call(repair, (*extent, *geometry), (x, kernel.at(channel).by(), shifts, patch, alarm, *outputs))

    for group in range(layer.groups):
        source, first = _pixels(layer.x.at(0, 0, group * layer.inputs)), group * layer.outputs
        panels = pack_panels(script, points, layer.inputs, layer.outputs, vectors * lanes, partial(pack, first))
        for block in cost.shares(count, schedule.blocks, pixels):
            for part in cost.shares(len(panels), schedule.parts):
                item(source, block, panels[part.start : part.stop], first)


def _domain(script: Script, count: int, down: int, along: int, channels: int) -> Place:
    """Room for a matrix per point, by (tile, point row, point column).

    Matrices lie an odd number of cache lines apart, so that the points of a tile fall in different cache sets.
    """
    line, pitch = LINE // 4, padded(channels, script.target.lanes)
    apart = (-(-count * pitch // line) | 1) * line
    return script.local(down * along * apart, pitch, along * apart, apart)


def _by_point(domain: Place) -> Place:
    return domain.by(domain.strides[2], 0, domain.strides[0])


def _pixels(place: Place) -> Place:
    return place.by(*place.strides[:2])
