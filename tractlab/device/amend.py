"""Rewrites a graph where the fallback libraries would otherwise refuse it, misread it or crash."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from tractlab.core.errors import ModelError
from tractlab.core.graph import Graph, Node
from tractlab.core.view import Array
from tractlab.ops.proto import all_nodes, element_code, schema_of

OLDEST_OPSET = 7
"""ONNX Runtime has no kernels before this one, and `onnx.reference` applies later rules without a word."""

SETTLED_OPSET = 21
"""An opset that every supported ONNX Runtime accepts."""

_RETIRED = ("consumed_inputs", "is_test", "broadcast", "output_sequence")


def amended(graph: Graph) -> Graph:
    return _rewritten(graph, _opset_for(graph))


def _opset_for(graph: Graph) -> int:
    """ONNX Runtime refuses an opset newer than itself, even where every op used is unchanged."""
    if graph.opset <= SETTLED_OPSET:
        return max(graph.opset, OLDEST_OPSET)
    schemas = (schema_of(node, graph.opsets) for node in all_nodes(graph) if not node.domain)
    return max([SETTLED_OPSET, *(schema.since_version for schema in schemas if schema)])


def _rewritten(graph: Graph, opset: int) -> Graph:
    nodes, constants = list[Node](), dict(graph.constants)
    for node in graph.nodes:
        if bodies := {
            name: _rewritten(body, opset) for name, body in node.attributes.items() if isinstance(body, Graph)
        }:
            node = replace(node, attributes={**node.attributes, **bodies})
        *before, node = _upgraded(node, graph, constants) if graph.opset < OLDEST_OPSET and not node.domain else [node]
        if node.op == "STFT" and not node.domain and len(graph.type(node.input(0)).shape or ()) == 2:
            # ONNX Runtime runs a signal with no last axis, but refuses one whose rank it knows beforehand.
            axis, signal = f"{node.name}/axis", f"{node.name}/signal"
            constants[axis], before = (
                np.array([2], np.int64),
                [Node(signal, "Unsqueeze", (node.inputs[0], axis), (signal,))],
            )
            node = replace(node, inputs=(signal, *node.inputs[1:]))
        nodes += [*before, *(_divided_safely(node, graph, constants) if _may_trap(node, graph) else [node])]
    return replace(graph, nodes=tuple(nodes), constants=constants, opsets={**graph.opsets, "": opset})


def _upgraded(node: Node, graph: Graph, constants: dict[str, Array]) -> Iterator[Node]:
    """The node as opset 7 spells it, after any that it needs before it."""
    attributes = {name: value for name, value in node.attributes.items() if name not in _RETIRED}
    inputs, extra = node.inputs, f"{node.name}/operand"
    # Broadcasting began at a given axis, and PRelu's at the channels.
    axis = 1 if node.op == "PRelu" else attributes.pop("axis", None) if "broadcast" in node.attributes else None
    if axis is not None:
        whole, part = (graph.type(name).shape for name in inputs)
        if whole is None or part is None:
            raise ModelError(
                f"{node} broadcasts as before opset 7, which needs the ranks of its inputs; upgrade the model"
            )
        if axes := tuple(range(len(part), len(whole) - axis)):
            yield Node(extra, "Unsqueeze", inputs[1:], (extra,), {"axes": axes})
            inputs = (inputs[0], extra)
    elif node.op == "Reshape" and "shape" in attributes:
        constants[extra], inputs = np.array(attributes.pop("shape"), np.int64), (inputs[0], extra)
    elif node.op == "Cast" and isinstance(attributes["to"], str):
        attributes["to"] = dict(onnx.TensorProto.DataType.items()).get(attributes["to"].upper(), 0)
    elif node.op == "Pad" and "paddings" in attributes:
        attributes["pads"] = attributes.pop("paddings")
    elif node.op == "Concat":
        attributes.setdefault("axis", 1)
    yield replace(node, inputs=inputs, attributes=attributes)


def _may_trap(node: Node, graph: Graph) -> bool:
    """On x86, dividing the lowest integer by -1 ends the process."""
    if node.domain or node.op not in ("Div", "Mod") or graph.type(node.input(1)).dtype not in ("int32", "int64"):
        return False
    return node.inputs[1] not in graph.constants or bool((graph.constants[node.inputs[1]] == -1).any())


def _divided_safely(node: Node, graph: Graph, constants: dict[str, Array]) -> Iterator[Node]:
    """Where the divisor is -1, both sides change sign."""
    dtype = np.dtype(graph.type(node.inputs[1]).dtype)
    minus, flags, ones, twos, flip, signs, *sides = (f"{node.name}/sign{index}" for index in range(8))
    constants[minus] = np.array(-1, dtype)
    yield Node(flags, "Equal", (node.inputs[1], minus), (flags,))
    yield Node(ones, "Cast", (flags,), (ones,), {"to": element_code(dtype)})
    yield Node(twos, "Add", (ones, ones), (twos,))
    yield Node(flip, "Add", (twos, minus), (flip,))
    yield Node(signs, "Mul", (flip, minus), (signs,))
    yield from (Node(side, "Mul", (name, signs), (side,)) for side, name in zip(sides, node.inputs))
    yield replace(node, inputs=tuple(sides))
