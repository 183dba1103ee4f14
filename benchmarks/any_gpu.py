"""The pool suite and the zoo on any one device, with no peer library: for OpenCL and Metal.

    python -m benchmarks.any_gpu opencl [--batch 32]

Pools are verified and timed as the tuner does it, beside tract's scheme and a copy on the same driver. A model's time
is that of `plan.run`, from a NumPy array to a NumPy array, and its error is against ONNX Runtime.
"""

import argparse
import itertools
from statistics import geometric_mean

import tractlab as tl
from benchmarks import pool_cases
from tractlab.device.base import Request
from tractlab.device.registry import find_device
from tractlab.measure.peers import model_bytes, model_runner
from tractlab.measure.timer import clock
from tractlab.runtime.seeded import seeded
from tractlab.tuning.bench import Bench, copy_of
from tractlab.tuning.work import COPY, Candidate, Work, pool_task

TRACT = {"strategy": "tract"}


def pools(device, batch):
    forms = itertools.product(pool_cases.read("suite"), ("NCHW", "NHWC"), ("float32", "float16"))
    tasks = [pool_task(case.pool(layout), case.shape(layout, batch), dtype) for case, layout, dtype in forms]
    device.compile_all([r for task, _ in tasks for r in (Request(task), Request(task, TRACT), Request(copy_of(task)))])
    leads, over_copy = [], []
    for task, about in tasks:
        bench = Bench(Work(task, device.name, about))
        default, tract = (Candidate.of(device.default_knobs(task, given)) for given in ({}, TRACT))
        trial = bench.screen(default).result()
        assert trial.status == "ok", trial
        ours, theirs, copy = bench.race([default, tract, COPY], 0).result()
        bench.close()
        leads.append(theirs.over(ours).median)
        over_copy.append(ours.over(copy).median)
    print(f"pool suite at batch {batch}, {len(tasks)} cases: geometric mean (worst case)")
    print(f"  tract's scheme / tractlab: {geometric_mean(leads):.2f} ({min(leads):.2f})")
    print(f"  tractlab / copy: {geometric_mean(over_copy):.2f} ({max(over_copy):.2f})")


def models(device):
    for name in ("inception_v3", "resnet18"):
        model = getattr(tl.zoo, name)()
        inputs = seeded(model.graph)
        (expected,) = model_runner("onnxruntime", model_bytes(model.graph), inputs, None).outputs()
        for precision in ("float32", "float16"):
            plan = model.compile(device.name, precision=precision)
            (result,) = plan.run(inputs).values()
            seconds = clock(lambda plan=plan, inputs=inputs: plan.run(inputs), 0.3).median
            error = abs(result - expected).max() / abs(expected).max()
            print(f"{name}, batch 1, {precision}: {seconds * 1e3:.2f} ms, error {error:.0e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", type=find_device)
    parser.add_argument("--batch", type=int, default=32)
    arguments = parser.parse_args()
    print(f"{arguments.device.description}, {arguments.device.version}, {arguments.device.clock} clock")
    models(arguments.device)
    pools(arguments.device, arguments.batch)
