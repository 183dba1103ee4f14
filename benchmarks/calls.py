"""Every public call on the CPU, first and repeated, beside its nearest peer or the copy floor.

    python -m benchmarks.calls [PATTERN] [--threads 2]

`first` is in a new process with an empty cache. It counts the imports that the call brings in, but not NumPy's, nor
making its input. `again` is the median of later calls, in turns with the peers', of which the fastest is shown.
`lead` is the peer's `again` over ours. A widget's time is Python's part; `benchmarks.views` adds the browser's.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path

import tractlab as tl
from tests.real_models import light
from tractlab.core.errors import UnsupportedError
from tractlab.core.text import dims
from tractlab.measure.peers import installed
from tractlab.measure.timer import race, time_text

ROOT = Path(__file__).parents[1]
PRELUDE = "import itertools, time, numpy as np, tractlab as tl\nrng = np.random.default_rng(0)\n"


@dataclass(frozen=True)
class Case:
    """Python source. All lines of a side but the last are done once, and count only towards its first call.

    The fastest peer is also timed in a new process, unless `fresh_peer` is off.
    """

    name: str
    setup: str
    ours: str
    peers: dict[str, str] = field(default_factory=dict)
    fresh_peer: bool = True


def session(source: str, rewrites: bool = True) -> str:
    """Defines `session()`, which opens the model on ONNX Runtime."""
    return (
        "import onnxruntime as ort\noptions = ort.SessionOptions()\n"
        "options.intra_op_num_threads, options.log_severity_level = threads, 4\n"
        + "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL\n" * (not rewrites)
        + f"session = lambda: ort.InferenceSession({source}, options)\n"
    )


def model_cases(name: str, shape: tuple[int, ...]) -> Iterator[Case]:
    file = f"path, x = '{name}.onnx', rng.random({shape}, 'float32')\n"
    loaded = f"{file}model, on = tl.load(path), dict(device='cpu', threads=threads)\n"
    loaded += "feed = dict.fromkeys(model.inputs, x)\n"
    run = session("path") + "ready = session()\nready.run(None, feed)"
    # What a debugger such as Polygraphy does: make every tensor an output, and run that.
    exposed = session("exposed()", rewrites=False) + (
        "def exposed():\n    import onnx\n    proto = onnx.load(path)\n    del proto.graph.output[:]\n"
        "    proto.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in proto.graph.node)\n"
        "    return proto.SerializeToString()\n"
    )
    profiled = session("path") + (
        "def profile():\n    import json\n    options.enable_profiling = True\n    ready = session()\n"
        "    for _ in range(14):\n        ready.run(None, feed)\n"
        "    with open(ready.end_profiling()) as file:\n        return json.load(file)\nprofile()"
    )
    gaps = "[abs(a - b).max() for a, b in zip(*(session().run(None, feed) for _ in 'ab'))]"
    statistics = "ready = session()\n[(y.min(), y.max(), y.mean(), y.std()) for y in ready.run(None, feed)]"
    opened = session("path") + "session()"
    inferred = {"onnx": "import onnx\nonnx.shape_inference.infer_shapes(onnx.load(path))"}
    for call, setup, ours, peers in (
        ("load", file, "tl.load(path)", inferred),
        ("table", loaded, "model.table()", {}),
        ("load and compile", file, "tl.load(path).compile('cpu', threads=threads).prepare(x)", opened),
        ("run", loaded, "model.run(x, **on)", run),
        ("trace", loaded, "model.trace(x, **on).outputs", exposed + "ready = session()\nready.run(None, feed)"),
        ("trace table", loaded, "model.trace(x, **on).table()", exposed + statistics),
        ("diff", loaded, "tl.diff(model, x, 'onnxruntime', on)", exposed + gaps),
        ("profile, 14 runs of", loaded, "model.profile(x, budget=0, **on).table()", profiled),
        ("explore", loaded, "tl.explore(model)._repr_mimebundle_()", {}),
    ):
        yield Case(f"{call} {name}", setup, ours, peers if isinstance(peers, dict) else {"onnxruntime": peers})


def pool_case(kind: str, settings: str, layout: str, shape: tuple[int, ...], dtype: str) -> Case:
    array = f"x = (100 * rng.random({shape}, 'float32')).astype('{dtype}')\n"
    arguments = f"{settings}, layout='{layout}'"
    peer = f"from tractlab.measure.peers import pool_runner\npool = tl.Pool('{kind}', {arguments})\n"
    peers = {name: f"{peer}call = pool_runner('{name}', pool, x, threads).call\ncall()" for name in POOL_PEERS}
    name = f"{kind}_pool({settings}) {layout} {dims(shape)} {dtype}"
    return Case(name, array, f"tl.{kind}_pool(x, {arguments}, threads=threads)", peers, fresh_peer=False)


def layout_case(source: str, target: str, shape: tuple[int, ...], dtype: str) -> Case:
    view = f"x.transpose{tuple(map(source.find, target))}"
    if target == "PHWC4":
        view = "x.reshape(len(x), -1, 4, *x.shape[2:]).transpose(0, 1, 3, 4, 2)"
    name, ours = f"convert_layout {source} to {target}", f"tl.convert_layout(x, '{source}', '{target}', threads=1)"
    return Case(f"{name} {dims(shape)} {dtype}", f"x = np.ones({shape}, '{dtype}')", ours, {"numpy": f"{view}.copy()"})


POOL_PEERS = tuple(filter(installed, ("onnxruntime", "torch")))
POOLS = (
    ("max", "2", "NCHW", (1, 4, 8, 8), "float32"),
    ("max", "3, 2, 1", "NCHW", (2, 40, 190, 254), "float32"),
    ("max", "3, 2, indices=True", "NCHW", (2, 40, 95, 127), "float32"),
    ("max", "(2, 3), dilation=2", "NHWC", (1, 90, 122, 72), "float16"),
    ("max", "4", "HWC", (1080, 1920, 3), "uint8"),
    ("max", "3, 1, 1", "NCHW", (1, 20, 150, 210), "int8"),
    ("max", "5, 3", "NCW", (4, 80, 3000), "float32"),
    ("avg", "3, 1, 1", "NHWC", (1, 5, 7, 6), "float32"),
    ("avg", "5, 2, 2", "NCHW", (1, 48, 120, 160), "float16"),
    ("avg", "3, 2, ceil_mode=True", "NCHW", (1, 24, 100, 140), "float64"),
    ("avg", "(9, 12)", "NCHW", (8, 640, 9, 12), "float32"),
    ("avg", "2", "NCDHW", (1, 12, 40, 56, 72), "float32"),
    ("sum", "9, 1, 4", "NWC", (2, 2000, 96), "float32"),
    ("sum", "3, 2", "NDHWC", (1, 21, 33, 45, 24), "float32"),
    ("lp", "3, 2", "NCHW", (1, 40, 95, 127), "float32"),
    ("lp", "2, p=3", "NHWC", (1, 60, 84, 40), "float32"),
)
LAYOUTS = (
    ("NCHW", "NHWC", (1, 6, 5, 7), "float32"),
    ("NCHW", "NHWC", (1, 3, 720, 1280), "float32"),
    ("NHWC", "NCHW", (1, 90, 122, 72), "float32"),
    ("NCHW", "NHWC", (4, 200, 30, 40), "float16"),
    ("HWC", "CHW", (1080, 1920, 3), "uint8"),
    ("NCHW", "PHWC4", (1, 24, 180, 240), "float32"),
)


def cases() -> Iterator[Case]:
    anew = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import {}'], check=True)"
    peer = {"onnxruntime": anew.format("onnxruntime")}
    yield Case("import, with Python's start", "", anew.format("tractlab"), peer)
    yield Case("devices", "", "tl.devices()")
    yield from model_cases("tiny_cnn", (1, 3, 32, 32))
    yield from model_cases("densenet121", (1, 3, 224, 224))
    yield from (pool_case(*pool) for pool in POOLS)
    widths = "widths = itertools.count(50)"
    yield Case("max_pool on a new shape", widths, "tl.max_pool(np.ones((1, 8, 50, next(widths)), 'f'), 3, 2)")
    yield from (layout_case(*layout) for layout in LAYOUTS)
    yield Case("to_device 8 MB", "x = np.ones(2**21, 'f')", "tl.to_device(x, 'cpu')", {"copy": "x.copy()"})
    for shape in ((1, 3, 9, 11), (1, 48, 720, 1280)):
        array = f"x, pool = np.ones({shape}, 'float32'), tl.Pool('avg', 3, 2, 1)"
        yield Case(f"show_pool {dims(shape)}", array, "tl.show_pool(pool, x)._repr_mimebundle_()")
        yield Case(f"show_layout {dims(shape)}", array, "tl.show_layout(x)._repr_mimebundle_()")
    pool = "pool, shape = tl.Pool('avg', 3, 2, 1), (1, 40, 95, 127)"
    yield Case("tuner", pool, "tl.tuner(pool, shape, device='cpu')._repr_mimebundle_()")
    yield Case("compare, budget 0.1 s", pool, "tl.compare(pool, shape, ['cpu', 'onnxruntime'], budget=0.1)")


def first(setup: str, side: str) -> float:
    source = f"{setup}\nstart = time.perf_counter()\n{side}\nprint(time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as cold:
        environment = os.environ | {"TRACTLAB_CACHE_DIR": cold, "PYTHONPATH": str(ROOT)}
        return float(subprocess.check_output([sys.executable, "-c", source], env=environment))


def repeated(setup: str, sides: dict[str, str], threads: int) -> dict[str, float]:
    shared: dict[str, object] = {}
    exec(setup, shared)
    calls = {}
    for name, side in sides.items():
        once, _, last = side.rpartition("\n")
        try:
            exec(f"{once}\ncall_again = lambda: {last}", names := dict(shared))
        except UnsupportedError:
            continue
        calls[name] = names["call_again"]
    return {name: timing.median for name, timing in race(calls, 0.3, idle=threads > 1, min_rounds=2).items()}


def report(case: Case, threads: int) -> str:
    setup = f"{PRELUDE}threads = {threads}\n{case.setup}"
    ours = first(setup, case.ours)
    times = repeated(setup, {"": case.ours, **case.peers}, threads)
    again = times.pop("")
    line = f"{case.name:62}{time_text(ours):>9}{time_text(again):>9}"
    if not times:
        return line
    peer = min(times, key=times.__getitem__)
    theirs = time_text(first(setup, case.peers[peer])) if case.fresh_peer else ""
    return f"{line}  {peer:12}{theirs:>9}{time_text(times[peer]):>9}{times[peer] / again:7.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks calls by name")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["TRACTLAB_CACHE_DIR"] = folder
        tl.zoo.tiny_cnn().save("tiny_cnn.onnx")
        Path("densenet121.onnx").write_bytes(light("densenet121").SerializeToString())
        print(f"{'':62}{'first':>9}{'again':>9}  {'peer':12}{'first':>9}{'again':>9}{'lead':>7}")
        for case in cases():
            if re.search(options.pattern, case.name):
                print(report(case, options.threads), flush=True)


if __name__ == "__main__":
    main()
