"""Runs a chain of convolutions a few rows at a time, so that the tensors between them never leave a core's cache.

Each thread takes one band of the last layer's rows. Between two layers lies a window of rows that slides down the
image, so only the rows at the seam of two bands are computed twice.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tractlab.core.window import Axis
from tractlab.device.base import Knobs
from tractlab.device.cpu.family import Design
from tractlab.device.cpu.nn import conv, cost, depthwise, direct, staging
from tractlab.device.cpu.nn.layer import Batch, Layer, image, inside, layer_of, reach
from tractlab.device.cpu.nn.script import SINGLE, Place, Script
from tractlab.device.cpu.target import Target
from tractlab.tasks.base import Task
from tractlab.tasks.chain import Chain
from tractlab.tasks.conv import Convolution

MAX_STAGES = 12
_BARRIER = 2500
"""The cycles that threads lose between two kernels."""


class _Plan(NamedTuple):
    cycles: float
    layers: Sequence[Layer]
    bands: Sequence[range]
    step: int
    """How many of the last layer's rows are made at a time."""


def fuse(first: Task, second: Task, threads: int, target: Target) -> Chain | None:
    """The two as one chain, if the cost model finds that quicker. `second` reads `first`'s output as its `x`."""
    if not isinstance(first, Chain | Convolution) or not isinstance(second, Convolution):
        return None
    stages = (*(first.stages if isinstance(first, Chain) else [first]), second)
    views = [view for stage in stages for view in (*stage.inputs, stage.y)]
    if len(stages) > MAX_STAGES or stages[-2].y != second.x or any(v.dtype != SINGLE or not v.size for v in views):
        return None
    apart = _cycles(first, threads, target) + _cycles(second, threads, target) + _BARRIER / second.y.shape[0]
    return Chain(stages) if _cycles(Chain(stages), threads, target) < apart else None


def _cycles(task: Chain | Convolution, threads: int, target: Target) -> float:
    """For one image."""
    if isinstance(task, Chain):
        return _plan(task, threads, target).cycles
    layer, batch = layer_of(task)
    return conv.schedule(layer, {"threads": threads}, target).cycles * math.prod(batch.shape) / task.y.shape[0]


def design(task: Chain, knobs: Knobs, target: Target) -> Design:
    plan, script = _plan(task, knobs["threads"], target), Script(target)
    kernels = [
        depthwise.Depthwise(script, layer)
        if depthwise.unrolls(layer, target)
        else direct.Direct(script, layer, _registers(layer, plan.step, target))
        for layer in plan.layers
    ]
    for band in plan.bands:
        script.item()
        windows = [_Window(script, *pair) for pair in zip(plan.layers[1:], _heights(plan.layers, plan.step))]
        for first in band[:: plan.step]:
            wanted = [range(first, min(band.stop, first + plan.step))]
            for window in reversed(windows):
                wanted.insert(0, window.advance(wanted[0]))
            for number, (kernel, layer, rows) in enumerate(zip(kernels, plan.layers, wanted)):
                x = windows[number - 1].place if number else layer.x
                y = windows[number].place if number < len(windows) else layer.places[0]
                if rows:
                    with script.scope():
                        kernel.write(replace(layer, x=x, places=(y, *layer.places[1:])), rows)
    return script.design(plan.cycles * len(plan.bands), *Batch.of([*task.inputs, *task.outputs]))


class _Window:
    """The rows of a layer's input that are at hand."""

    def __init__(self, script: Script, reader: Layer, height: int) -> None:
        self._script, self._axis, self._height = script, reader.rows, height
        self._row = reader.columns.size, reader.groups * reader.inputs
        self._memory = script.local(height * math.prod(self._row), math.prod(self._row), self._row[1], 1)
        self._held = range(0)

    @property
    def place(self) -> Place:
        """Where row 0 would lie."""
        return self._memory.at(-self._held.start)

    def advance(self, outputs: range) -> range:
        """Make room for what these rows of the reader need, and return the rows that are still to be computed."""
        needed = _needed(self._axis, outputs)
        if not needed:
            return needed
        kept, origin = range(needed.start, self._held.stop), self._held.start
        if not kept or needed.stop - origin > self._height:
            staging.copy(self._script, (len(kept), *self._row), self.place.at(kept.start), self._memory)
            origin = needed.start
        self._held = range(origin, needed.stop)
        return needed[len(kept) :]


