"""The GPU's neural-network kernels under knobs that no rule picks, and the rules under other devices' limits."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from tests.gpu.test_device import SMALL, paper_device
from tests.nn_cases import MAKERS, case, pick
from tractlab.core.errors import ArgumentError, DeviceError
from tractlab.core.view import View
from tractlab.device.check import Problem, fault
from tractlab.device.gpu.cuda_compiler import compile_cuda, compiler_version
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.source import assemble, kernel_files
from tractlab.tasks.examples import convolution, examples
from tractlab.tasks.reduce import Reduction

HOPPER = Limits(1024, 49152, 132, 2**36, cuda_arch=90)


def random_knobs(device, task, rng):
    strategy = pick(rng, *device.space(task)["strategy"])
    for _ in range(1000):
        knobs = {name: pick(rng, *values) for name, values in device.space(task, strategy).items()}
        with suppress(ArgumentError):
            return device.knobs(task, knobs | {"strategy": strategy})
    raise AssertionError(f"nothing in the space of {task} can run")


@pytest.mark.parametrize("name", MAKERS)
def test_random_knobs(gpu, name):
    count = (6 if name == "convolution" else 2) * (10 if gpu.kind == "gpu" else 1)
    for seed in range(100, 100 + count):
        task = case(name, seed)
        knobs = random_knobs(gpu, task, np.random.default_rng(seed))
        assert fault(gpu, task, knobs) is None, (seed, knobs, task)


def test_a_split_product_applies_its_bias_and_epilogue_once(gpu):
    knobs = {"threadgroup": (4, 8, 4), "outputs": (2, 12), "depth": 8, "parts": 3}
    assert fault(gpu, examples()["conv"][0], knobs) is None


def test_a_long_sum_is_split_and_keeps_its_digits(gpu):
    task = Reduction(View.dense("float32", (1 << 22,)), View.dense("float32", (1,)), "add")
    kernel = gpu.compile(task)
    assert kernel.knobs["parts"] > 1
    assert Problem.of(task, [np.full(task.x.shape, 0.1, np.float32)]).fault(gpu, kernel) is None


@pytest.mark.parametrize("strategy", ["tiled", "direct"])
def test_a_window_that_reaches_billions_of_cells_into_the_padding(gpu, strategy):
    far = 2**30 + 1
    task = convolution((1, 4, 3, 5), 4, 3, padding=(far, 1), dilation=(far, 1))
    assert fault(gpu, task, {"strategy": strategy}) is None


@pytest.mark.parametrize("family", ["matmul", "elementwise", "reduce", "softmax", "resample"])
def test_offsets_of_64_bits(gpu, family):
    """The kernels that a tensor of 2^31 elements would get, on a small one."""
    task = examples()[family][0]
    edits = {"prelude/common.h": "#undef WIDE\n#define WIDE 1\n" + kernel_files()["prelude/common.h"]}
    assert Problem.seeded(task).fault(gpu, gpu.build(task, gpu.knobs(task), edits=edits)) is None


@pytest.mark.parametrize("name", ["matmul", "elementwise", "reduction", "softmax", "resample"])
def test_float64_is_never_narrowed(gpu, name):
    if not gpu.limits["float64"]:
        pytest.skip(f"{gpu.name} has no float64")
    assert fault(gpu, case(name, 1, "float64")) is None


@pytest.mark.parametrize("limits", [SMALL, replace(SMALL, max_threads=64), HOPPER], ids=["small", "tiny", "hopper"])
def test_the_rules_keep_within_a_devices_limits(limits):
    device = paper_device(limits)
    for name in MAKERS:
        for task in (case(name, seed) for seed in range(25)):
            assert device.launches(task, device.default_knobs(task, {}))


def test_small_layers_split_their_terms_and_large_ones_do_not():
    device = paper_device(HOPPER)
    small, large = (device.knobs(convolution(shape, 320, 3)) for shape in [(1, 640, 6, 6), (16, 64, 90, 90)])
    assert small["parts"] * small["threadgroup"][2] >= 8
    assert large["parts"] == 1
    assert np.prod(large["outputs"]) >= 32


def test_tiles_that_cannot_fit_are_refused():
    with pytest.raises(ArgumentError, match="need more threadgroup memory"):
        paper_device().knobs(examples()["conv"][0], {"threadgroup": (4, 8, 8), "outputs": (8, 4), "depth": 32})


@pytest.mark.parametrize("arch", [75, 80, 90])
def test_the_paths_that_only_cuda_takes_compile(arch):
    try:
        compiler_version()
    except DeviceError as error:
        pytest.skip(str(error))
    device = paper_device(replace(HOPPER, cuda_arch=arch))
    for task in (examples()["conv"][1], examples()["conv"][3], examples()["matmul"][1]):
        launch = device.launches(task, device.knobs(task))[0]
        assert launch.defines["TENSOR_CORES"] == (arch >= 80 and task.y.dtype == np.float16)
        assert compile_cuda(assemble(task, launch, "prelude/cuda.h"), arch)
