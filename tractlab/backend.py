"""The `onnx.backend` interface: pass this module wherever ONNX's tools and test suite want a backend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from tractlab.core.errors import ArgumentError, DeviceError
from tractlab.device.registry import find_device
from tractlab.loaders import read
from tractlab.model import load
from tractlab.ops.proto import element_code
from tractlab.passes.bind import faults

__all__ = ["Prepared", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Prepared(BackendRep):
    """A compiled model. `plan` is the tractlab plan behind it."""

    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        loaded = load(model)
        self.plan = loaded.compile(device=device.lower(), **options)
        self._names = loaded.graph.outputs
        self._outputs = namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs in the graph's order, as a tuple that also takes their names as indices."""
        results = self.plan.run(inputs)
        return self._outputs(*(results[name] for name in self._names))

    def __repr__(self) -> str:
        return f"<tractlab.backend.Prepared: {self.plan!r}>"


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
    """`device` is ONNX's "CPU" or "CUDA:0", or any tractlab device. `options` are those of `Model.compile`."""
    # ONNX's test runner passes its tolerances along with the options.
    return Prepared(model, device, {name: value for name, value in options.items() if name not in ("rtol", "atol")})


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one node on an array for each input that it names. Output types are inferred, so `outputs_info` is unused."""
    names = [name for name in node.input if name]
    if len(inputs) != len(set(names) if isinstance(inputs, Mapping) else names):
        raise ArgumentError(f"{node.op_type} reads {names}, but {len(inputs)} inputs were given")
    given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs))
    arrays = {name: np.asarray(value) for name, value in given.items()}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_tensor_value_info(name, element_code(x.dtype), x.shape) for name, x in arrays.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": opset_version or onnx.defs.onnx_opset_version()}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])
    return run_model(model, arrays, device, **options)


def supports_device(device: str) -> bool:
    try:
        find_device(device.lower())
    except ArgumentError, DeviceError:
        return False
    return True


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether something here can run every node of the model."""
    return supports_device(device) and not faults(read(model))
