"""Checks a node against its op's definition. Later layers rely on required operands and attributes being there."""

from typing import Any

import numpy as np
import onnx

from tractlab.core.errors import ModelError
from tractlab.core.graph import Graph, Node, TensorType
from tractlab.ops.proto import enum_name

_KINDS = {
    "INT": int,
    "FLOAT": float,
    "STRING": str,
    "TENSOR": np.ndarray,
    "SPARSE_TENSOR": np.ndarray,
    "GRAPH": Graph,
    "TYPE_PROTO": TensorType,
}


def check_signature(node: Node, schema: onnx.defs.OpSchema) -> None:
    for role, names, least, most, formals in (
        ("input", node.inputs, schema.min_input, schema.max_input, schema.inputs),
        ("output", node.outputs, schema.min_output, schema.max_output, schema.outputs),
    ):
        if not least <= len(names) <= most:
            expected = least if least == most else f"at least {least}" if len(names) < least else f"at most {most}"
            raise ModelError(f"it has {len(names)} {role}s, but {node.op} takes {expected}")
        for index in (index for index, name in enumerate(names) if not name):
            formal = formals[min(index, len(formals) - 1)]
            if enum_name(formal.option) in (("Single", "Variadic") if role == "input" else ("Single",)):
                raise ModelError(f"its {role} {formal.name} is required")
    attributes = schema.attributes
    for name, value in node.attributes.items():
        if isinstance(value, Graph) and name not in attributes:
            raise ModelError(f"{node.op} takes no subgraph {name!r}")
    for name, declared in attributes.items():
        if name in node.attributes and not _is_kind(node.attributes[name], enum_name(declared.type)):
            raise ModelError(
                f"attribute {name!r} must be of type {enum_name(declared.type)}, got {node.attributes[name]!r:.80}"
            )
        if declared.required and name not in node.attributes:
            raise ModelError(f"attribute {name!r} is required")


def _is_kind(value: Any, kind: str) -> bool:
    if kind in _KINDS:
        return isinstance(value, _KINDS[kind])
    return isinstance(value, tuple) and all(_is_kind(entry, kind.removesuffix("S")) for entry in value)
