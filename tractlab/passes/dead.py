"""Drops nodes that nothing needs, and optional outputs that nothing reads, such as MaxPool's indices."""

from dataclasses import replace

from tractlab.core.graph import Graph
from tractlab.passes.editor import Editor

_OPTIONAL_SECOND_OUTPUT = ("MaxPool", "Dropout", "LayerNormalization")


def drop_dead(graph: Graph) -> Graph:
    editor, needed = Editor(graph), set(graph.outputs)
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            editor.swap(node)
            continue
        needed.update(node.reads)
        optional = node.op in _OPTIONAL_SECOND_OUTPUT and not node.domain and node.outputs[1:]
        if optional and needed.isdisjoint(optional):
            editor.swap(node, replace(node, outputs=node.outputs[:1]))
    return editor.finish()
