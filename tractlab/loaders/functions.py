"""Replaces calls to a model's own functions by their bodies."""

from collections.abc import Iterable, Iterator

import onnx
import onnx.inliner

from tractlab.core.errors import ModelError
from tractlab.loaders.limits import MAX_NESTING, MAX_NODES

Key = tuple[str, str, str]


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of the model with no calls and no weights: the inliner would copy those three times."""
    _check_expansion(model)
    graph = model.graph
    bare = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    bare.graph.MergeFrom(
        onnx.GraphProto(node=graph.node, input=graph.input, output=graph.output, value_info=graph.value_info)
    )
    for tensor in graph.initializer:
        bare.graph.initializer.add(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
    imported = {entry.domain for entry in model.opset_import}
    own = {entry.domain: entry for function in model.functions for entry in function.opset_import}
    bare.opset_import.extend(entry for domain, entry in own.items() if domain not in imported)
    _spell_out_defaults(bare)
    try:
        return onnx.inliner.inline_local_functions(bare, convert_version=True)
    except (onnx.checker.ValidationError, RuntimeError, ValueError, IndexError) as error:
        raise ModelError(f"the model's functions cannot be inlined: {error}") from None


def _nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nested(graph.node)


def _functions(model: onnx.ModelProto) -> dict[Key, onnx.FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def _spell_out_defaults(model: onnx.ModelProto) -> None:
    """ONNX's inliner drops an attribute that a call leaves to the function's default."""
    functions = _functions(model)
    for body in (model.graph.node, *(function.node for function in model.functions)):
        for node in _nested(body):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(default for default in function.attribute_proto if default.name not in given)


def _check_expansion(model: onnx.ModelProto) -> None:
    """A few small functions that call each other can stand for billions of nodes."""
    functions, sizes = _functions(model), dict[Key, int]()

    def size(nodes: Iterable[onnx.NodeProto], callers: tuple[Key, ...]) -> int:
        total = 0
        for node in _nested(nodes):
            key = (node.domain, node.op_type, node.overload)
            if key in callers:
                raise ModelError(f"function {node.op_type!r} calls itself, which ONNX forbids")
            if key in functions and key not in sizes:
                if len(callers) >= MAX_NESTING:
                    raise ModelError(f"functions are nested more than {MAX_NESTING} deep at {node.op_type!r}")
                sizes[key] = 1 + size(functions[key].node, (*callers, key))
            total += sizes.get(key, 1)
        return total

    if (total := size(model.graph.node, ())) > MAX_NODES:
        raise ModelError(f"its functions expand to {total:,} nodes; the limit is {MAX_NODES:,}")
