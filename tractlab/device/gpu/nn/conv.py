"""Launches of convolution: `tiled` as a matrix product, or `direct` where groups are too narrow to fill a tile."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tractlab.core.view import ALIGN, Array, View, channels_last
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import Define, Family, Launch, Operand, Space, Table, ceil_div, round_up
from tractlab.device.gpu.nn import cost, tiled, tiling
from tractlab.device.gpu.nn.emit import FOLDER, Bound, Output, flat, flat_knobs, flat_space, gathered, real_type
from tractlab.tasks.conv import Convolution
from tractlab.tasks.formula import argument

_PIXELS = (1, 2, 4, 8)
_NARROW = 8
"""A group with this many output channels or fewer would leave half of the narrowest tile empty."""
_RESIDENT_THREADS = 768
"""Per compute unit. Left alone, the compiler spends every register on loading all taps at once."""
_BUSY_THREADS = 512
"""Per compute unit, the threads to keep before each takes on more pixels."""


def _output(task: Convolution, groups: int) -> Output:
    """Every view as (group, image, row, column, channel of the group), and the bias added before the epilogue."""

    def grouped(view: View) -> View:
        (n, c, h, w), (image, channel, row, column) = view.shape, view.strides
        strides = c // groups * channel, image, row, column, channel
        return replace(view, shape=(groups, n, h, w, c // groups), strides=strides)

    bias = View.dense(real_type(task.y), (task.y.shape[1], 1, 1)).broadcast(task.y.shape)
    operands: dict[int, tuple[Bound, View]] = {1: (Table(bias.dtype, lambda weights: weights[1]), grouped(bias))}
    operands |= {2 + i: (Operand(1 + i), grouped(extra)) for i, extra in enumerate(task.extras)}
    formula = task.epilogue.substitute([argument(0) + argument(1), *map(argument, list(operands)[1:])])
    return Output(Operand(len(task.inputs)), grouped(task.y), formula, operands)


def _windows(task: Convolution) -> tuple[View, int]:
    """x as (group, image, row, column, kernel row, kernel column, channel of the group), and its offset."""
    x, (height, width), inputs = task.x, task.window, task.weights[0][1]
    image, channel, row, column = x.strides
    shape = task.groups, x.shape[0], height.out, width.out, height.kernel, width.kernel, inputs
    steps = row * height.stride, column * width.stride, row * height.dilation, column * width.dilation
    origin = -height.before * row - width.before * column
    align = math.gcd(x.align, origin * x.dtype.itemsize)
    return View(x.dtype, shape, (inputs * channel, image, *steps, channel), align), origin


def product(task: Convolution) -> tiled.Product:
    channels, inputs, *_ = task.weights[0]
    outputs, terms = channels // task.groups, inputs * task.window.taps
    w = View.dense(task.y.dtype, (task.groups, terms, round_up(outputs, ALIGN // task.y.dtype.itemsize)))

    def pack(weights: Sequence[Array]) -> Array:
        packed = np.zeros((task.groups, task.window.taps, inputs, w.shape[-1]), w.dtype)
        packed[..., :outputs] = weights[0].reshape(task.groups, outputs, inputs, task.window.taps).transpose(0, 3, 2, 1)
        return packed

    return tiled.Product(*_windows(task), task.window, Table(w.dtype, pack), w, _output(task, task.groups))


def _is_depthwise(task: Convolution) -> bool:
    return task.x.shape[1] == task.y.shape[1] == task.groups


def _strategies(task: Convolution) -> list[str]:
    """The rule's choice first. The direct kernel clamps its taps into the input, so it needs one."""
    if not task.x.size:
        return ["tiled"]
    narrow = task.groups > 1 and task.y.shape[1] // task.groups <= _NARROW
    return ["direct", "tiled"] if narrow else ["tiled", "direct"]


def _space(task: Convolution, strategy: str | None, limits: Limits) -> Space:
    strategies = _strategies(task)
    if (strategy or strategies[0]) == "tiled":
        return {"strategy": strategies, **tiling.space(product(task).sizes(limits).cell, limits)}
    widest = _output(task, 1 if _is_depthwise(task) else task.groups).vector
    return {**flat_space(widest, limits), "strategy": strategies, "outputs": _PIXELS}


def _knobs(task: Convolution, given: Knobs, limits: Limits) -> Knobs:
    strategies = _strategies(task)
    if choose(given, "strategy", strategies, strategies[0]) == "tiled":
        return {"strategy": "tiled", **cost.complete(product(task).sizes(limits), given, limits)}
    knobs = flat_knobs(_space(task, "direct", limits), given, limits)
    spare = task.y.size // (knobs["vector"] * _BUSY_THREADS * limits.compute_units)
    pixels = max(n for n in _PIXELS if n == 1 or n <= min(spare, task.y.shape[3], 16 // knobs["vector"], 4))
    return {**knobs, "outputs": choose(given, "outputs", _PIXELS, pixels)}


def _direct(task: Convolution, knobs: Knobs) -> Launch:
    output, vector, pixels = _output(task, 1), knobs["vector"], knobs["outputs"]
    images, channels, height, width = task.y.shape
    defines: dict[str, Define] = {
        "CHANNELS": channels,
        "GROUP_INPUTS": task.weights[0][1],
        "GROUP_OUTPUTS": channels // task.groups,
        "DEPTHWISE": _is_depthwise(task),
        "PIXELS": pixels,
        "RESIDENT_GROUPS": max(1, min(16, _RESIDENT_THREADS // math.prod(knobs["threadgroup"]))),
        "PADDED": "(PADDED_HEIGHT || PADDED_WIDTH)",
        "X_IMAGE": task.x.strides[0],
        "X_ROW": task.x.strides[2],
        "X_COLUMN": task.x.strides[3],
        **gathered("x", task.x.transposed(channels_last(4)), output.y, vector),
        **tiled.window_defines(task.window),
        **output.defines(vector),
        **tiled.wide_offsets(_windows(task)[0], View.dense(task.y.dtype, task.weights[0])),
    }
    w = Table(task.y.dtype, lambda weights: weights[0].transpose(2, 3, 1, 0))
    grid = images * height * ceil_div(width, pixels) * channels // vector, 1, 1
    return Launch("nn/direct.c", grid, flat(knobs["threadgroup"]), {"x": Operand(0), "w": w, **output.buffers}, defines)


def _launches(task: Convolution, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    return tiled.launches(product(task), knobs, limits) if knobs["strategy"] == "tiled" else [_direct(task, knobs)]


CONVOLUTION = Family(_knobs, _space, _launches, FOLDER)
