"""The product of two run-time matrices. Each panel of `b` is packed just before the microkernel uses it."""

import math

import numpy as np

from tractlab.device.base import Knobs
from tractlab.device.cpu.family import Design
from tractlab.device.cpu.nn import cost, staging
from tractlab.device.cpu.nn.finish import Finish
from tractlab.device.cpu.nn.layer import Batch
from tractlab.device.cpu.nn.product import Panel, multiply, padded
from tractlab.device.cpu.nn.script import SINGLE, Place, Script
from tractlab.device.cpu.target import Target
from tractlab.tasks.conv import MatMul
from tractlab.tasks.formula import IDENTITY

_BLOCK_ROWS = 512
"""Enough rows to make packing a panel once for each block cheap."""


def design(task: MatMul, knobs: Knobs, target: Target) -> Design:
    views = task.a, task.b, task.y
    a, b, y = (Place.operand(number, view.dtype, (0, *view.strides[-2:])) for number, view in enumerate(views))
    (height, depth), width = task.a.shape[-2:], task.y.shape[-1]
    pixels, vectors = registers = cost.register_tiles(target, height, width)[0]
    panels = [range(width)[first : first + vectors * target.lanes] for first in range(0, width, vectors * target.lanes)]
    batch, script = Batch.of(views, task.y.rank - 2), Script(target)
    wanted = math.ceil(4 * knobs["threads"] / math.prod(batch.shape))
    parts = min(len(panels), wanted)
    blocks = min(math.ceil(height / pixels), max(math.ceil(height / _BLOCK_ROWS), wanted // parts))
    offsets = script.table(np.arange(depth, dtype=np.int64) * (a.strides[2] if a.dtype == SINGLE else 1))
    start, finish = script.zeros(vectors * target.lanes).by(0, 0, 0), Finish(IDENTITY, ((y.dtype.char, 1),))
    for rows in cost.shares(height, blocks, pixels):
        for part in cost.shares(len(panels), parts):
            script.item()
            x = a.at(0, rows.start)
            if a.dtype != SINGLE:
                x = script.local(len(rows) * depth, len(rows) * depth, depth, 1)
                staging.copy(script, (1, len(rows), depth), a.at(0, rows.start), x)
            for columns in panels[part.start : part.stop]:
                with script.scope():
                    pitch = padded(len(columns), target.lanes)
                    packed = script.local(depth * pitch, depth * pitch, pitch, 1)
                    staging.copy(script, (1, depth, len(columns)), b.at(0, 0, columns.start), packed)
                    staging.clear(script, (1, depth, pitch - len(columns)), packed.at(0, 0, len(columns)))
                    panel = Panel(packed.by(0), columns.start, len(columns), depth)
                    sources = x.by(0, 0, x.strides[1]), start
                    outputs = [y.at(0, rows.start, columns.start).by(0, 0, y.strides[1])]
                    multiply(script, pixels, (1, 1, len(rows)), panel, offsets, sources, outputs, finish)
    return script.design(cost.product(target, registers, height, width, depth) + blocks * depth * width / 4, *batch)
