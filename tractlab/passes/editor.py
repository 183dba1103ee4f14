"""What graph rewrites have in common."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tractlab.core.graph import DOMAIN, Graph, Node, TensorType
from tractlab.core.view import Array, Shape
from tractlab.ops import elementwise
from tractlab.ops.axes import broadcast_shape
from tractlab.ops.base import Site
from tractlab.ops.elementwise import Expression
from tractlab.ops.registry import rule


class Editor:
    """A graph under rewriting. Rewrites see only nodes that run on our kernels, so every shape they meet is known."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.types, self.constants = graph, dict(graph.types), dict(graph.constants)
        self._names = {*graph.inputs, *graph.constants, *graph.types, *(node.name for node in graph.nodes)}
        self._numbers = itertools.count(2)
        self._replacements: dict[Node, Sequence[Node]] = {}

    def site(self, node: Node) -> Site:
        return Site(node, self.types, self.constants, self.graph.opset)

    def shape(self, name: str) -> Shape:
        return self.constants[name].shape if name in self.constants else self.types[name].static or ()

    def name(self, hint: str) -> str:
        """A name that no tensor or node has."""
        name = hint
        while name in self._names:
            name = f"{hint}{next(self._numbers)}"
        self._names.add(name)
        return name

    def tensor(self, like: str, hint: str, shape: Sequence[int]) -> str:
        """A new tensor of another's element type."""
        name = self.name(f"{like}/{hint}")
        self.types[name] = TensorType(self.types[like].dtype, tuple(shape))
        return name

    def constant(self, hint: str, array: Array) -> str:
        name, frozen = self.name(hint), np.asarray(array).view()
        frozen.flags.writeable = False
        self.constants[name] = frozen
        return name

    def sole_reader(self, name: str) -> Node | None:
        """The one node that reads a tensor which is not an output of the graph."""
        readers = self.graph.consumers.get(name, ())
        return readers[0] if len(readers) == 1 and name not in self.graph.results else None

    def expression(self, node: Node) -> Expression | None:
        """An elementwise node's formula, if its operands alone give the output's shape."""
        if node.op not in elementwise.OPS or not rule(node):
            return None
        found = elementwise.expression(self.site(node))
        shapes = [self.shape(operand) if isinstance(operand, str) else operand.shape for operand in found.operands]
        whole = any(isinstance(operand, str) for operand in found.operands)
        return found if whole and broadcast_shape(*shapes) == self.shape(node.outputs[0]) else None

    def operands(self, node: Node, operands: Iterable[str | Array]) -> tuple[str, ...]:
        return tuple(part if isinstance(part, str) else self.constant(f"{node.name}/term", part) for part in operands)

    def formula_node(self, node: Node, expression: Expression) -> Node:
        """`node`, computing `expression` instead."""
        inputs = self.operands(node, expression.operands)
        attributes = {"formula": expression.formula}
        return replace(node, op="Formula", domain=DOMAIN, inputs=inputs, attributes=attributes, origins=node.sources)

    def swap(self, node: Node, *replacements: Node) -> None:
        self._replacements[node] = replacements

    def swapped(self, node: Node) -> bool:
        return node in self._replacements

    def finish(self) -> Graph:
        if not self._replacements:
            return self.graph
        nodes = tuple(new for node in self.graph.nodes for new in self._replacements.get(node, (node,)))
        read = {*self.graph.outputs, *(name for node in nodes for name in node.reads)}
        constants = {name: array for name, array in self.constants.items() if name in read}
        return replace(self.graph, nodes=nodes, types=self.types, constants=constants)


def origins(*nodes: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.sources))


def may_absorb(node: Node, other: Node) -> bool:
    """Whether `other` may run as part of `node`, given where a person placed them."""
    return other.place in ("", node.place)
