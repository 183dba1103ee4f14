"""Other engines, each set up at its best to run the same model or pool on the same inputs."""

import importlib
import json
import math
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tractlab.core.errors import ArgumentError, DeviceError, TractlabError, UnsupportedError
from tractlab.core.graph import Graph
from tractlab.core.text import size_text
from tractlab.core.view import Array
from tractlab.device.ort import onnx_runtime
from tractlab.measure.peer_pools import pool_model, torch_pool
from tractlab.ops.poolspec import PoolSpec
from tractlab.ops.proto import model_proto

_PROFILED_RUNS = 7
_LARGEST_FILE = 2 * 10**9
_CPU, _CORE_ML = "CPUExecutionProvider", "CoreMLExecutionProvider"


class NodeTime(NamedTuple):
    """A row of a peer's own profile, under the peer's own names."""

    node: str
    op: str
    seconds: float


@dataclass(frozen=True)
class Runner:
    """A peer with its inputs in place. Time `call`, which does no more than the peer needs; check `outputs()`."""

    call: Callable[[], object]
    outputs: Callable[[], list[Array]]
    profile: Callable[[], list[NodeTime]] = list


def model_runner(
    peer: str, model: bytes, inputs: Mapping[str, Array], threads: int | None = None, translated: bool = False
) -> Runner:
    """Raises `DeviceError` if the peer is absent and `UnsupportedError` if it cannot run this model.

    tract always uses one thread. `threads=None` is the peer's own choice. A model `translated` from TFLite has its
    weights dequantised, and ONNX Runtime is then kept from rounding them again.
    """
    if peer not in _MODEL_PEERS:
        raise ArgumentError(f"{peer!r} cannot run a model; the peers that can are {', '.join(_MODEL_PEERS)}")
    make = partial(_onnxruntime, _CPU, requantise=False) if translated and peer == "onnxruntime" else _MODEL_PEERS[peer]
    with _refusals(peer):
        runner = make(model, {name: np.asarray(x, order="C") for name, x in inputs.items()}, threads)
        runner.call()
    return runner


def pool_runner(peer: str, pool: PoolSpec, x: Array, threads: int | None = None, device: str = "cpu") -> Runner:
    """The pool on `x`, which like the outputs is in the pool's layout.

    `device` is PyTorch's name for one: `x` is moved there once, and a call waits for its end. PyTorch's thread count
    belongs to the process, so the runner made last decides it.
    """
    if peer != "torch":
        return model_runner(peer, pool_model(pool, x.shape, x.dtype), {"x": x}, threads)
    torch = _imported("torch")
    with _refusals(peer):
        if threads:
            torch.set_num_threads(threads)
        runner = Runner(*torch_pool(torch, pool, x, device))
        runner.call()
    return runner


def torch_device(devices: Sequence[str]) -> str:
    """PyTorch's name for the first of tractlab's devices that is a GPU it can use, or else the CPU."""
    torch = _imported("torch")
    for name in devices:
        if name.startswith("cuda") and torch.cuda.is_available():
            return name
        if name.startswith("metal") and torch.backends.mps.is_available():
            return "mps"
    return "cpu"


def installed(peer: str) -> bool:
    return _CORE_ML in onnx_runtime().get_available_providers() if peer == "coreml" else find_spec(peer) is not None


def unfused_profile(graph: Graph, inputs: Mapping[str, Any], threads: int | None) -> list[NodeTime]:
    """ONNX Runtime's time for each node with its rewrites off, which keeps the nodes' names."""
    level = onnx_runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
    with _refusals("onnxruntime"):
        return _session_profile(_CPU, model_bytes(graph), inputs, threads, graph_optimization_level=level)


def model_bytes(graph: Graph) -> bytes:
    """The graph as an ONNX file."""
    if (size := sum(array.nbytes for array in graph.constants.values())) >= _LARGEST_FILE:
        raise UnsupportedError(f"one ONNX file holds up to 2 GB, and this model has {size_text(size)} of weights")
    return model_proto(graph).SerializeToString()


@contextmanager
def _refusals(peer: str) -> Iterator[None]:
    try:
        yield
    except TractlabError:
        raise
    except Exception as error:  # each peer has its own exception types
        raise UnsupportedError(f"{peer} cannot run this: {' '.join(str(error).split())[:300]}") from error


