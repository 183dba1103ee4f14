"""Moves Transposes down past the ops that do not care about axis order, until they meet and cancel.

A Transpose costs nothing to run, but one that stands between two nodes keeps them from being fused.
"""

from dataclasses import replace

import numpy as np

from tractlab.core.graph import Graph, Node
from tractlab.core.view import Shape
from tractlab.ops.axes import concat_pieces, permutation
from tractlab.ops.elementwise import Expression
from tractlab.ops.resample import pad_widths
from tractlab.passes.dead import drop_dead
from tractlab.passes.editor import Editor, origins

Transposed = dict[str, tuple[str, Shape, tuple[str, ...]]]
"""Per tensor that is a transpose: of which tensor, by which permutation, and the file's nodes behind it."""


def cancel_transposes(graph: Graph) -> Graph:
    editor, same = Editor(graph), dict[str, str]()
    transposed: Transposed = {}
    for original in graph.nodes:
        node = original
        # A wrapper binds its inputs by position, so renaming them is safe for it too.
        if any(name in same for name in node.inputs):
            node = replace(node, inputs=tuple(same.get(name, name) for name in node.inputs))
        nodes = _sunk(editor, node, transposed) or [node]
        if nodes[-1].op == "Transpose" and not nodes[-1].domain and not nodes[-1].place:
            nodes[-1] = _composed(editor, nodes[-1], transposed, same)
        if nodes != [original]:
            editor.swap(original, *nodes)
    result = editor.finish()
    return result if result is graph else drop_dead(result)


def _composed(editor: Editor, node: Node, transposed: Transposed, same: dict[str, str]) -> Node:
    source, axes, output = node.inputs[0], permutation(editor.site(node)), node.outputs[0]
    if source in transposed:
        source, inner, behind = transposed[source]
        axes = tuple(inner[axis] for axis in axes)
        node = replace(node, inputs=(source,), attributes={"perm": axes}, origins=(*behind[:1], *origins(node)))
    if axes == tuple(range(len(axes))):
        same[output] = source
    else:
        transposed[output] = source, axes, node.sources
    return node


def _sunk(editor: Editor, node: Node, transposed: Transposed) -> list[Node] | None:
    """The node working on what its inputs are transposes of, then one Transpose."""
    variables = [name for name in node.inputs if name and name not in editor.constants]
    if not variables or not all(name in transposed for name in variables):
        return None
    _, axes, behind = transposed[variables[0]]
    if any(transposed[name][1] != axes for name in variables):
        return None
    inverse, site = tuple(np.argsort(axes).tolist()), editor.site(node)
    sources = tuple(transposed[name][0] for name in variables)
    if node.op == "Concat" and len(variables) == len(node.inputs):
        moved = replace(node, inputs=sources, attributes={"axis": axes[concat_pieces(site)[1]]})
    elif node.op == "Pad" and editor.graph.opset >= 11 and variables == [node.inputs[0]]:
        pads = editor.constant(f"{node.name}/pads", np.array(pad_widths(site)).take(inverse, 0).T.ravel())
        moved = replace(node, inputs=(*sources, pads, node.input(2)))
    elif (expression := editor.expression(node)) and len(editor.shape(node.outputs[0])) == len(axes):
        operands = tuple(
            transposed[part][0] if isinstance(part, str) else np.array(part, ndmin=len(axes)).transpose(inverse)
            for part in expression.operands
        )
        moved = editor.formula_node(node, Expression(expression.formula, operands))
    else:
        return None
    shape = editor.shape(node.outputs[0])
    inner = editor.tensor(node.outputs[0], "untransposed", [shape[axis] for axis in inverse])
    back = Node(editor.name(f"{node.name}/transpose"), "Transpose", (inner,), node.outputs, {"perm": axes}, "", behind)
    return [replace(moved, outputs=(inner,)), back]