def _needed(axis: Axis, outputs: range) -> range:
    return inside(axis, reach(axis, outputs)) if outputs else outputs


def _heights(layers: Sequence[Layer], step: int) -> list[int]:
    """The rows of each window. Its spare rows keep those that slide to the top from overlapping where they were."""
    heights = []
    for layer in layers[:0:-1]:
        step = min(layer.rows.size, len(reach(layer.rows, range(step))))
        heights.append(min(layer.rows.size, step + max(0, layer.rows.extent - layer.rows.stride)))
    return heights[::-1]


def _registers(layer: Layer, step: int, target: Target) -> tuple[int, int]:
    return direct.register_tiles(layer, _run(layer, step), target)[0]


def _run(layer: Layer, rows: int) -> int:
    """How many pixels of so many rows lie evenly spaced."""
    return layer.columns.out * (rows if layer.rows.stride * layer.rows.kernel * layer.columns.kernel == 1 else 1)


def _layers(task: Chain) -> Iterator[Layer]:
    """The places of the tensors inside the chain are stand-ins."""
    operand, last = 1, len(task.inputs)
    # Dense layers are one long row, which is stood on end so that it can be cut into bands.
    upright = all(stage.window.axes == (Axis.unit(), Axis.unit(stage.x.shape[3])) for stage in task.stages)
    for number, stage in enumerate(task.stages):
        places = [image(0, stage.x), image(last, stage.y)]
        places += [image(operand + offset, extra) for offset, extra in enumerate(stage.extras)]
        operand += len(stage.extras)
        x, *places = (place.by(place.strides[1], *place.strides[1:]) if upright else place for place in places)
        yield Layer.of(stage, stage.window.axes[::-1] if upright else stage.window.axes, x, places, 2 * number)


@lru_cache(256)
def _plan(task: Chain, threads: int, target: Target) -> _Plan:
    layers = list(_layers(task))
    height, cache = layers[-1].rows.out, target.cache_bytes
    bands = cost.shares(height, min(threads, height))
    row_bytes = [4 * layer.columns.size * layer.groups * layer.inputs for layer in layers[1:]]
    weights = sum(4 * layer.groups * layer.outputs * layer.depth for layer in layers)

    def held(step: int) -> int:
        return sum(rows * nbytes for rows, nbytes in zip(_heights(layers, step), row_bytes))

    steps = 1
    while (step := math.ceil(len(bands[0]) / steps)) > 1 and held(step) > cache / 3:
        steps += max(1, steps // 4)
    compute = max(_compute(layers, band, step, target) for band in (bands[0], bands[len(bands) // 2]))
    overflow = min(1, max(0, 2 * (held(step) + weights) / cache - 1))
    shared = task.nbytes / task.outputs[0].shape[0] / len(bands) + overflow * steps * (2 * held(step) + weights)
    return _Plan(cost.overlapped(compute, weights / cost.MEMORY + shared / cost.SHARED_CACHE), layers, bands, step)


def _compute(layers: Sequence[Layer], rows: range, step: int, target: Target) -> float:
    total, calls = 0.0, math.ceil(len(rows) / step)
    for layer in reversed(layers):
        if depthwise.unrolls(layer, target):
            per_row = depthwise.cycles(layer, target) / layer.rows.out
        else:
            run, registers = _run(layer, step), _registers(layer, step, target)
            per_run = layer.groups * cost.product(target, registers, run, layer.outputs, layer.depth)
            per_row = per_run * layer.columns.out / run
        total += len(rows) * per_row + calls * cost.CALL
        rows = _needed(layer.rows, rows)
    return total
