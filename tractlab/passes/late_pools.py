"""Moves an average pool behind the 1x1 convolution that narrows it, so that it pools fewer channels.

Both are linear, so they commute. The bias is added last, since an average that counts padding would thin it out.
"""

import math
from dataclasses import replace

from tractlab.core.graph import Graph
from tractlab.ops.conv import conv_bias, conv_window
from tractlab.ops.elementwise import Expression
from tractlab.passes.editor import Editor
from tractlab.tasks.formula import argument


def delay_pools(graph: Graph) -> Graph:
    editor = Editor(graph)
    for pool in graph.nodes:
        conv = editor.sole_reader(pool.outputs[0]) if pool.op == "AveragePool" else None
        if conv is None or conv.op != "Conv":
            continue
        site, before, after = editor.site(conv), editor.shape(pool.inputs[0]), editor.shape(conv.outputs[0])
        pointwise = all(a.kernel == a.stride == 1 and a.out == a.size for a in conv_window(site))
        if not pointwise or after[1] >= before[1] or math.prod(after[2:]) < math.prod(before[2:]):
            continue
        narrowed = editor.tensor(conv.outputs[0], "unpooled", (*after[:2], *before[2:]))
        pooled = editor.tensor(conv.outputs[0], "unbiased", after) if conv.input(2) else conv.outputs[0]
        nodes = [
            replace(conv, inputs=(pool.inputs[0], conv.inputs[1]), outputs=(narrowed,)),
            replace(pool, inputs=(narrowed,), outputs=(pooled,)),
        ]
        if conv.input(2):
            bias = conv_bias(site, after[1]).reshape(-1, *[1] * len(after[2:]))
            add = editor.formula_node(conv, Expression(argument(0) + argument(1), (pooled, bias)))
            nodes.append(replace(add, name=editor.name(f"{conv.name}/add bias")))
        editor.swap(pool)
        editor.swap(conv, *nodes)
    return editor.finish()
