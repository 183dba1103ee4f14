"""Fuses an elementwise node into the convolution or norm that feeds it, which then applies it before it stores."""

from dataclasses import replace

from tractlab.core.graph import Graph
from tractlab.ops import norms
from tractlab.ops.conv import EXTRAS, takes_epilogue
from tractlab.passes.editor import Editor, may_absorb, origins
from tractlab.tasks.formula import argument


def fuse_epilogues(graph: Graph) -> Graph:
    editor, position = Editor(graph), {node: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        convs = [
            producer
            for name in node.inputs
            if (producer := graph.producers.get(name))
            and editor.sole_reader(name) is node
            and (producer.op in norms.RULES or takes_epilogue(editor.site(producer)))
            and may_absorb(producer, node)
        ]
        if not convs or (expression := editor.expression(node)) is None:
            continue
        # Of two that feed one sum, the later takes it, so that neither waits longer than it did.
        conv = max(convs, key=position.__getitem__)
        if editor.shape(conv.outputs[0]) != editor.shape(node.outputs[0]):
            continue
        if conv.op in norms.RULES and len(expression.operands) > 1 + norms.MAX_EXTRAS:
            continue
        names = editor.operands(node, expression.operands)
        slots = list(dict.fromkeys((conv.outputs[0], *names)))
        fused = replace(
            conv,
            inputs=(*map(conv.input, range(EXTRAS)), *slots[1:]),
            outputs=node.outputs,
            attributes={
                **conv.attributes,
                "epilogue": expression.formula.substitute([argument(slots.index(name)) for name in names]),
            },
            origins=origins(conv, node),
        )
        editor.swap(conv)
        editor.swap(node, fused)
    return editor.finish()
