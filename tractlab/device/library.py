"""Runs the ops that have no kernel here on ONNX Runtime, and those it lacks on `onnx.reference`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tractlab.core.errors import ModelError, OutOfMemoryError, TractlabError
from tractlab.core.graph import DOMAIN, UNKNOWN, Graph, Node, TensorType
from tractlab.core.text import size_text
from tractlab.device.amend import amended
from tractlab.device.cpu.buffers import HOST_BYTES
from tractlab.device.ort import is_native, on_runtime, runtime_ops
from tractlab.ops.proto import model_proto, schema_of, sequence_of

Runner = Callable[[dict[str, Any]], Sequence[Any]]


class Library:
    """A graph made ready to run as one step. Threads may share it. `alone` says that it is all of its plan."""

    def __init__(self, graph: Graph, threads: int | None = None, alone: bool = False) -> None:
        self.graph, self._threads, self._alone = graph, threads, alone
        self.engine = "onnxruntime"
        self._runner: Runner | None = None
        self._shapes = [
            (i, shape) for i, name in enumerate(graph.outputs) if (shape := graph.type(name).static) is not None
        ]
        if reasons := blocked(graph):
            name, reason = next(iter(reasons.items()))
            raise ModelError(f"node {name!r} cannot run: {reason}")
        _check_room(graph)
        if all(_is_typed(graph.type(name)) for name in graph.inputs):
            self._runner = self._open(graph)

    def run(self, values: Sequence[Any]) -> list[Any]:
        """The graph's outputs for `values`, which are in the order of its inputs. A sequence is a list."""
        graph = self.graph
        if self._runner is None:
            seen = {
                name: _type_of(value) for name, value in zip(graph.inputs, values) if not _is_typed(graph.type(name))
            }
            self._runner = self._open(replace(graph, types={**graph.types, **seen}))
        try:
            results = list(self._runner(dict(zip(graph.inputs, values))))
        except Exception as error:  # The libraries' errors share no base but this.
            raise self._failure(error) from None
        for index, shape in self._shapes:
            # Kernels that read this tensor were generated for the inferred shape.
            if (got := getattr(results[index], "shape", None)) != shape:
                raise self._failure(ValueError(f"{graph.outputs[index]!r} came out with shape {got}, not {shape}"))
        return results

    def _open(self, graph: Graph) -> Runner:
        refusal, graph = None, amended(graph)
        if all(is_native(graph.type(name)) for name in (*graph.inputs, *graph.outputs)):
            # Some of ONNX Runtime's own rewrites make graphs that it then refuses.
            for optimised in (True, False):
                try:
                    return on_runtime(graph, self._threads, optimised, self._alone)
                except Exception as error:
                    refusal = error
        try:
            runner = _on_reference(graph)
        except Exception as error:
            raise self._failure(refusal or error) from None
        self.engine = "onnx.reference"
        return runner

    def _failure(self, error: Exception) -> TractlabError:
        nodes, message = self.graph.nodes, str(error).strip() or type(error).__name__
        where = next((node for node in nodes if f"'{node.name}'" in message or f"({node.name})" in message), None)
        place = where or (nodes[0] if len(nodes) == 1 else f"a run of {len(nodes)} nodes")
        if isinstance(error, MemoryError) or any(sign in message for sign in ("bad_alloc", "Failed to allocate")):
            return OutOfMemoryError(f"{place}: the host is out of memory; try a smaller input ({message[:600]})")
        return ModelError(f"{place}: {self.engine} failed: {message[:600]}")

    def __repr__(self) -> str:
        return f"<Library: {len(self.graph.nodes)} nodes on {self.engine}>"


def blocked(graph: Graph) -> dict[str, str]:
    """By name, the nodes that nothing here can run, each with the reason."""
    return {node.name: reason for node in graph.nodes if (reason := obstacle(node, graph))}


def obstacle(node: Node, graph: Graph) -> str | None:
    """Why nothing can run this node, if that is so."""
    for subgraph in node.subgraphs:
        for name, reason in blocked(subgraph).items():
            return f"it holds the node {name!r}: {reason}"
    if schema_of(node, graph.opsets) or (node.domain, node.op) == (DOMAIN, "SumPool"):
        return None
    if (node.domain, node.op) in runtime_ops():
        return None
    if node.domain == "tflite.custom":
        return f"{node.op!r} is a custom TFLite op, whose code is not in the file"
    if node.domain == "tflite":
        detail = node.attributes.get("unsupported")
        return f"the TFLite op {node.op} is not supported" + (f" here: {detail}" if detail else "")
    where = f"domain {node.domain!r}" if node.domain else f"ONNX opset {graph.opset}"
    return f"op {node.op!r} of {where} is unknown to tractlab, ONNX Runtime and onnx.reference"


def _check_room(graph: Graph) -> None:
    """The system may grant more memory than it has, and then end the process that uses it."""
    for node in graph.nodes:
        made = {name for name in (*node.inputs, *node.outputs) if name not in graph.constants}
        if (needed := sum(graph.type(name).nbytes or 0 for name in made)) > HOST_BYTES:
            raise OutOfMemoryError(f"{node} needs {size_text(needed)}, and the host has {size_text(HOST_BYTES)}")


def _is_typed(known: TensorType) -> bool:
    return known.dtype is not None or known.container is not None


def _type_of(value: Any) -> TensorType:
    if not isinstance(value, list):
        return TensorType(np.asarray(value).dtype)
    return sequence_of(value[0].dtype if value else np.dtype("float32"))


def _on_reference(graph: Graph) -> Runner:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model_proto(graph))

    def run(feeds: dict[str, Any]) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            results = evaluator.run(None, feeds)
        return [_as_declared(result, graph.type(name)) for name, result in zip(graph.outputs, results)]

    return run


def _as_declared(result: Any, known: TensorType) -> Any:
    """The reference may return a NumPy scalar, a wider type than the op's, or its own input."""
    if isinstance(result, list):
        return [_as_declared(item, UNKNOWN) for item in result]
    return result if result is None or isinstance(result, dict) else np.array(result, known.dtype, order="C")
