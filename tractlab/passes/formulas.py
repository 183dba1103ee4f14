"""Fuses chains of elementwise nodes into one formula, so that their intermediate tensors are never stored."""

from dataclasses import replace

from tractlab.core.graph import Graph, Node
from tractlab.core.view import Array
from tractlab.ops.elementwise import Expression
from tractlab.passes.editor import Editor, origins
from tractlab.tasks.elementwise import MAX_ARGUMENTS
from tractlab.tasks.formula import Formula, argument

_MAX_SIZE = 64
"""The most primitives in a fused formula, which bounds the time to compile it."""


def fuse_formulas(graph: Graph) -> Graph:
    editor = Editor(graph)
    chains: dict[str, tuple[Expression, list[Node]]] = {}
    for node in graph.nodes:
        if (expression := editor.expression(node)) is None:
            continue
        chain = [node]
        # A tensor with several readers, as in x * sigmoid(x), can follow once they have all joined.
        waiting = list(node.inputs)
        while waiting:
            name = waiting.pop(0)
            if name not in chains or name in graph.results or any(n not in chain for n in graph.consumers[name]):
                continue
            inner, members = chains[name]
            if editor.shape(name) != editor.shape(node.outputs[0]) or members[-1].place != node.place:
                continue
            merged = _inlined(expression, name, inner)
            if len(merged.operands) <= MAX_ARGUMENTS and merged.formula.size <= _MAX_SIZE:
                expression, chain = merged, [*chain[:-1], *chains.pop(name)[1], node]
                waiting += [operand for operand in inner.operands if isinstance(operand, str)]
        chains[node.outputs[0]] = expression, chain
    for expression, (*absorbed, last) in chains.values():
        for node in absorbed:
            editor.swap(node)
        if absorbed:
            editor.swap(last, replace(editor.formula_node(last, expression), origins=origins(*absorbed, last)))
    return editor.finish()


def _inlined(outer: Expression, name: str, inner: Expression) -> Expression:
    """`outer`, with `inner` written in place of the tensor `name`."""
    operands: dict[str | int, str | Array] = {}

    def slot(operand: str | Array) -> Formula:
        key = operand if isinstance(operand, str) else id(operand)
        operands[key] = operand
        return argument(list(operands).index(key))

    value = inner.formula.substitute([slot(operand) for operand in inner.operands])
    terms = [value if isinstance(part, str) and part == name else slot(part) for part in outer.operands]
    return Expression(outer.formula.substitute(terms), tuple(operands.values()))
