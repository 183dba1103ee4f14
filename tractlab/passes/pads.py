"""Folds a Pad of zeros into the convolution that reads it. Never into a pool, whose padding is not zeros."""

from dataclasses import replace

from tractlab.core.graph import Graph
from tractlab.ops.conv import conv_window
from tractlab.ops.resample import pad_value, pad_widths
from tractlab.passes.editor import Editor, may_absorb, origins


def fold_pads(graph: Graph) -> Graph:
    editor = Editor(graph)
    for pad in graph.nodes:
        conv = editor.sole_reader(pad.outputs[0]) if pad.op == "Pad" else None
        if conv is None or conv.op != "Conv" or not may_absorb(conv, pad):
            continue
        site = editor.site(pad)
        widths = pad_widths(site)
        if site.get("mode", "constant") != "constant" or pad_value(site) or widths[:2] != [(0, 0)] * 2:
            continue
        if min(map(min, widths)) < 0:
            continue
        totals = [(a.before + w[0], a.after + w[1]) for a, w in zip(conv_window(editor.site(conv)), widths[2:])]
        attributes = {**conv.attributes, "auto_pad": "NOTSET", "pads": tuple(n for side in zip(*totals) for n in side)}
        inputs = (pad.inputs[0], *conv.inputs[1:])
        editor.swap(pad)
        editor.swap(conv, replace(conv, inputs=inputs, attributes=attributes, origins=origins(conv, pad)))
    return editor.finish()
