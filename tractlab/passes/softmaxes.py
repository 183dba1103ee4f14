"""Turns a softmax that is spelt out in five or six nodes, as tf2onnx and ONNX's function bodies have it, into one.

Besides being one kernel, LogSoftmax keeps the precision near zero that `log(sum)` rounds away.
"""

from dataclasses import replace

from tractlab.core.graph import Graph, Node
from tractlab.ops.reduce import reduced_axes
from tractlab.passes.editor import Editor, may_absorb, origins
from tractlab.tasks.base import IN_FLOAT32


def fuse_softmaxes(graph: Graph) -> Graph:
    editor = Editor(graph)
    for node in graph.nodes:
        if node.op == "ReduceMax" and (chain := _chain(editor, node)):
            *rest, last = chain
            op, axis = "LogSoftmax" if last.op == "Sub" else "Softmax", reduced_axes(editor.site(node))[0]
            for part in rest:
                editor.swap(part)
            fused = replace(last, op=op, inputs=node.inputs[:1], attributes={"axis": axis}, origins=origins(*chain))
            editor.swap(last, fused)
    return editor.finish()


def _chain(editor: Editor, top: Node) -> list[Node] | None:
    """The nodes of `exp(x - max) / sum` or `x - max - log(sum)` from its ReduceMax on, if nothing else reads them."""
    graph, chain = editor.graph, [top]
    if not _extend(graph, chain, "Sub", top.inputs[0]) or not all(
        _extend(graph, chain, op) for op in ("Exp", "ReduceSum")
    ):
        return None
    _, shifted, powers, total = chain
    if not _extend(graph, chain, "Div", powers.outputs[0]) and not (
        _extend(graph, chain, "Log") and _extend(graph, chain, "Sub", shifted.outputs[0])
    ):
        return None
    inner = (node.outputs[0] for node in chain[:-1])
    if any(name in graph.results or not set(chain).issuperset(graph.consumers[name]) for name in inner):
        return None
    sites, x = [editor.site(top), editor.site(total)], graph.type(top.inputs[0])
    axes = reduced_axes(sites[0])
    alike = len(axes) == 1 and axes == reduced_axes(sites[1]) and all(site.get("keepdims", 1) for site in sites)
    # Before opset 13, Softmax runs over every axis from its own on.
    fits = alike and (graph.opset >= 13 or axes[0] == len(x.shape or ()) - 1) and x.dtype in IN_FLOAT32
    return chain if fits and all(may_absorb(chain[-1], node) for node in chain) else None


def _extend(graph: Graph, chain: list[Node], op: str, *before: str) -> bool:
    """Add the `op` whose inputs start with `before` and then the chain's result."""
    wanted = (*before, chain[-1].outputs[0])
    readers = graph.consumers.get(wanted[-1], ())
    found = [node for node in readers if node.op == op and node.inputs[: len(wanted)] == wanted][:1]
    chain += found
    return bool(found)
