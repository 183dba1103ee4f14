"""Types, nodes and graphs as ONNX's protobuf messages, for shape inference and the fallback libraries."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from tractlab.core.errors import ModelError
from tractlab.core.graph import Dim, Graph, Node, TensorType
from tractlab.core.view import Array


def element_type(code: int) -> np.dtype[Any]:
    """The NumPy type for one of ONNX's element types."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"element type {code} is not one of ONNX's") from None


def element_code(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def tensor_type(proto: onnx.TypeProto) -> TensorType:
    kind = proto.WhichOneof("value")
    if kind not in ("tensor_type", "sparse_tensor_type"):
        return TensorType(container=proto.SerializeToString() if kind else None)
    tensor = getattr(proto, kind)
    shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return TensorType(element_type(tensor.elem_type) if tensor.elem_type else None, shape)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    name = text(dim.dim_param)
    return None if name in ("", "?", "-1") else name


def text(value: str | bytes) -> str:
    """Protobuf hands a string field over as bytes when it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def type_proto(known: TensorType) -> onnx.TypeProto:
    if known.container:
        return onnx.TypeProto.FromString(known.container)
    if known.dtype is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(element_code(known.dtype), known.shape)


def sequence_of(dtype: np.dtype[Any]) -> TensorType:
    return tensor_type(helper.make_sequence_type_proto(type_proto(TensorType(dtype))))


@lru_cache(maxsize=4096)
def find_schema(op: str, domain: str, version: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, version, domain)
    except onnx.defs.SchemaError:
        return None


def schema_of(node: Node, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    """The standard's definition of this node's op, if it has one."""
    return find_schema(node.op, node.domain, opsets.get(node.domain, 1))


def enum_name(member: Any) -> str:
    """The stubs for a schema's enumerations leave out `name`."""
    return str(member.name)


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Every node, those of subgraphs included."""
    for node in graph.nodes:
        yield node
        for subgraph in node.subgraphs:
            yield from all_nodes(subgraph)


def node_proto(node: Node, opsets: Mapping[str, int]) -> onnx.NodeProto:
    proto = onnx.NodeProto(name=node.name, op_type=node.op, domain=node.domain, input=node.inputs, output=node.outputs)
    for name, value in node.attributes.items():
        kind = None
        if isinstance(value, tuple) and not value:
            schema = schema_of(node, opsets)
            declared = schema.attributes.get(name) if schema else None
            kind = getattr(AttributeProto, enum_name(declared.type) if declared else "INTS")
        proto.attribute.append(helper.make_attribute(name, _attribute(value), attr_type=kind))
    return proto


def _attribute(value: Any) -> Any:
    match value:
        case tuple():
            return [_attribute(entry) for entry in value]
        case np.ndarray():
            return numpy_helper.from_array(value)
        case Graph():
            return _write_graph(onnx.GraphProto(), value, ())
        case TensorType():
            return type_proto(value)
    return value


def _write_graph(proto: onnx.GraphProto, graph: Graph, external: Collection[str]) -> onnx.GraphProto:
    proto.name = graph.name or "graph"
    proto.node.extend(node_proto(node, graph.opsets) for node in graph.nodes)
    for names, infos in ((graph.inputs, proto.input), (graph.outputs, proto.output)):
        for name in names:
            known = type_proto(graph.type(name))
            infos.add(name=name, type=known if known.WhichOneof("value") else None)
    for name, array in graph.constants.items():
        proto.initializer.append(
            _placeholder(array, name) if name in external else numpy_helper.from_array(array, name)
        )
    return proto


def _placeholder(array: Array, name: str) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=element_code(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="memory")
    return tensor


def model_proto(graph: Graph, external: Collection[str] = ()) -> onnx.ModelProto:
    """The graph as a model. Constants named in `external` are only declared; the caller supplies their values."""
    opsets = [helper.make_opsetid(domain, version) for domain, version in graph.opsets.items()]
    # From version 4 on, weights need not be listed among the inputs.
    version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model = onnx.ModelProto(ir_version=version, opset_import=opsets, producer_name="tractlab")
    _write_graph(model.graph, graph, external)
    return model
