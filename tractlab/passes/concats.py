"""Lets the producers of a Concat's inputs write straight into its output. Its attribute `in_place` lists them."""

from dataclasses import replace

from tractlab.core.graph import Graph
from tractlab.passes.editor import Editor

_MAX_NESTING = 100


def concat_in_place(graph: Graph) -> Graph:
    editor, housed = Editor(graph), set[str]()
    depths: dict[str, int] = {}
    for node in graph.nodes:
        if node.op != "Concat":
            continue
        chosen = []
        for index, name in enumerate(node.inputs):
            free = name in graph.producers and name not in housed and name not in graph.results
            if free and depths.get(name, 0) < _MAX_NESTING:
                housed.add(name)
                chosen.append(index)
        if chosen:
            depths[node.outputs[0]] = 1 + max(depths.get(node.inputs[index], 0) for index in chosen)
            editor.swap(node, replace(node, attributes={**node.attributes, "in_place": tuple(chosen)}))
    return editor.finish()
