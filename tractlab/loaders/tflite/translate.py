"""A TFLite file as a Graph. An op with no translation stays as a node that can be seen but not run."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tractlab.core.errors import ModelError, TractlabError, UnsupportedError, blame
from tractlab.core.graph import Graph, Node, TensorType
from tractlab.loaders.order import in_order, named_uniquely
from tractlab.loaders.signature import check_signature
from tractlab.loaders.tflite import arithmetic, layers, moves
from tractlab.loaders.tflite.call import Call, Draft
from tractlab.loaders.tflite.file import Operator, Tensor, parse
from tractlab.ops.proto import schema_of

RULES = {**arithmetic.RULES, **layers.RULES, **moves.RULES}
_OPSETS = {"": 21}
_READ_COMPLEX = ("RESHAPE", "SQUEEZE", "REAL", "IMAG", "COMPLEX_ABS")


def read_tflite(data: bytes, path: Path | None) -> Graph:
    file = parse(data)
    inputs, outputs = (tuple(tensor.name for tensor in tensors) for tensors in (file.inputs, file.outputs))
    if not outputs or len(set(inputs)) < len(inputs):
        raise ModelError("the model has no outputs, or lists an input twice; it may be damaged")
    computed = {*inputs, *(tensor.name for operator in file.operators for tensor in operator.outputs)}
    weights = {t.name: t.value for t in file.tensors if t.value is not None and t.name not in computed}
    draft = Draft({tensor.name for tensor in file.tensors}, weights)
    for operator in file.operators:
        with blame(f"{operator.op} {operator.outputs[0].name if operator.outputs else ''!r}"):
            _translate(operator, draft)
    nodes = in_order(named_uniquely(draft.nodes), {*inputs, *draft.constants}, outputs, nested=False)
    used = {*outputs, *(name for node in nodes for name in node.inputs)}
    return Graph(
        path.stem if path else "model",
        nodes,
        inputs,
        outputs,
        {tensor.name: _declared(tensor) for tensor in file.tensors},
        {name: value for name, value in draft.constants.items() if name in used},
        _OPSETS | {node.domain: 1 for node in nodes if node.domain},
        {"format": "TFLite", "description": file.description},
    )


def _declared(tensor: Tensor) -> TensorType:
    shape = ("batch", *tensor.signature[1:]) if tensor.signature[:1] == (None,) else tensor.signature
    if tensor.dtype == np.complex64:
        return TensorType(np.dtype(np.float32), (*shape, 2))
    return TensorType(tensor.dtype, shape)


def _translate(operator: Operator, draft: Draft) -> None:
    try:
        if operator.custom or operator.op not in RULES or not operator.outputs:
            raise UnsupportedError()
        with np.errstate(all="ignore"):
            _apply(Call(operator, draft))
    except UnsupportedError as error:
        inputs = tuple(tensor.name if tensor else "" for tensor in operator.inputs)
        outputs = tuple(tensor.name for tensor in operator.outputs)
        attributes = {**operator.options, **({"unsupported": str(error)} if str(error) else {})}
        domain = "tflite.custom" if operator.custom else "tflite"
        draft.nodes.append(Node(next(iter(outputs), ""), operator.op, inputs, outputs, attributes, domain))
    except TractlabError:
        raise
    except (IndexError, ValueError, TypeError, ArithmeticError) as error:
        raise ModelError(f"its operands or options do not fit the op; the file may be damaged ({error})") from None


def _apply(call: Call) -> None:
    operator, draft = call.operator, call.draft
    operands = [tensor for tensor in operator.inputs if tensor]
    if operator.op not in _READ_COMPLEX and any(tensor.dtype == np.complex64 for tensor in operands):
        raise UnsupportedError("complex inputs")
    if operator.op in moves.MOVES and not call.option("FusedActivationFunction"):
        call.on_codes = len({tensor.quantization for tensor in (*operands, *operator.outputs)} - {None}) <= 1
    results = RULES[operator.op](call)
    for result, tensor in zip([results] if isinstance(results, str) else results, operator.outputs, strict=True):
        _name(call, call.stored(result, tensor), tensor.name)
    for node in call.nodes:
        if schema := schema_of(node, _OPSETS):
            check_signature(node, schema)
    draft.nodes.extend(call.nodes)
    draft.derived.update(call.derived)


def _name(call: Call, result: str, name: str) -> None:
    """Give the rule's result the name that it has in the file."""
    if result in call.draft.constants:
        call.draft.constants[name] = call.draft.constants[result]
        return
    for index, node in enumerate(call.nodes):
        if result in node.outputs:
            call.nodes[index] = replace(node, outputs=tuple(name if out == result else out for out in node.outputs))
            call.derived = {key: name if value == result else value for key, value in call.derived.items()}
            return
    call.nodes.append(Node(name, "Identity", (result,), (name,)))
