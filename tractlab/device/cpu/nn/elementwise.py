"""A formula over strided views, one vector at a time."""

from collections.abc import Sequence

from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import Design
from tractlab.device.cpu.nn.functions import cycles, evaluate
from tractlab.device.cpu.nn.sweep import CYCLES_PER_NANOSECOND, vector_axis
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.tiles import Tile, simplified, tiled
from tractlab.tasks.elementwise import Elementwise

_ITEM_VECTORS = 256


def design(task: Elementwise, knobs: Knobs, target: Target) -> Design:
    views, lanes = simplified([*task.arguments, task.y]), target.lanes
    axis, per_element = vector_axis(views, lanes, cycles(task.formula))
    used = min(lanes, views[0].shape[axis])

    def step(b: Builder, tiles: Sequence[Tile]) -> None:
        *arguments, (y, y_stride) = ((start, strides[axis] if used > 1 else 1) for start, strides in tiles)
        values = [start.load(lanes, used, stride) for start, stride in arguments]
        y.store(evaluate(b, task.formula, values, lanes), used, y_stride)

    tile = tuple(used if each == axis else 1 for each in range(views[0].rank))
    return tiled(views, tile, step, task.formula, _ITEM_VECTORS, task.y.size * per_element / CYCLES_PER_NANOSECOND)
