"""Launches of a product of two run-time matrices."""

from collections.abc import Sequence
from dataclasses import replace

from tractlab.core.window import Axis, Window
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import Family, Launch, Operand, Space
from tractlab.device.gpu.nn import cost, tiled, tiling
from tractlab.device.gpu.nn.emit import FOLDER, Output
from tractlab.tasks.conv import MatMul


def _product(task: MatMul) -> tiled.Product:
    """A 1x1 convolution whose groups are the batch."""
    a = task.a
    x = replace(a, shape=(*a.shape[:-1], 1, 1, a.shape[-1]), strides=(*a.strides[:-1], 0, 0, a.strides[-1]))
    return tiled.Product(x, 0, Window((Axis.unit(), Axis.unit())), Operand(1), task.b, Output(Operand(2), task.y))


def _space(task: MatMul, strategy: str | None, limits: Limits) -> Space:
    return {"strategy": ["tiled"], **tiling.space(_product(task).sizes(limits).cell, limits)}


def _knobs(task: MatMul, given: Knobs, limits: Limits) -> Knobs:
    strategy = choose(given, "strategy", ["tiled"], "tiled")
    return {"strategy": strategy, **cost.complete(_product(task).sizes(limits), given, limits)}


def _launches(task: MatMul, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    return tiled.launches(_product(task), knobs, limits)


MATMUL = Family(_knobs, _space, _launches, FOLDER)
