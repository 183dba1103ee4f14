"""Takes a run back from the library where all it lacked was a pair of nodes with no float tensor between them.

A Where and its test are one formula, and so are a QuantizeLinear and its DequantizeLinear. The first pair ends
PyTorch's attention, and the second follows every layer of a quantised TFLite model.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tractlab.core.graph import Graph, Node
from tractlab.ops.elementwise import Expression, clip
from tractlab.ops.registry import rule
from tractlab.passes.dead import drop_dead
from tractlab.passes.editor import Editor, origins
from tractlab.passes.fallbacks import wrap_fallbacks
from tractlab.tasks.formula import Formula, apply, argument


def _if_nan(then: Formula, otherwise: Formula, x: Formula) -> Formula:
    return apply("if_less", x, math.inf, otherwise, apply("if_less", 0, x, otherwise, then))


_TESTS: dict[str, Callable[..., Formula]] = {
    "IsNaN": _if_nan,
    "Less": lambda then, otherwise, a, b: apply("if_less", a, b, then, otherwise),
    "Greater": lambda then, otherwise, a, b: apply("if_less", b, a, then, otherwise),
}
_MEMBERS = (*_TESTS, "Where", "QuantizeLinear", "DequantizeLinear")


def fuse_pairs(graph: Graph) -> Graph:
    editor = Editor(graph)
    for run in graph.nodes:
        nodes = run.attributes["graph"].nodes if run.op == "Library" else ()
        if not nodes or not all(rule(node) or (node.op in _MEMBERS and not node.domain) for node in nodes):
            continue
        part = run.attributes["graph"]
        fused = tuple(_fused(editor, part, node) for node in nodes)
        if fused == nodes:
            continue
        constants = {name: editor.constants[name] for node in fused for name in node.reads if name in editor.constants}
        part = drop_dead(replace(part, nodes=fused, constants=constants))
        if wrap_fallbacks(part, grouped=False) is part:
            editor.swap(run, *part.nodes)
    return editor.finish()


def _fused(editor: Editor, part: Graph, node: Node) -> Node:
    first = part.producers.get(node.input(0))
    if node.op == "Where":
        expression = _selection(part, node, first)
    elif node.op == "DequantizeLinear" and first and first.op == "QuantizeLinear":
        expression = _requantisation(part, first, node)
    else:
        return node
    if expression is None or len({part.type(str(name)).dtype for name in (expression.operands[0], *node.outputs)}) > 1:
        return node
    return replace(editor.formula_node(node, expression), origins=origins(*filter(None, (first, node))))


def _selection(part: Graph, node: Node, test: Node | None) -> Expression | None:
    condition, *choices = node.inputs
    if condition in part.constants:
        formula = apply("if_less", 0, argument(2), argument(0), argument(1))
        return Expression(formula, (*choices, part.constants[condition].astype(np.float32)))
    if test is None or test.op not in _TESTS or test.attributes:
        return None
    operands = (*choices, *test.inputs)
    if len({part.type(name).dtype for name in operands}) > 1:
        return None
    return Expression(_TESTS[test.op](*map(argument, range(len(operands)))), operands)


def _requantisation(part: Graph, quantise: Node, dequantise: Node) -> Expression | None:
    """For one float32 scale and one integer zero point on each side."""
    terms = [part.constants.get(node.input(index)) for node in (quantise, dequantise) for index in (1, 2)]
    single = [term for term in terms if term is not None and term.size == 1]
    if len(single) < 4 or single[0].dtype != np.float32 or single[1].dtype.kind not in "iu":
        return None
    (scale, zero, new_scale, new_zero), limits = (term.item() for term in single), np.iinfo(single[1].dtype)
    steps = _rounded(clip(argument(0) / scale, limits.min - zero, limits.max - zero))
    return Expression((steps + (zero - new_zero)) * new_scale, quantise.inputs[:1])


def _rounded(x: Formula) -> Formula:
    """To the nearest whole number, and to the even one in a tie."""
    below = apply("floor", x)
    odd, rest = below - apply("floor", below * 0.5) * 2, x - below
    return below + apply("if_less", rest, 0.5, 0, apply("if_less", 0.5, rest, 1, odd))
