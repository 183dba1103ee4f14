"""An ONNX model as a Graph."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from tractlab.core.errors import ModelError, blame
from tractlab.core.graph import Graph, Node, TensorType
from tractlab.core.view import Array
from tractlab.loaders.functions import inlined
from tractlab.loaders.limits import MAX_NESTING, MAX_NODES
from tractlab.loaders.order import in_order, named_uniquely
from tractlab.loaders.signature import check_signature
from tractlab.loaders.weights import Weights, frozen
from tractlab.ops.proto import find_schema, tensor_type, text

_CONSTANT_TYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


def read_onnx(model: onnx.ModelProto, path: Path | None) -> Graph:
    """`path` is the file that it came from, beside which its external data lies."""
    if not model.graph.output:
        raise ModelError("the model has no outputs; it may be truncated or damaged")
    structure = inlined(model) if model.functions else model
    opsets = {_domain(entry.domain): entry.version for entry in structure.opset_import}
    if not opsets and model.ir_version >= 3:
        raise ModelError("the model names no opset; it may be truncated or damaged")
    for domain, version in opsets.items():
        if not 0 <= version < 2**31:
            raise ModelError(f"opset version {version} of domain {domain or 'ai.onnx'!r} is not valid")
    graph = _Reader(Weights(path), {"": 1 if not opsets else 13} | opsets).graph(structure.graph, model.graph, 0)
    facts = {
        "format": "ONNX",
        "producer": f"{text(model.producer_name)} {text(model.producer_version)}".strip(),
        "description": text(model.doc_string),
        **{text(entry.key): text(entry.value) for entry in model.metadata_props},
    }
    metadata = {key: value for key, value in facts.items() if value}
    return replace(graph, name=path.stem if path else text(model.graph.name) or "model", metadata=metadata)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


class _Reader:
    def __init__(self, weights: Weights, opsets: dict[str, int]) -> None:
        self._weights, self._opsets, self._count = weights, opsets, 0

    def graph(self, proto: onnx.GraphProto, weighted: onnx.GraphProto, depth: int) -> Graph:
        """The nodes of `proto` with the weights of `weighted`."""
        self._count += len(proto.node)
        if self._count > MAX_NODES:
            raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit")
        if depth > MAX_NESTING:
            raise ModelError(f"subgraphs are nested more than {MAX_NESTING} deep, which is the limit")
        constants = self._constants(weighted)
        inputs = tuple(name for info in proto.input if (name := text(info.name)) not in constants)
        outputs = tuple(text(info.name) for info in proto.output)
        if len(set(inputs)) < len(inputs) or "" in (*inputs, *outputs):
            raise ModelError(
                f"inputs need distinct names and outputs need names, got {list(inputs)} and {list(outputs)}"
            )
        types: dict[str, TensorType] = {}
        for info in (*proto.value_info, *proto.output, *proto.input):
            with blame(f"tensor {info.name!r}"):
                types[text(info.name)] = tensor_type(info.type)
        nodes = named_uniquely([self._node(node, depth) for node in proto.node])
        kept = []
        for node in in_order(nodes, {*inputs, *constants}, outputs, nested=depth > 0):
            if node.op == "Constant" and not node.domain:
                value = _constant(node)
                constants[node.outputs[0]] = value
            else:
                kept.append(node)
        return Graph(text(proto.name), tuple(kept), inputs, outputs, types, constants, self._opsets)

    def _constants(self, proto: onnx.GraphProto) -> dict[str, Array]:
        constants = {}
        for tensor in proto.initializer:
            with blame(f"weight {tensor.name!r}"):
                constants[text(tensor.name)] = self._weights.dense(tensor)
        for sparse in proto.sparse_initializer:
            with blame(f"weight {sparse.values.name!r}"):
                constants[text(sparse.values.name)] = self._weights.sparse(sparse)
        constants.pop("", None)
        return constants

    def _node(self, proto: onnx.NodeProto, depth: int) -> Node:
        op, domain = text(proto.op_type), _domain(proto.domain)
        inputs, outputs = tuple(map(text, proto.input)), tuple(map(text, proto.output))
        with blame(f"{op} {proto.name or next(iter(outputs), '')!r}"):
            attributes = {text(attribute.name): self._attribute(attribute, depth) for attribute in proto.attribute}
            node = Node(text(proto.name), op, inputs, outputs, attributes, domain)
            if schema := find_schema(op, domain, self._opsets.setdefault(domain, 1)):
                check_signature(node, schema)
        return node

    def _attribute(self, attribute: AttributeProto, depth: int) -> Any:
        if not attribute.type or attribute.ref_attr_name or not attribute.name:
            raise ModelError(f"attribute {attribute.name!r} has no name, type or value")
        value = helper.get_attribute_value(attribute)
        return (
            tuple(self._value(entry, depth) for entry in value)
            if isinstance(value, list)
            else self._value(value, depth)
        )

    def _value(self, value: Any, depth: int) -> Any:
        match value:
            case int() | float():
                return value
            case bytes():
                return text(value)
            case onnx.TensorProto():
                return self._weights.dense(value)
            case onnx.SparseTensorProto():
                return self._weights.sparse(value)
            case onnx.GraphProto():
                return self.graph(value, value, depth + 1)
        return tensor_type(value)


def _constant(node: Node) -> Array:
    if len(node.attributes) == len(node.outputs) == 1:
        ((kind, value),) = node.attributes.items()
        if isinstance(value, np.ndarray):
            return value
        if dtype := _CONSTANT_TYPES.get(kind.removesuffix("s")):
            return frozen(np.array(value, dtype))
    raise ModelError(f"{node} must have one value and one output, got attributes {list(node.attributes)}")
