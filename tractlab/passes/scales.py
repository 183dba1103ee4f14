"""Folds batch norm, and any other per-channel scale and shift, into the weights of the convolution before it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tractlab.core.graph import Graph
from tractlab.core.view import Array
from tractlab.ops.conv import conv_bias
from tractlab.ops.elementwise import Expression
from tractlab.passes.editor import Editor, may_absorb, origins

Line = tuple[Any, Any] | None
"""`scale * x + shift`, with a scale of None for a constant. None is anything else."""


def fold_scales(graph: Graph) -> Graph:
    editor = Editor(graph)
    for conv in graph.nodes:
        if conv.op != "Conv":
            continue
        chain, output, scale, shift = [conv], conv.outputs[0], np.ones(1), np.zeros(1)
        while (node := editor.sole_reader(output)) and may_absorb(conv, node):
            line = (found := editor.expression(node)) and _per_channel_line(found, output, editor)
            if not line or editor.shape(node.outputs[0]) != editor.shape(output):
                break
            chain.append(node)
            output, scale, shift = node.outputs[0], scale * line[0], shift * line[0] + line[1]
        if len(chain) == 1:
            continue
        w = editor.constants[conv.inputs[1]]
        bias = (conv_bias(editor.site(conv), len(w)) * scale + shift).astype(np.float32)
        if (scale != 1).any():
            w = w * scale.astype(np.float32).reshape(-1, *[1] * (w.ndim - 1))
        inputs = (
            conv.inputs[0],
            editor.constant(f"{conv.name}/weights", w),
            editor.constant(f"{conv.name}/bias", bias),
        )
        for node in chain:
            editor.swap(node)
        editor.swap(conv, replace(conv, inputs=inputs, outputs=(output,), origins=origins(*chain)))
    return editor.finish()


def _per_channel_line(expression: Expression, name: str, editor: Editor) -> tuple[Array, Array] | None:
    """The scale and shift per channel, where the expression is no more than that of the tensor `name`."""
    rank = len(editor.shape(name))
    terms: list[Line] = []
    for operand in expression.operands:
        if isinstance(operand, str):
            terms.append((1.0, 0.0) if operand == name else None)
        else:
            channels = math.prod(operand.shape[-(rank - 1) :][:1]) if operand.ndim >= rank - 1 else 1
            terms.append((None, operand.astype(np.float64).ravel()) if operand.size == channels else None)
    with np.errstate(all="ignore"):
        line = expression.formula.fold(terms, lambda value: (None, np.float64(value)), _combine)
    if line is None or line[0] is None or not all(np.isfinite(part).all() for part in line):
        return None
    return np.atleast_1d(line[0]), np.atleast_1d(line[1])


def _combine(op: str, *operands: Line) -> Line:
    if len(operands) != 2 or operands[0] is None or operands[1] is None:
        return None
    (a, b), (c, d) = operands[0], operands[1]
    if (a is None) == (c is None):
        return None
    if op in ("add", "sub"):
        sign = 1 if op == "add" else -1
        return (a if c is None else sign * c), b + sign * d
    if op == "mul":
        return (a * d if c is None else c * b), b * d
    return (a / d, b / d) if op == "div" and c is None else None
