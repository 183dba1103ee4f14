"""Finds the GroupNormalization that PyTorch exports as an InstanceNormalization between two Reshapes.

Those Reshapes would each copy a channels-last image.
"""

from dataclasses import replace

from tractlab.core.graph import Graph
from tractlab.passes.editor import Editor, may_absorb, origins


def fuse_group_norms(graph: Graph) -> Graph:
    editor = Editor(graph)
    for norm in graph.nodes:
        if norm.op != "InstanceNormalization" or not all(name in graph.constants for name in norm.inputs[1:]):
            continue
        before, after = graph.producers.get(norm.inputs[0]), editor.sole_reader(norm.outputs[0])
        if before is None or after is None or editor.sole_reader(norm.inputs[0]) is not norm:
            continue
        if not all(node.op == "Reshape" and may_absorb(norm, node) for node in (before, after)):
            continue
        shape, (n, groups, *_) = editor.shape(before.inputs[0]), editor.shape(norm.inputs[0])
        if shape != editor.shape(after.outputs[0]) or len(shape) < 3 or shape[0] != n or shape[1] % groups:
            continue
        # The Reshape between two such norms can serve only one of them.
        if editor.swapped(before):
            continue
        terms = (graph.constants[name] for name in norm.inputs[1:])
        fused = replace(
            norm,
            op="GroupNormalization",
            inputs=(before.inputs[0], *editor.operands(norm, (t.repeat(shape[1] // len(t)) for t in terms))),
            outputs=after.outputs,
            attributes={**norm.attributes, "num_groups": groups},
            origins=origins(before, norm, after),
        )
        editor.swap(before)
        editor.swap(norm, fused)
        editor.swap(after)
    return editor.finish()
