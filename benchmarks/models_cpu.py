"""Whole models on the CPU beside ONNX Runtime, OpenVINO and tract, and what the first run of Inception v3 costs.

    TRACTLAB_TEST_MODELS=folder python -m benchmarks.models_cpu [MODEL ...] [--threads 2]

A model is one of `FILES`, found in that folder, or one of the onnx package's light models with seeded weights.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tractlab as tl
from tests.real_models import LIGHT, light, open_model
from tractlab.core.errors import DeviceError, UnsupportedError
from tractlab.core.match import TOLERANCE
from tractlab.measure.peers import model_runner
from tractlab.measure.timer import race

FILES = {
    "inception_v3": ("inception_v3.skeleton", (1, 3, 299, 299)),
    "resnet18": ("resnet18.skeleton", (1, 3, 224, 224)),
    "ultraface": ("ultraface_rfb320.onnx", (1, 3, 240, 320)),
    "yunet": ("yunet_n_dynamic.onnx", (1, 3, 320, 320)),
    "inception_v3_transposes": ("inception_v3_nhwc_transposes.skeleton", (1, 299, 299, 3)),
}
DEFAULT = ("inception_v3", "resnet18", "ultraface", "yunet", "resnet50", "squeezenet")
"""No rule or constant of the kernels was set by looking at the last two."""
RIVALS = ("onnxruntime", "openvino")
LEAST_SCALE = 0.01
"""ONNX Runtime's Sigmoid is only good to 1e-7, which is all of a detector's score map where it sees nothing."""

FIRST_RUN = """
import json, resource, sys, time
import numpy as np
import tractlab as tl

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

load, x = tl.load, np.zeros((1, 3, 299, 299), np.float32)
before, start = peak(), time.perf_counter()
load(sys.argv[1]).run(x, device="cpu", threads=int(sys.argv[2]))
print(json.dumps([time.perf_counter() - start, peak() - before]))
"""


def open_named(name):
    if name in LIGHT:
        proto = light(name)
        if (last := proto.graph.node[-1]).op_type == "Softmax":
            # With made-up weights it gives a 1 and zeros, which would hide any error.
            last.op_type = "Identity"
            del last.attribute[:]
        return proto, (1, 3, 224, 224)
    file, shape = FILES[name]
    return open_model(Path(os.environ["TRACTLAB_TEST_MODELS"], file)), shape


def measure(name, threads, peers, budget):
    proto, shape = open_named(name)
    source = proto.SerializeToString()
    model = tl.load(source)
    inputs = {model.graph.inputs[0]: np.random.default_rng(0).standard_normal(shape, np.float32)}
    plan = model.compile(device="cpu", threads=threads, shapes={model.graph.inputs[0]: shape})
    runners = {"onnxruntime": model_runner("onnxruntime", source, inputs, threads)}
    for peer in set(peers) - set(runners):
        try:
            runners[peer] = model_runner(peer, source, inputs, threads)
        except (DeviceError, UnsupportedError) as error:
            print(f"{name}: {error}", file=sys.stderr)
    pairs = zip(plan.run(inputs).values(), runners["onnxruntime"].outputs(), strict=True)
    error = np.max([abs(got - expected).max() / max(abs(expected).max(), LEAST_SCALE) for got, expected in pairs])
    if not error <= TOLERANCE["float32"]:
        sys.exit(f"{name} differs from ONNX Runtime by {error:.1e} of an output's largest value")
    contenders = {"tractlab": lambda: plan.run(inputs)} | {peer: runner.call for peer, runner in runners.items()}
    timings = race(contenders, budget, idle=True)
    leads = {peer: timings[peer].over(timings["tractlab"]).median for peer in runners}
    return {
        "model": name,
        **{f"{engine}_ms": timings[engine].median * 1e3 for engine in ("tractlab", *peers) if engine in timings},
        "over_best_rival": min(leads[peer] for peer in RIVALS if peer in leads),
        "over_tract": leads.get("tract"),
        "error": f"{error:.0e}",
        "library_steps": sum(step.engine != "tractlab" for step in plan.steps),
    }


def first_runs(threads):
    """Each in a process of its own, above the imports: with an empty kernel cache, then with the one that left."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "inception_v3.onnx")
        size = path.write_bytes(open_named("inception_v3")[0].SerializeToString())
        # A child inherits its parent's peak on Linux, so a shell that stays in between starts it.
        command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", FIRST_RUN, str(path), str(threads)]
        for cache in ("cold", "warm"):
            seconds, peak = json.loads(
                subprocess.check_output(command, env=os.environ | {"TRACTLAB_CACHE_DIR": folder})
            )
            print(f"Inception v3, load and first run, {cache}: {seconds:.2f} s, peak {peak / size:.2f}x the file")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=DEFAULT, help=", ".join([*FILES, *LIGHT]))
    parser.add_argument("--threads", type=int, default=2, help="tract always uses one")
    parser.add_argument("--peers", nargs="+", default=[*RIVALS, "tract"])
    parser.add_argument("--budget", type=float, default=4.0, help="seconds of timing for each model")
    options = parser.parse_args()
    table = pd.DataFrame([measure(name, options.threads, options.peers, options.budget) for name in options.models])
    print(table.to_string(index=False, float_format="{:.2f}".format))
    for column in ("over_best_rival", "over_tract"):
        if len(leads := table[column].dropna()):
            print(f"{column}: geometric mean {statistics.geometric_mean(leads):.2f}x, worst {leads.min():.2f}x")
    if "inception_v3" in options.models:
        first_runs(options.threads)


if __name__ == "__main__":
    main()
