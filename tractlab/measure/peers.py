"""Other engines, each set up at its best to run the same model or pool on the same inputs."""

import importlib
import json
import math
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tractlab.core.errors import ArgumentError, DeviceError, TractlabError, UnsupportedError
from tractlab.core.view import Array
from tractlab.measure.peerpools import pool_model, torch_pool
from tractlab.ops.poolspec import PoolSpec

_PROFILED_RUNS = 7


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


def model_runner(peer: str, model: bytes, inputs: Mapping[str, Array], threads: int | None = None) -> Runner:
    """Raises `DeviceError` if the peer is absent and `UnsupportedError` if it cannot run this model.

    tract always uses one thread. `threads=None` is the peer's own choice.
    """
    if peer not in _MODEL_PEERS:
        raise ArgumentError(f"{peer!r} cannot run a model; the peers that can are {', '.join(_MODEL_PEERS)}")
    with _refusals(peer):
        runner = _MODEL_PEERS[peer](model, {name: np.asarray(x, order="C") for name, x in inputs.items()}, threads)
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


@contextmanager
def _refusals(peer: str) -> Iterator[None]:
    try:
        yield
    except TractlabError:
        raise
    except Exception as error:  # each peer has its own exception types
        raise UnsupportedError(f"{peer} cannot run this: {' '.join(str(error).split())[:300]}") from error


def _imported(name: str) -> Any:
    # ONNX Runtime and OpenVINO's model converter send telemetry unless stopped before they are imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    modules: dict[str, Any] = sys.modules
    if name == "openvino":
        modules.setdefault("openvino.tools.ovc", None)
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DeviceError(f"the peer {name} is not installed; run `pip install {name}`") from error


def _onnxruntime(provider: str, model: bytes, inputs: dict[str, Array], threads: int | None) -> Runner:
    ort = _imported("onnxruntime")
    ort.disable_telemetry_events()
    if provider not in ort.get_available_providers():
        raise DeviceError("the peer coreml needs ONNX Runtime on macOS")
    settings = {"ModelFormat": "MLProgram"} if provider == "CoreMLExecutionProvider" else {}

    def session(profile_prefix: str = "") -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
        options.enable_profiling, options.profile_file_prefix = bool(profile_prefix), profile_prefix
        return ort.InferenceSession(model, options, providers=[(provider, settings)])

    def profile() -> list[NodeTime]:
        with tempfile.TemporaryDirectory() as folder:
            profiled = session(f"{folder}/profile")
            for _ in range(_PROFILED_RUNS):
                profiled.run(None, inputs)
            events = json.loads(Path(profiled.end_profiling()).read_text("utf-8"))
        times = defaultdict(list)
        for event in events:
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                times[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]].append(event["dur"] / 1e6)
        return [NodeTime(node, op, statistics.median(runs)) for (node, op), runs in times.items()]

    run = partial(session().run, None, inputs)
    return Runner(run, run, profile)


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
    "onnxruntime": partial(_onnxruntime, "CPUExecutionProvider"),
    "tract": _tract,
    "openvino": _openvino,
    "coreml": partial(_onnxruntime, "CoreMLExecutionProvider"),
}
MODEL_PEERS = tuple(_MODEL_PEERS)
PEERS = (*MODEL_PEERS, "torch")
