"""A formula over strided views, one vector at a time."""

from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.family import Design, Frame, Stage
from tractlab.device.cpu.nn.functions import cycles, evaluate
from tractlab.device.cpu.nn.sweep import CYCLES_PER_NANOSECOND, Sweep, simplified, vector_axis
from tractlab.device.cpu.target import Target
from tractlab.tasks.elementwise import Elementwise


def design(task: Elementwise, knobs: Knobs, target: Target) -> Design:
    y, *arguments = views = simplified([task.y, *task.arguments])
    axis, per_element = vector_axis(views, target.lanes, cycles(task.formula))
    sweep = Sweep(y.shape, axis, target.lanes, segment=64)

    def emit(b: Builder, frame: Frame) -> None:
        for cursor in sweep.cursors(b, frame):
            values = [cursor.load(pointer, view.strides) for pointer, view in zip(frame.operands, arguments)]
            cursor.store(frame.operands[-1], y.strides, evaluate(b, task.formula, values, cursor.lanes))

    return Design([Stage(emit, sweep.items, y.size * per_element / CYCLES_PER_NANOSECOND)])
