"""For people who write kernels: models of one op or a few, and comparisons that say what went wrong."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from tractlab.core.graph import DOMAIN
from tractlab.core.match import mismatch
from tractlab.core.view import Array
from tractlab.model import Model, load

__all__ = ["assert_close", "graph_model", "graph_proto", "mismatch", "node", "op_model", "run_op"]

OPSET = 22


def node(op: str, inputs: str | Sequence[str], outputs: str | Sequence[str], **attributes: Any) -> onnx.NodeProto:
    """A node for `graph_model`, named after its first output unless `name=` is given. Names may be split by spaces."""
    reads, writes = (names.split() if isinstance(names, str) else names for names in (inputs, outputs))
    attributes = {"name": writes[0], "domain": DOMAIN if op == "SumPool" else None, **attributes}
    return onnx.helper.make_node(op, reads, writes, **attributes)


def graph_proto(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Array],
    constants: Mapping[str, ArrayLike] | None = None,
    outputs: Iterable[str] | None = None,
    opset: int = OPSET,
) -> onnx.ModelProto:
    """An ONNX model that takes arrays like `inputs`. By default its outputs are the tensors that no node reads."""
    read = {name for one in nodes for name in one.input}
    unread = (name for one in nodes for name in one.output if name and name not in read)
    graph = onnx.helper.make_graph(
        nodes,
        "test",
        [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(name) for name in (unread if outputs is None else outputs)],
        [onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    versions = {**{one.domain: 1 for one in nodes}, "": opset}
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def graph_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Array],
    constants: Mapping[str, ArrayLike] | None = None,
    outputs: Iterable[str] | None = None,
    opset: int = OPSET,
) -> Model:
    """`graph_proto`, loaded."""
    return load(graph_proto(nodes, inputs, constants, outputs, opset))


def op_model(
    op: str,
    arrays: Sequence[ArrayLike | None],
    attributes: Mapping[str, Any] | None = None,
    *,
    inputs: int = 1,
    outputs: int = 1,
    opset: int = OPSET,
) -> tuple[Model, dict[str, Array]]:
    """A model of one op, and what to feed it. The first `inputs` arrays are fed and the rest are constants."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(arrays)]
    named = {name: np.asarray(array) for name, array in zip(names, arrays) if name}
    fed = {name: named.pop(name) for name in names[:inputs] if name}
    only = node(op, names, [f"y{index}" for index in range(outputs)], **(attributes or {}))
    return graph_model([only], fed, named, opset=opset), fed


def run_op(
    op: str,
    arrays: Sequence[ArrayLike | None],
    attributes: Mapping[str, Any] | None = None,
    *,
    inputs: int = 1,
    outputs: int = 1,
    opset: int = OPSET,
    **options: Any,
) -> list[Array]:
    """The outputs of `op_model`. `options` are those of `compile`, such as `device`."""
    model, fed = op_model(op, arrays, attributes, inputs=inputs, outputs=outputs, opset=opset)
    return list(model.run(fed, **options).values())


def assert_close(actual: ArrayLike, expected: ArrayLike, tolerance: float | None = None) -> None:
    """Raise `AssertionError` with the size mismatch, or the worst element's index, both values and the error.

    `tolerance` is a share of the largest expected value; the default goes by type. NaN never equals a number.
    """
    if problem := mismatch(actual, expected, tolerance):
        raise AssertionError(problem)
