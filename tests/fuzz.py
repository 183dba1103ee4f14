"""Loads and runs seeded mutations of small models under caps on memory and time: `python -m tests.fuzz COUNT [FIRST]`.

Each must give a result or a TractlabError. They run in a child process, so a crash names its seed and the rest go on.
"""

import faulthandler
import importlib.util
import random
import resource
import signal
import struct
import subprocess
import sys
import traceback
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

import tractlab as tl
from tests.onnx_text import parsed
from tractlab.runtime.seeded import seeded

MEMORY_BYTES = 3 << 30
SECONDS = 20
SOUND = ("result", "refused")
EDGES = (0, 1, -1, 2, -2, 3, 5, 64, 255, 1000, 2**16, 2**31 - 1, -(2**31), 2**31, 2**32 + 1, 2**63 - 1, -(2**63))

GRAPHS = (
    """(float[1, 2, 6, 6] x) => (float[1, 3] y) {
        a = Conv<pads = [1, 1, 1, 1], strides = [1, 1], dilations = [1, 1], group = 1>(x, w, b) r = Relu(a)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r) g = GlobalAveragePool(p) f = Flatten<axis = 1>(g)
        m = Gemm<transB = 1>(f, m3, b) y = Softmax<axis = 1>(m) }""",
    """(float[N, 2, 5, 5] x) => (y, i, u) {
        a = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1>(x)
        y, i = MaxPool<kernel_shape = [2, 2], dilations = [1, 2], storage_order = 0>(a)
        u = MaxUnpool<kernel_shape = [2, 3]>(y, i) }""",
    """(float[2, 3, 4] x) => (y) {
        t = Transpose<perm = [2, 0, 1]>(x) s = Slice(t, three, zero, zero, minus) h = Shape(s) n = Slice(h, zero, one)
        c = Concat<axis = 0>(n, minus) r = Reshape(s, c) e = Unsqueeze(r, one) y = Concat<axis = 1>(e, e) }""",
    """(float[1, 3, 4, 4] x) => (y) {
        p = Pad<mode = "reflect">(x, pads) r = Resize<mode = "linear">(p, , scales) n = LRN<size = 3>(r)
        t = ConvTranspose<strides = [2, 2]>(n, w) m = ReduceMean<axes = [2, 3], keepdims = 0>(t) y = LogSoftmax(m) }""",
    """(float[1, 2, 8] x, bool c) => (y) { y = If(c) <
        then_branch = t () => (float[1, 2, ?] r) { r = LpPool<kernel_shape = [3], p = 2>(x) },
        else_branch = e () => (float[1, 2, ?] r) { r = Neg(x) }> }""",
    """(float[3, 3] x) => (y, k) { y, all = Scan(b, x) <num_scan_inputs = 1, body =
        s (float[3] sum, float[3] row) => (float[3] next, float[3] out) { next = Add(sum, row) out = Tanh(next) }>
        z = NonZero(all) k = Gather<axis = 0>(z, one) }""",
    """(float[2, 3] x) => (y, v) { q = QuantizeLinear(x, half) d = DequantizeLinear(q, half) m = MatMul(d, m3)
        n = BatchNormalization(m, b, b, b, b) l, r = Split<axis = 0>(n) y = local.Gate(l, r) v, i = TopK(m, one) }
        <domain: "local", opset_import: ["" : 17]> Gate (a, b) => (c) { s = Sigmoid(a) c = Mul(s, b) }""",
)
WEIGHTS = {
    "w": np.linspace(-1, 1, 54, dtype=np.float32).reshape(3, 2, 3, 3),
    "b": np.float32([1, 2, 3]),
    "m3": np.eye(3, dtype=np.float32),
    "scales": np.float32([1, 1, 1.5, 2]),
    "half": np.float32(0.5),
    "pads": [0, 0, 1, 1, 0, 0, 1, 0],
    **{name: [value] for name, value in {"zero": 0, "one": 1, "three": 3, "minus": -1}.items()},
}


@cache
def originals():
    """Sound ONNX files, and TFLite ones where LiteRT is there to write them."""
    used = (
        {name: value for name, value in WEIGHTS.items() if f" {name})" in text or f"{name}," in text} for text in GRAPHS
    )
    files = [[parsed(f"g {text}", **weights).SerializeToString() for text, weights in zip(GRAPHS, used)]]
    if importlib.util.find_spec("ai_edge_litert"):
        from tests.tflite_cases import CASES
        from tests.tflite_models import shaped

        files.append([shaped(*ops) for ops in CASES.values()])
    return files


