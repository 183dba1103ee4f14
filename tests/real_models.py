"""Other people's architectures with seeded weights, for tests and benchmarks.

A `.skeleton` is an exporter's ONNX file with its weights removed. The light models in the onnx package make theirs with
ConstantOfShape, and weights that are all alike would hide most faults.
"""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

LIGHT_FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT = tuple(sorted(path.stem.removeprefix("light_") for path in LIGHT_FOLDER.glob("light_*.onnx")))


def open_model(path, seed=0):
    """The ModelProto of an `.onnx` or `.skeleton` file, with every missing weight made up."""
    model = onnx.load(path, format="protobuf")
    empty = [t for t in model.graph.initializer if t.data_type == t.FLOAT and not (t.raw_data or t.float_data)]
    _fill(model, empty, seed)
    return model


def light(name, seed=0):
    """One of `LIGHT`, such as "squeezenet", as a ModelProto with made-up weights."""
    model = onnx.load(LIGHT_FOLDER / f"light_{name}.onnx")
    graph = model.graph
    shapes = {tensor.name: tensor for tensor in graph.initializer}
    makers = [node for node in graph.node if node.op_type == "ConstantOfShape" and node.input[0] in shapes]
    empty = []
    for node in makers:
        dims = numpy_helper.to_array(shapes[node.input[0]]).tolist()
        empty.append(graph.initializer.add(name=node.output[0], dims=dims, data_type=onnx.TensorProto.FLOAT))
        graph.node.remove(node)
    model.ir_version = max(model.ir_version, 4)
    _fill(model, empty, seed)
    return model


def _fill(model, tensors, seed):
    """Each weight is scaled for the op that reads it, so that activations neither vanish nor overflow."""
    rng = np.random.default_rng(seed)
    source = {}
    roles = {}
    for node in model.graph.node:
        if node.op_type in ("Reshape", "Unsqueeze", "Transpose", "Identity"):
            source[node.output[0]] = source.get(node.input[0], node.input[0])
        else:
            roles |= {source.get(name, name): (node, index) for index, name in enumerate(node.input)}
    for tensor in tensors:
        shape = tuple(tensor.dims)
        node, index = roles.get(tensor.name, (onnx.NodeProto(), 0))
        values = rng.random(shape, np.float32) - np.float32(0.5)
        if node.op_type in ("Conv", "Gemm", "MatMul") and index == 1:
            by_rows = node.op_type == "Conv" or any(a.name == "transB" and a.i for a in node.attribute)
            values *= math.sqrt(24 / max(1, math.prod(shape[1:]) if by_rows else shape[0]))
        elif node.op_type == "Mul" or (node.op_type == "BatchNormalization" and index in (1, 4)):
            values = 0.2 * values + (1.25 if node.op_type == "Mul" else 1.0 if index == 4 else 0.8)
        else:
            values *= 0.2
        tensor.raw_data = values.tobytes()
