"""Makes a formula of a Where and the test behind it, since kernels store no booleans.

PyTorch's attention ends in `Where(IsNaN(p), 0, p)`, which would leave a whole transformer to the library.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tractlab.core.graph import Graph, Node
from tractlab.core.view import Array
from tractlab.ops.elementwise import Expression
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


def fuse_conditions(graph: Graph) -> Graph:
    """Only where that leaves nothing to a library, which could not take a formula into its run."""
    if not all(rule(node) or node.op == "Where" or node.op in _TESTS for node in graph.nodes):
        return graph
    editor = Editor(graph)
    for node in graph.nodes:
        if (node.op, node.domain) == ("Where", "") and graph.type(node.outputs[0]).static is not None:
            editor.swap(node, _selection(editor, node) or node)
    if (result := editor.finish()) is graph:
        return graph
    result = drop_dead(result)
    return result if wrap_fallbacks(result, grouped=False) is result else graph


def _selection(editor: Editor, node: Node) -> Node | None:
    graph, (condition, *choices) = editor.graph, node.inputs
    operands: tuple[str | Array, ...]
    if condition in graph.constants:
        operands = (*choices, graph.constants[condition].astype(np.float32))
        return editor.formula_node(node, Expression(apply("if_less", 0, argument(2), *map(argument, (0, 1))), operands))
    test = graph.producers.get(condition)
    if test is None or test.domain or test.op not in _TESTS or test.attributes:
        return None
    operands = (*choices, *test.inputs)
    if len({graph.type(name).dtype for name in (*choices, *test.inputs)}) > 1:
        return None
    formula = _TESTS[test.op](*map(argument, range(len(operands))))
    return replace(editor.formula_node(node, Expression(formula, operands)), origins=origins(test, node))