def mutant(seed):
    rng = random.Random(seed)
    kind = rng.choice(originals())
    data = rng.choice(kind)
    for _ in range(rng.choice((1, 1, 2, 3))):
        if kind is originals()[0] and data in kind and rng.random() < 0.7:
            model = onnx.ModelProto.FromString(data)
            for _ in range(rng.choice((1, 1, 2))):
                _change_structure(model, rng)
            return model.SerializeToString()
        data = _change_bytes(bytearray(data), rng)
    return data


def _change_bytes(data, rng):
    at, how = rng.randrange(max(1, len(data))), rng.random()
    if how < 0.05:
        del data[at : at + rng.choice((1, 8, len(data)))]
    elif how < 0.5:
        data[at - at % 4 : at - at % 4 + 4] = struct.pack("<I", rng.choice(EDGES) % 2**32)
    elif data:
        data[at] = rng.choice((data[at] ^ 1 << rng.randrange(8), rng.randrange(256), rng.randrange(8)))
    return bytes(data)


def _change_structure(model, rng):
    """Most changed bytes only break the parse. These get past it."""
    graph, edge = model.graph, rng.choice(EDGES)
    node = rng.choice(graph.node)
    if inner := [attribute.g for attribute in node.attribute if attribute.g.node and rng.random() < 0.5]:
        node = rng.choice(inner[0].node)
    match rng.randrange(9):
        case 0 | 1 if node.attribute:
            attribute = rng.choice(node.attribute)
            if attribute.ints:
                attribute.ints[rng.randrange(len(attribute.ints))] = edge
                del attribute.ints[len(attribute.ints) - (rng.random() < 0.1) :]
            else:
                attribute.i = edge
        case 2 if graph.initializer:
            tensor = rng.choice(graph.initializer)
            values = numpy_helper.to_array(tensor).copy()
            values.flat[rng.randrange(values.size)] = rng.choice((edge, np.nan)) if values.dtype.kind == "f" else edge
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        case 3 if node.input:
            names = ["", *(t.name for t in (*graph.initializer, *graph.input)), *(n.output[0] for n in graph.node)]
            node.input[rng.randrange(len(node.input))] = rng.choice(names)
        case 4:
            node.op_type = rng.choice(sorted({s.name for s in onnx.defs.get_all_schemas() if not s.domain}))
            del node.attribute[rng.randrange(2) * len(node.attribute) :]
        case 5:
            model.opset_import[0].version = rng.randrange(32)
        case 6:
            rng.choice(graph.input).type.tensor_type.elem_type = rng.randrange(24)
        case 7:
            dims = graph.input[0].type.tensor_type.shape.dim
            dims.pop() if dims and rng.random() < 0.6 else dims.add(dim_value=2)
        case _:
            if dims := graph.input[0].type.tensor_type.shape.dim:
                rng.choice(dims).dim_value = edge


def attempt(data):
    try:
        model = tl.load(data)
        model.run(seeded(model.graph), device="cpu", threads=1)
    except tl.TractlabError:
        return "refused"
    except Exception:
        return " | ".join(line.strip() for line in traceback.format_exc().splitlines()[-5:])
    return "result"


def _child(first, stop):
    warnings.simplefilter("ignore")
    originals()
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    for seed in range(first, stop):
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        print(attempt(mutant(seed)), flush=True)


def outcomes(first, stop):
    """Each seed with "result", "refused", or what went wrong."""
    while first < stop:
        command = [sys.executable, "-c", f"from tests.fuzz import _child; _child({first}, {stop})"]
        child = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        lines = child.stdout.splitlines()
        if child.returncode:
            where = [line.strip() for line in child.stderr.splitlines() if "File" in line or "Error" in line]
            lines.append(
                f"{'hang' if child.returncode == -signal.SIGPROF else 'crash'} ({child.returncode}): {where[:5]}"
            )
        yield from enumerate(lines, first)
        first += len(lines)


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    tally = Counter()
    for seed, outcome in outcomes(first, first + count):
        tally[outcome if outcome in SOUND else "failed"] += 1
        if outcome not in SOUND:
            print(f"seed {seed}: {outcome}", flush=True)
    print(dict(tally))
    sys.exit(bool(tally["failed"]))
