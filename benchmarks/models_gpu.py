"""Whole torchvision models on an NVIDIA GPU, beside PyTorch replaying a CUDA graph.

    python -m benchmarks.models_gpu [resnet50:32:float16 ...] [--both-layouts]

Both sides have their input on the GPU, and a time runs from the call until the GPU is idle. PyTorch gets batch norm
folded, cuDNN's own search and the layout that suits its precision. Its float32 is strict, without TF32, as
tractlab's is. Errors are against ONNX Runtime on the CPU, as a share of the largest output.
"""

import argparse
import copy
import io
import itertools
import sys
import time
import warnings

import numpy as np
import pandas as pd
import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import tractlab as tl
from tractlab.core.match import mismatch
from tractlab.measure.peers import model_runner
from tractlab.measure.timer import race

DEFAULT = (
    "inception_v3:1:float32",
    "inception_v3:1:float16",
    "inception_v3:32:float32",
    "resnet50:1:float32",
    "resnet50:32:float32",
    "mobilenet_v2:1:float32",
)
"""No rule or constant of the kernels was set by looking at the last."""
TOLERANCE = {"float32": 1e-4, "float16": 1e-2}
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
USUAL_LAYOUT = {"float32": "NCHW", "float16": "NHWC"}
"""Where cuDNN is faster. Its search is slow, so the other layout is tried only on request."""


def seeded_network(name):
    """A torchvision classifier whose activations keep their size from layer to layer, and the side of its images."""
    torch.manual_seed(0)
    options = {"aux_logits": False, "init_weights": False} if name in ("inception_v3", "googlenet") else {}
    network = torchvision.models.get_model(name, **options).eval().requires_grad_(False)
    for path, module in network.named_modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_uniform_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d):
            # These come before a sum or have no ReLU after them, and would double the variance each time.
            module.weight.fill_(0.5 if path.endswith(("bn3", "conv.3")) else 1.0)
            module.bias.normal_(std=0.05)
    return fuse(network), 299 if name == "inception_v3" else 224


def exported(network, side):
    file = io.BytesIO()
    names = {"input_names": ["image"], "output_names": ["logits"], "dynamic_axes": {"image": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.zeros(1, 3, side, side),), file, dynamo=False, **names)
    return file.getvalue()


def captured(network, x, precision, layout):
    """A call that replays the network's CUDA graph and returns its output."""
    form = {"device": "cuda", "dtype": getattr(torch, precision), "memory_format": layout}
    network, x = copy.deepcopy(network).to(**form), x.to(**form)
    network(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = network(x)

    def replay(held=(network, x)):
        graph.replay()
        return y

    return replay


def finished(call):
    return lambda: (call(), torch.cuda.synchronize())


def measure(model, network, x, expected, precision, options):
    start = time.perf_counter()
    plan = model.compile(device="cuda", precision=precision)
    calls = {"tractlab": lambda: next(iter(plan.run(x).values()))}
    finished(calls["tractlab"])()
    first = time.perf_counter() - start
    layouts = list(LAYOUTS) if options.both_layouts else [USUAL_LAYOUT[precision]]
    calls |= {name: captured(network, x, precision, LAYOUTS[name]) for name in layouts}
    results = {name: call().float().cpu().numpy() for name, call in calls.items()}
    for name, result in results.items():
        if problem := mismatch(result, expected, TOLERANCE[precision] * (1 if name == "tractlab" else 5)):
            sys.exit(f"{name} differs from ONNX Runtime at batch {len(x)} in {precision}: {problem}")
    timings = race({name: finished(call) for name, call in calls.items()}, options.budget)
    layout = min(layouts, key=lambda name: timings[name].median)
    return {
        "batch": len(x),
        "precision": precision,
        "tractlab_ms": timings["tractlab"].median * 1e3,
        "torch_ms": timings[layout].median * 1e3,
        "torch_layout": layout,
        "speedup": timings[layout].over(timings["tractlab"]).median,
        "error": f"{abs(results['tractlab'] - expected).max() / abs(expected).max():.0e}",
        "first_run_s": first,
        "library_steps": sum(step.engine != "tractlab" for step in plan.steps),
        "transfers": len(plan.transfers()),
    }


def rows(name, cases, options):
    network, side = seeded_network(name)
    source = exported(network, side)
    model = tl.load(source)
    rng, count = np.random.default_rng(0), max(batch for _, batch, _ in cases)
    # Noise alone averages out to nearly the same logits for every image, so each also gets a colour of its own.
    images = rng.standard_normal((count, 3, side, side), np.float32) + rng.standard_normal((count, 3, 1, 1), np.float32)
    (expected,) = model_runner("onnxruntime", source, {"image": images}, torch.get_num_threads()).outputs()
    for _, batch, precision in cases:
        x = torch.from_numpy(images[:batch]).cuda()
        yield {"model": name, **measure(model, network, x, expected[:batch], precision, options)}


def case(text):
    name, batch, precision = text.split(":")
    if precision not in TOLERANCE:
        raise ValueError(text)
    return name, int(batch), precision


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=case, default=[*map(case, DEFAULT)], metavar="MODEL:BATCH:PRECISION")
    parser.add_argument("--both-layouts", action="store_true", help="give PyTorch the faster of NCHW and NHWC")
    parser.add_argument("--budget", type=float, default=0.3, help="seconds of timing for each row")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    table = []
    try:
        for name, cases in itertools.groupby(options.cases, lambda case: case[0]):
            table.extend(rows(name, list(cases), options))
    finally:
        print(pd.DataFrame(table).to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
