"""ONNX Runtime: what it can run, and a session set up for one graph."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from tractlab.core.graph import Graph, TensorType
from tractlab.ops.proto import all_nodes, model_proto

_INLINE_BYTES = 1 << 13
"""Smaller constants travel inside the model, where ONNX Runtime's shape inference can read them."""

_COPIED_BYTES = 1 << 30
"""ONNX Runtime copies constants to prepack them. Past this total they are fed as inputs, and so stay mapped."""

_SMALL_BYTES = 1 << 18
_BRIEF_SECONDS = 0.2


@cache
def onnx_runtime() -> ModuleType:
    """ONNX Runtime, with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    module: ModuleType = onnxruntime
    return module


@cache
def runtime_ops() -> frozenset[tuple[str, str]]:
    kernels = onnx_runtime().capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    return frozenset((kernel.domain, kernel.op_name) for kernel in kernels)


def is_native(known: TensorType) -> bool:
    """ONNX Runtime's Python interface takes and gives only NumPy's own real types."""
    return known.dtype is None or (known.dtype.isbuiltin == 1 and known.dtype.kind != "c")


def _is_small(graph: Graph) -> bool:
    """Every session has a thread pool of its own, and a model may have hundreds of small ones."""
    sizes = [graph.type(name).nbytes for name in (*graph.consumers, *graph.outputs)]
    return (
        None not in sizes and sum(filter(None, sizes)) < _SMALL_BYTES and not any(any(n.subgraphs) for n in graph.nodes)
    )


def on_runtime(graph: Graph, threads: int | None, optimised: bool, alone: bool) -> _Session:
    ort = onnx_runtime()
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1 if _is_small(graph) else threads or 0
    # Threads that spin after a run slow our kernels, and threads that sleep within one slow a transformer. Waking them
    # for each run can triple its time, so a session with no kernels beside it keeps ONNX Runtime's own setting.
    if not alone:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if graph.metadata.get("format") == "TFLite":
        # Its weights are already dequantised, and these rewrites would round them again.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    large = {
        name: np.ascontiguousarray(array)
        for name, array in graph.constants.items()
        if array.nbytes > _INLINE_BYTES and is_native(TensorType.of(array)) and not array.dtype.hasobject
    }
    fed = large if sum(array.nbytes for array in large.values()) > _COPIED_BYTES else {}
    if large and not fed:
        handles = [ort.OrtValue.ortvalue_from_numpy(array) for array in large.values()]
        options.add_external_initializers(list(large), handles)
    graph = replace(
        graph,
        inputs=(*graph.inputs, *fed),
        types={name: graph.type(name) for name in (*graph.inputs, *graph.outputs, *fed)},
        constants={name: array for name, array in graph.constants.items() if name not in fed},
    )
    model = model_proto(graph, external=large).SerializeToString()
    # Known sizes switch this fusion on, and its kernel is slower than the two that it replaces.
    slower = ["SkipLayerNormFusion"]
    session = ort.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False, disabled_optimizers=slower
    )
    return _Session(session, graph, fed)


class _Session:
    """Python sees an interrupt only once a call returns, so a run that may be long waits on another thread.

    A run is known to be brief once one on inputs at least as large has been.
    """

    def __init__(self, session: Any, graph: Graph, fed: dict[str, Any]) -> None:
        self._run: Callable[..., Sequence[Any]] = session.run
        self._names, self._fed = list(graph.outputs), fed
        self._loops = any(node.op == "Loop" for node in all_nodes(graph))
        self._varying = [name for name in graph.inputs if graph.type(name).static is None]
        self._brief_size = -1

    def __call__(self, feeds: dict[str, Any]) -> Sequence[Any]:
        feeds.update(self._fed)
        size = sum(_size(feeds[name]) for name in self._varying) if self._varying else 0
        if size <= self._brief_size:
            return self._run(self._names, feeds)
        started, control = time.perf_counter(), onnx_runtime().RunOptions()
        with ThreadPoolExecutor(1) as worker:
            try:
                results = worker.submit(self._run, self._names, feeds, control).result()
            finally:
                control.terminate = True
        if not self._loops and time.perf_counter() - started < _BRIEF_SECONDS:
            self._brief_size = size
        return results


def _size(value: Any) -> int:
    return sum(map(_size, value)) if isinstance(value, list) else int(np.size(value))
