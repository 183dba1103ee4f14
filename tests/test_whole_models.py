"""Vision models run wholly on our kernels, on every device, and match ONNX Runtime."""

import os

import numpy as np
import pytest

import tractlab as tl
from tests.real_models import LIGHT, light, open_model
from tests.runtime_oracle import expected
from tractlab.device.registry import find_device
from tractlab.runtime.seeded import seeded

FILES = (
    "inception_v3.skeleton",
    "inception_v3_nhwc_transposes.skeleton",
    "resnet18.skeleton",
    "ultraface_rfb320.onnx",
    "yunet_n_dynamic.onnx",
)


def check(proto, device, tolerances):
    model = tl.load(proto)
    inputs = seeded(model.graph)
    wanted = expected(proto, inputs)
    for precision, tolerance in tolerances.items():
        plan = model.compile(device, precision=precision)
        for got, want in zip(plan.run(inputs).values(), wanted, strict=True):
            # float16 is held to the model's largest output, and float32 to each output's own. ONNX Runtime's Sigmoid
            # is good only to an absolute 1e-7, which shows on a head that detects nothing.
            scale = max(np.abs(one).max() for one in wanted) if precision else max(0.01, np.abs(want).max())
            tl.testing.assert_close(got, want, tolerance * scale / np.abs(want).max())
        assert {(step.engine, step.device) for step in plan.steps} == {("tractlab", device)}
        assert list(plan.transfers().tensor) == ([] if device == "cpu" else [*model.inputs, *model.outputs])


def skip_if_slow(device, quick_on_the_cpu):
    quick = find_device(device).kind == "gpu" or (device == "cpu" and quick_on_the_cpu)
    if not (quick or os.environ.get("TRACTLAB_TEST_SLOW")):
        pytest.skip("slow without a real GPU; set TRACTLAB_TEST_SLOW=1")


@pytest.mark.parametrize("name", FILES)
def test_exported_model(name, device, models):
    skip_if_slow(device, quick_on_the_cpu=True)
    check(open_model(models / name), device, {None: 1e-4} if device == "cpu" else {None: 1e-4, "float16": 1e-2})


@pytest.mark.parametrize("name", LIGHT)
def test_classic_architecture(name, device):
    skip_if_slow(device, quick_on_the_cpu=name in ("squeezenet", "shufflenet", "inception_v1"))
    proto = light(name)
    # With made-up weights a final Softmax gives a 1 and zeros, which would hide any error.
    proto.graph.output[0].name = (last.input if (last := proto.graph.node[-1]).op_type == "Softmax" else last.output)[0]
    check(proto, device, {None: 1e-4})