def _imported(name: str) -> Any:
    modules: dict[str, Any] = sys.modules
    if name == "openvino":  # its model converter sends telemetry when it is imported
        modules.setdefault("openvino.tools.ovc", None)
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DeviceError(f"the peer {name} is not installed; run `pip install {name}`") from error


def _onnxruntime(
    provider: str, model: bytes, inputs: dict[str, Array], threads: int | None, requantise: bool = True
) -> Runner:
    if provider not in onnx_runtime().get_available_providers():
        raise DeviceError("the peer coreml needs ONNX Runtime on macOS")
    run = partial(_session(provider, model, threads, requantise).run, None, inputs)
    return Runner(run, run, partial(_session_profile, provider, model, inputs, threads))


def _session(provider: str, model: bytes, threads: int | None, requantise: bool = True, **settings: Any) -> Any:
    options = onnx_runtime().SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", str(int(not requantise)))
    for name, value in {"intra_op_num_threads": threads or 0, "log_severity_level": 4, **settings}.items():
        setattr(options, name, value)
    extra = {"ModelFormat": "MLProgram"} if provider == _CORE_ML else {}
    return onnx_runtime().InferenceSession(model, options, providers=[(provider, extra)])


def _session_profile(
    provider: str, model: bytes, inputs: Mapping[str, Any], threads: int | None, **settings: Any
) -> list[NodeTime]:
    with tempfile.TemporaryDirectory() as folder:
        session = _session(
            provider, model, threads, enable_profiling=True, profile_file_prefix=f"{folder}/", **settings
        )
        for _ in range(_PROFILED_RUNS):
            session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text("utf-8"))
    times = defaultdict(list)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            times[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]].append(event["dur"] / 1e6)
    return [NodeTime(node, op, statistics.median(runs)) for (node, op), runs in times.items()]


def _openvino(model: bytes, inputs: dict[str, Array], threads: int | None) -> Runner:
    ov = _imported("openvino")
    core = ov.Core()
    network = core.read_model(model)
    network.reshape({name: list(x.shape) for name, x in inputs.items()})
    # Left alone it computes in bfloat16 or float16 where the CPU has them.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads or 0}

    def request(**extra: bool) -> Any:
        ready = core.compile_model(network, "CPU", settings | extra).create_infer_request()
        ready.infer(inputs, share_inputs=False)
        return ready

    def profile() -> list[NodeTime]:
        profiled = request(PERF_COUNT=True)
        for _ in range(_PROFILED_RUNS):
            profiled.infer()
        rows = [
            NodeTime(row.node_name, row.node_type, row.real_time.total_seconds()) for row in profiled.profiling_info
        ]
        return [row for row in rows if row.seconds]

    ready = request()
    return Runner(partial(ready.infer, share_outputs=True), lambda: list(ready.infer().to_tuple()), profile)


def _tract(model: bytes, inputs: dict[str, Array], threads: int | None) -> Runner:
    tract = _imported("tract")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model)
        network = tract.onnx().load(path)
    arrays = [inputs[network.input_name(index)] for index in range(network.input_count())]
    for index, x in enumerate(arrays):
        dtype = "bool" if x.dtype.kind == "b" else f"{x.dtype.kind}{8 * x.itemsize}"
        network.set_input_fact(index, ",".join([*map(str, x.shape), dtype]))
    for index in range(network.output_count()):
        network.set_output_fact(index, None)
    runnable = network.into_model().into_runnable()
    tensors = [tract.Tensor.from_numpy(x) for x in arrays]

    def profile() -> list[NodeTime]:
        nodes = json.loads(runnable.profile_json(tensors))["nodes"]
        rows = [NodeTime(node["node_name"], node["op_name"], node.get("secs_per_iter", math.nan)) for node in nodes]
        return [row for row in rows if row.seconds > 0]

    run = partial(runnable.spawn_state().run, tensors)
    return Runner(run, lambda: [tensor.to_numpy() for tensor in run()], profile)


_MODEL_PEERS: Mapping[str, Callable[[bytes, dict[str, Array], int | None], Runner]] = {
    "onnxruntime": partial(_onnxruntime, _CPU),
    "tract": _tract,
    "openvino": _openvino,
    "coreml": partial(_onnxruntime, _CORE_ML),
}
MODEL_PEERS = tuple(_MODEL_PEERS)
PEERS = (*MODEL_PEERS, "torch")
