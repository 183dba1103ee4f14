"""Merges 1x1 convolutions of one input into a wider one, which reads that input once. A Split of views follows it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tractlab.core.graph import Graph, Node
from tractlab.ops.conv import EXTRAS, conv_bias, conv_window
from tractlab.passes.editor import Editor, origins
from tractlab.tasks.formula import IDENTITY, apply, argument

_RELU = apply("max", IDENTITY, 0)
_ALIGNED_CHANNELS = 8
"""Pieces of a multiple of this many channels keep the alignment that vector loads need."""
_NARROW_CHANNELS = 16
"""Narrower pieces, such as a detector's heads, gain more by filling a vector together than alignment is worth."""


def merge_siblings(graph: Graph) -> Graph:
    editor = Editor(graph)
    families: dict[object, list[Node]] = {}
    for node in graph.nodes:
        if node.op == "Conv" and _may_merge(editor, node):
            epilogue = node.attributes.get("epilogue", IDENTITY)
            kind = _RELU if epilogue == IDENTITY else epilogue
            families.setdefault((node.inputs[0], conv_window(editor.site(node)), kind, node.place), []).append(node)
    for family in families.values():
        if len(family) > 1:
            for node in family:
                editor.swap(node)
            aligned_first = sorted(family, key=lambda node: editor.shape(node.inputs[1])[0] % _ALIGNED_CHANNELS > 0)
            editor.swap(family[0], *_merged(editor, aligned_first))
    return editor.finish()


def _may_merge(editor: Editor, node: Node) -> bool:
    """One that feeds a Concat or an output stays apart, since it can be written straight to its place."""
    output, w = node.outputs[0], editor.shape(node.inputs[1])
    plain = len(node.inputs) <= EXTRAS and node.attributes.get("group", 1) == 1 and max(w[2:]) == 1
    joined = any(reader.op == "Concat" for reader in editor.graph.consumers.get(output, ()))
    fitting = w[0] % _ALIGNED_CHANNELS == 0 or w[0] < _NARROW_CHANNELS
    return plain and fitting and not joined and output not in editor.graph.results


def _merged(editor: Editor, family: Sequence[Node]) -> tuple[Node, Node]:
    first, weights = family[0], [editor.constants[node.inputs[1]] for node in family]
    sizes, shape = tuple(map(len, weights)), editor.shape(first.outputs[0])
    terms = [np.concatenate(weights), np.concatenate([conv_bias(editor.site(n), c) for n, c in zip(family, sizes)])]
    epilogues = [node.attributes.get("epilogue", IDENTITY) for node in family]
    epilogue = epilogues[0]
    if len(set(epilogues)) > 1:
        # With and without Relu: a floor per channel.
        floors = np.repeat([0 if one == _RELU else -np.inf for one in epilogues], sizes).astype(np.float32)
        terms.append(floors.reshape(-1, *[1] * len(shape[2:])))
        epilogue = apply("max", IDENTITY, argument(1))
    whole = editor.tensor(first.outputs[0], "merged", (shape[0], sum(sizes), *shape[2:]))
    conv = replace(
        first,
        inputs=(first.inputs[0], *editor.operands(first, terms)),
        outputs=(whole,),
        attributes={**first.attributes, "epilogue": epilogue},
        origins=origins(*family),
    )
    outputs, name = tuple(node.outputs[0] for node in family), editor.name(f"{first.name}/split")
    return conv, Node(name, "Split", (whole,), outputs, {"axis": 1, "split": sizes}, "", conv.origins, first.place)
