"""The types of one node's outputs: by our own rule where there is one, else by ONNX's inference."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from tractlab.core.errors import ModelError
from tractlab.core.graph import UNKNOWN, TensorType
from tractlab.ops.base import Site
from tractlab.ops.proto import node_proto, schema_of, tensor_type, type_proto
from tractlab.ops.registry import own_types

OPERAND_SIZE = 1024
"""The most elements in a value that may decide a shape. Anything larger is a weight, and only its type is used."""


def infer(site: Site, opsets: Mapping[str, int]) -> Sequence[TensorType]:
    """One type per output, unknown where no rule applies. A node that breaks its op's rules raises a TractlabError."""
    types = own_types(site) or _standard_types(site, opsets)
    count = len(site.node.outputs)
    return [*types[:count], *[UNKNOWN] * (count - len(types))]


def _standard_types(site: Site, opsets: Mapping[str, int]) -> Sequence[TensorType]:
    node, schema = site.node, schema_of(site.node, opsets)
    inputs = {name: site.type(index) for index, name in enumerate(node.inputs) if name}
    # ONNX refuses to infer a deprecated op, though ONNX Runtime may run it.
    if schema is None or schema.deprecated:
        return ()
    if any(known.dtype is None and not known.container for known in inputs.values()):
        return ()
    if node.op == "STFT" and len((signal := site.type()).shape or ()) == 2:
        # PyTorch leaves out a real signal's last axis, and ONNX Runtime accepts that.
        inputs[node.inputs[0]] = TensorType(signal.dtype, (*(signal.shape or ()), 1))
    values = {name: site.constants[name] for name in inputs if name in site.constants}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema,
            node_proto(node, opsets),
            {name: type_proto(known) for name, known in inputs.items()},
            {name: numpy_helper.from_array(value) for name, value in values.items() if value.size <= OPERAND_SIZE},
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in opsets.items()],
        )
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        ValueError,
        IndexError,
        RuntimeError,
    ) as error:
        # Some of ONNX's rules fail for want of a rank, though the node is sound.
        if any(known.shape is None for known in inputs.values()):
            return ()
        given = ", ".join(map(str, inputs.values())) or "none"
        raise ModelError(f"{str(error).strip().splitlines()[0]} (inputs: {given})") from None
    return [tensor_type(found[name]) if name in found else UNKNOWN for name in node.outputs]
