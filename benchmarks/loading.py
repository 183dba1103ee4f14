"""What loading and running other people's models costs.

    TRACTLAB_TEST_MODELS=folder [THREADS=2] python -m benchmarks.loading [PART ...]

The parts are `overhead`, `scaling`, `memory`, `mapped` and `pretrained`.
`overhead` and `pretrained` download from the Hugging Face Hub. `memory` and `mapped` read Linux's /proc.
"""

import gc
import os
import re
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

import tractlab as tl
from tests.onnx_text import on_onnxruntime, parsed
from tests.real_models import open_model
from tractlab.measure.peers import model_runner
from tractlab.measure.timer import race
from tractlab.runtime.seeded import seeded

THREADS = int(os.environ.get("THREADS", "2"))


def shared(name):
    return Path(os.environ["TRACTLAB_TEST_MODELS"], name)


def minilm(name):
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def tokens(length):
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def error(got, expected):
    return max(np.abs(a - b).max() for a, b in zip(got, expected)) / max(np.abs(b).max() for b in expected)


def overhead():
    """The bound is 1.15x ONNX Runtime's time plus 20 microseconds. MiniLM's second length runs on a shared session."""
    files = [(path, [None]) for path in sorted(shared("").glob("*.onnx"))]
    for path, runs in [*files, *((minilm(name), [tokens(16), tokens(128)]) for name in ("model", "model_quantized"))]:
        model = tl.load(path)
        plan = model.compile(device="cpu", threads=THREADS)
        for given in runs:
            inputs = given or seeded(model.graph)
            peer = model_runner("onnxruntime", path.read_bytes(), inputs, THREADS)
            times = race({"ours": lambda plan=plan, inputs=inputs: plan.run(inputs), "peer": peer.call}, idle=True)
            ours, theirs = (times[side].median * 1e6 for side in ("ours", "peer"))
            yield {
                "model": path.stem,
                "input": next(iter(inputs.values())).shape,
                "tractlab_us": ours,
                "onnxruntime_us": theirs,
                "within_bound": ours <= 1.15 * theirs + 20,
                "error": error(plan.run(inputs).values(), peer.outputs()),
            }


def chain(ops, count):
    attributes = {"MaxPool": {"kernel_shape": [3, 3], "pads": [1] * 4}}
    nodes, weights = [], []
    for index, op in enumerate(islice(cycle(ops), count)):
        operands = {"Conv": [f"w{index}"], "Add": ["t0"]}.get(op, [])
        nodes.append(helper.make_node(op, [f"t{index}", *operands], [f"t{index + 1}"], **attributes.get(op, {})))
        if op == "Conv":
            weights.append(numpy_helper.from_array(np.eye(8, dtype=np.float32)[..., None, None], operands[0]))
    ends = ([helper.make_tensor_value_info(f"t{index}", 1, (1, 8, 8, 8))] for index in (0, count))
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def scaling():
    """Kernels are compiled beforehand, so that only the work per node counts."""
    for ops in (("Conv", "Relu", "MaxPool", "Add"), ("Relu", "Add"), ("Transpose",), ("Sin",), ("Sin", "MaxPool")):
        tl.load(chain(ops, 100)).compile(device="cpu")
        row = {"ops": "+".join(ops)}
        for count in (1000, 10000):
            data, start = chain(ops, count), time.process_time()
            model, loaded = tl.load(data), time.process_time()
            model.run(np.zeros((1, 8, 8, 8), np.float32), device="cpu", threads=THREADS)
            row |= {f"load_{count}_s": loaded - start, f"first_run_{count}_s": time.process_time() - loaded}
        yield row


def resident_mb(field="VmRSS"):
    gc.collect()
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def memory():
    """Resident memory after each fifth of the runs."""
    image = np.zeros((1, 3, 32, 32), np.float32)
    pooled = parsed("g (float[1, 8, 8, W] x) => (y) { r = Relu(x) p = MaxPool<kernel_shape = [2, 2]>(r) y = Sin(p) }")
    for name, model, count, inputs in (
        ("tiny_cnn, 10,000 runs", tl.zoo.tiny_cnn(), 10000, lambda i: image),
        ("MiniLM, 500 lengths", tl.load(minilm("model_quantized")), 500, lambda i: tokens(1 + i * 197 % 500)),
        ("pool, 500 widths", tl.load(pooled), 500, lambda i: np.zeros((1, 8, 8, 2 + i * 197 % 500), np.float32)),
    ):
        plan, row = model.compile(device="cpu", threads=THREADS), {"case": name}
        for index in range(1, count + 1):
            plan.run(inputs(index))
            if index % (count // 5) == 0:
                row[f"{100 * index // count}%_mb"] = resident_mb()
        yield row


def mapped():
    """An embedding table of 3 GB as external data, of which a run reads two rows."""
    model, rows = parsed("g (int64[2] ids) => (y) { e = Gather(table, ids) y = Relu(e) }"), 750_000
    table = model.graph.initializer.add(name="table", dims=(rows, 1024), data_type=1)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        np.memmap(Path(folder, "table.bin"), np.float32, "w+", shape=(rows, 1024))[-1] = 7
        before, start = resident_mb(), time.perf_counter()
        loaded = tl.load(Path(folder, "model.onnx"))
        y = loaded.run([0, rows - 1], device="cpu")["y"]
        yield {
            "seconds": time.perf_counter() - start,
            "added_mb": resident_mb() - before,
            "right": (y.T == [0, 7]).all(),
        }


def pretrained():
    """The zoo against the exported skeleton, given the same checkpoint with its batch norms folded by node name."""
    for name, repository, epsilon in (
        ("inception_v3", "inception_v3.tv_in1k", 1e-3),
        ("resnet18", "resnet18.a1_in1k", 1e-5),
    ):
        saved = load_file(hf_hub_download(f"timm/{repository}", "model.safetensors"))
        exported, values = open_model(shared(f"{name}.skeleton")), dict(saved)
        for node in (node for node in exported.graph.node if node.op_type == "Conv"):
            layer = re.sub(r"(\w+)\.\1\.", r"\1.", ".".join(node.name.split("/")[1:-1]))
            norm = "bn".join(layer.rsplit("conv", 1)) if "conv" in layer else layer[:-1] + "1"
            scale = saved[f"{norm}.weight"] / np.sqrt(saved[f"{norm}.running_var"] + epsilon)
            values[node.input[1]] = saved[f"{layer}.weight"] * scale[:, None, None, None]
            values[node.input[2]] = saved[f"{norm}.bias"] - saved[f"{norm}.running_mean"] * scale
        for tensor in exported.graph.initializer:
            tensor.raw_data = values[tensor.name].tobytes()
        model = getattr(tl.zoo, name)(pretrained=True)
        inputs = seeded(model.graph)
        yield {
            "model": name,
            "error": error(model.run(inputs, device="cpu").values(), on_onnxruntime(exported, inputs)),
        }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, scaling, memory, mapped, pretrained)}
    for wanted in sys.argv[1:] or parts:
        print(
            pd.DataFrame(parts[wanted]()).to_string(index=False, float_format="{:.4g}".format), end="\n\n", flush=True
        )
