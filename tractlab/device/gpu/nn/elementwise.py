"""Launches of a formula over every element."""

from collections.abc import Sequence
from dataclasses import replace

from tractlab.core.view import merge_axes
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.launch import Family, Launch, Operand, Space
from tractlab.device.gpu.nn.emit import FOLDER, Output, flat, flat_knobs, flat_space
from tractlab.tasks.elementwise import Elementwise


def _output(task: Elementwise) -> Output:
    """The views in y's memory order, with as few axes as can be and at least one."""
    merged = merge_axes([view.transposed(task.y.order) for view in (*task.arguments, task.y)])
    *arguments, y = (replace(view, shape=view.shape or (1,), strides=view.strides or (1,)) for view in merged)
    return Output(Operand(len(arguments)), y, task.formula, {i: (Operand(i), view) for i, view in enumerate(arguments)})


def _space(task: Elementwise, strategy: str | None, limits: Limits) -> Space:
    return flat_space(_output(task).vector, limits)


def _knobs(task: Elementwise, given: Knobs, limits: Limits) -> Knobs:
    return flat_knobs(_space(task, None, limits), given, limits)


def _launches(task: Elementwise, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    output, vector = _output(task), knobs["vector"]
    grid = task.y.size // vector, 1, 1
    return [Launch("nn/elementwise.c", grid, flat(knobs["threadgroup"]), output.buffers, output.defines(vector))]


ELEMENTWISE = Family(_knobs, _space, _launches, FOLDER)
