"""Writes small TFLite files with LiteRT's own schema classes, and runs them on LiteRT as the oracle."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


@dataclass(eq=False)
class T:
    """A tensor: an input unless it has a value or an op makes it."""

    shape: tuple = ()
    dtype: str = "float32"
    scale: object = None
    zero: int = 0
    axis: int = 0
    value: object = None
    name: str = ""
    signature: tuple | None = None
    sparsity: object = None


@dataclass
class Op:
    """`options` names the options table without its suffix, as in `Conv2D`; `fields` are its values."""

    op: str
    inputs: list
    outputs: list = field(default_factory=lambda: [T()])
    options: str = ""
    fields: dict = field(default_factory=dict)


def const(value, dtype="int32", **quantization):
    value = np.array(value, dtype)
    return T(value.shape, dtype, value=value, **quantization)


def build(*ops):
    """The bytes of a model whose outputs are those of its last op."""
    tensors = list(dict.fromkeys(t for op in ops for t in (*op.inputs, *op.outputs) if t))
    made = {t for op in ops for t in op.outputs}
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    graph.tensors = [_tensor(t, index, model) for index, t in enumerate(tensors)]
    graph.inputs = [index for index, t in enumerate(tensors) if t.value is None and t not in made]
    graph.outputs = [tensors.index(t) for t in ops[-1].outputs]
    graph.operators, model.operatorCodes = [], []
    for op in ops:
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, op.op, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), op.op
        code.version = 2 if op.op == "BROADCAST_TO" else 1
        operator.opcodeIndex = len(model.operatorCodes)
        operator.inputs, operator.outputs = (
            [tensors.index(t) if t else -1 for t in ts] for ts in (op.inputs, op.outputs)
        )
        if op.options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{op.options}Options")
            operator.builtinOptions = getattr(schema, f"{op.options}OptionsT")(**op.fields)
        model.operatorCodes.append(code)
        graph.operators.append(operator)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _tensor(t, index, model):
    tensor = schema.TensorT(shape=list(t.shape), type=getattr(schema.TensorType, t.dtype.upper()))
    tensor.name, tensor.shapeSignature, tensor.sparsity = t.name or f"t{index}", t.signature, t.sparsity
    if t.value is not None:
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=np.frombuffer(t.value.tobytes(), np.uint8)))
    if t.scale is not None:
        scale = np.ravel(t.scale).tolist()
        tensor.quantization = schema.QuantizationParametersT(
            scale=scale, zeroPoint=[t.zero] * len(scale), quantizedDimension=t.axis
        )
    return tensor


def litert(data, inputs, optimised=False, names=None):
    """The outputs of LiteRT's reference or optimised kernels; or with `names`, those tensors."""
    interpreter = Interpreter(
        model_content=data,
        experimental_op_resolver_type=OpResolverType.AUTO if optimised else OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=names is not None,
        num_threads=1,
    )
    details = interpreter.get_input_details()
    for detail, value in zip(details, inputs):
        interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    for detail, value in zip(details, inputs):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    if names is None:
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    indices = {detail["name"]: detail["index"] for detail in interpreter.get_tensor_details()}
    return [interpreter.get_tensor(indices[name]) for name in names]


def shaped(*ops):
    """`build`, with each output's shape filled in as LiteRT computes it, as a converter would have."""
    for count, op in enumerate(ops, 1):
        made = {t for earlier in ops[:count] for t in earlier.outputs}
        given = dict.fromkeys(t for earlier in ops[:count] for t in earlier.inputs if t and t.value is None)
        inputs = [np.ones(t.shape, t.dtype) for t in given if t not in made]
        for tensor, value in zip(op.outputs, litert(build(*ops[:count]), inputs)):
            tensor.shape = value.shape
    return build(*ops)
