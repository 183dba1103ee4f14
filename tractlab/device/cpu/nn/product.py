"""The matrix-product microkernel behind every dense convolution, and the packing of its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tractlab.core.view import Array
from tractlab.device.cpu.buffers import LINE
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.memory import Pointer, Variable
from tractlab.device.cpu.nn.finish import Finish
from tractlab.device.cpu.nn.script import SINGLE, Arguments, Place, Script, Strided
from tractlab.device.cpu.values import Value

_STREAM_LEAD = 2048
"""Weights that only one tile reads are fetched this many ahead, since a whole panel ahead may not fit the cache."""


@dataclass(frozen=True)
class Product:
    """`y[r, i, j, :] = finish(start[r, i, j, :] + sum(x[r, i, j][offsets[k]] * w[r, k, :] for k))`.

    The sums of `pixels` neighbours along `j` and of `width` channels stay in registers. The table of offsets lets one
    loop walk any kernel over any layout. A row's last tile overlaps the one before it, so `start` must not be `y`.
    """

    pixels: int
    width: int
    finish: Finish
    fetches: int
    """The cache lines of the next panel to ask for at each `k`. That panel is likely still in main memory."""

    def emit(self, b: Builder, arguments: Arguments) -> None:
        repeats, rows, columns, depth, lead, pace = arguments.numbers(6)
        offsets, w = arguments.place(0, np.int64).start, arguments.place(1)
        x, start, outputs = arguments.place(3), arguments.place(3), self.finish.read(arguments, 3)
        lanes = b.target.lanes
        counts = [min(lanes, self.width - first) for first in range(0, self.width, lanes)]
        with b.loop(0, repeats) as repeat:
            ahead = b.variable((w.at(repeat) + lead).address)
            with b.loop(0, rows) as row, b.loop(0, columns, self.pixels) as column:
                first = b.minimum(column, columns - self.pixels)
                starts, sources = (self._pixels(place, repeat, row, first) for place in (start, x))
                sums = [[b.variable((at + v * lanes).load(lanes, n)) for v, n in enumerate(counts)] for at in starts]
                panel = w.at(repeat)
                with b.loop(0, depth) as k:
                    offset = (offsets + k).load()
                    weights = [(panel + k * (len(counts) * lanes) + v * lanes).load(lanes) for v in range(len(counts))]
                    for source, line in zip(sources, sums):
                        value = (source + offset).load()
                        for total, weight in zip(line, weights):
                            total.set(b.fma(value, weight, total.get()))
                    for fetch in range(self.fetches):
                        (b.pointer(ahead.get(), np.uint8) + fetch * LINE).prefetch(level=2)
                    ahead.set(ahead.get() + pace)
                self._store(b, sums, counts, [Strided(o.at(repeat, row, first), o.strides[2:]) for o in outputs])

    def _pixels(self, place: Strided, *index: Value | int) -> list[Pointer]:
        pointers = [place.at(*index)]
        while len(pointers) < self.pixels:
            pointers.append(pointers[-1] + place.strides[2])
        return pointers

    def _store(self, b: Builder, sums: list[list[Variable]], counts: list[int], outputs: list[Strided]) -> None:
        lanes = b.target.lanes
        if not self.finish.is_long:
            for pixel, line in enumerate(sums):
                for v, (total, count) in enumerate(zip(line, counts)):
                    self.finish.store(total.get(), [output.at(pixel) for output in outputs], v * lanes, count)
            return
        spilled = b.stack(SINGLE, self.pixels * len(counts) * lanes)
        for number, total in enumerate(total for line in sums for total in line):
            (spilled + number * lanes).store(total.get())
        with b.loop(0, self.pixels) as turn:
            for v, count in enumerate(counts):
                value = (spilled + (turn * len(counts) + v) * lanes).load(lanes)
                self.finish.store(value, [output.at(turn) for output in outputs], v * lanes, count)


class Panel(NamedTuple):
    """`depth` packed rows of the weights of `width` channels, from `channel` on. Its stride is that between repeats."""

    place: Place
    channel: int
    width: int
    depth: int


def multiply(
    script: Script,
    pixels: int,
    shape: tuple[int, int, int],
    panel: Panel,
    offsets: Place,
    sources: Sequence[Place],
    outputs: Sequence[Place],
    finish: Finish,
) -> None:
    """Call a `Product` over `shape`: repeats, rows and columns. `sources` are its `x` and `start`."""
    repeats, rows, columns = shape
    if all(place.strides[1] == columns * place.strides[2] for place in (*sources, *outputs)):
        rows, columns = 1, rows * columns
    pixels = min(pixels, columns)
    pace = -(-padded(panel.width, script.target.lanes) * SINGLE.itemsize // (rows * -(-columns // pixels)))
    routine = Product(pixels, panel.width, finish, -(-pace // LINE))
    lead = panel.place.strides[0] if rows * columns > pixels else _STREAM_LEAD
    script.call(
        routine, (repeats, rows, columns, panel.depth, lead, pace), (offsets.by(), panel.place, *sources, *outputs)
    )


def padded(width: int, lanes: int) -> int:
    return -(-width // lanes) * lanes


Pack = Callable[[Array, Sequence[Array], slice], None]
"""Fills a (repeats, depth, channels) array from the task's weights, for a slice of the channels."""


def pack_panels(script: Script, repeats: int, depth: int, channels: int, width: int, pack: Pack) -> list[Panel]:
    """Lay `repeats` matrices out as panels of `width` channels, end to end in the order that they are read."""
    lanes = script.target.lanes
    panels: list[Panel] = []

    def fill(memory: Array, weights: Sequence[Array]) -> None:
        for panel in panels:
            count = padded(panel.width, lanes)
            out = memory[repeats * depth * panel.channel :][: repeats * depth * count].reshape(repeats, depth, count)
            out[..., panel.width :] = 0
            pack(out[..., : panel.width], weights, slice(panel.channel, panel.channel + panel.width))

    whole = script.constant((repeats * depth * padded(channels, lanes),), fill)
    for channel in range(0, channels, width):
        count = min(width, channels - channel)
        panels.append(
            Panel(whole.at(repeats * depth * channel).by(depth * padded(count, lanes)), channel, count, depth)
        )
    return panels
