"""Every pooling and copying strategy against the tasks' references, on random geometry, views and knobs."""

import os

import numpy as np
import pytest

from tests.gpu.cases import STRATEGIES, case
from tractlab.core.match import TOLERANCE
from tractlab.core.view import View, channels_last
from tractlab.core.window import Window
from tractlab.device.check import Problem, fault
from tractlab.device.gpu.source import kernel_files
from tractlab.ops.poolspec import PoolSpec
from tractlab.tasks.pool import Pooling, Unpooling

SEEDS = int(os.environ.get("TRACTLAB_TEST_SEEDS", "28"))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("strategy", [*STRATEGIES, "copy"])
def test_random_work(gpu, strategy, seed):
    task, knobs = case(gpu, strategy, seed)
    assert fault(gpu, task, knobs, extremes=seed % 4 > 1) is None, (task, knobs)


@pytest.mark.parametrize(
    ("pool", "shape", "dtype"),
    [
        (PoolSpec("max", 3, 2), (2, 3, 147, 147), "float16"),
        (PoolSpec("avg", 3, 1, 1), (2, 31, 17, 17), "float16"),
        (PoolSpec("max", 13, 1, 6), (2, 29, 19, 19), "float32"),
        (PoolSpec("max", 9, 1, 4, layout="NHWC"), (1, 70, 150, 24), "float16"),
        (PoolSpec("avg", 15, 2, 7), (1, 2, 90, 1201), "float32"),
        (PoolSpec("max", 81, 1, 40), (1, 2, 100, 130), "float32"),
        (PoolSpec("avg", (101, 75), (3, 2), 30, layout="NHWC"), (1, 120, 90, 4), "float16"),
        (PoolSpec("sum", (300, 301)), (1, 1, 300, 301), "float32"),
        (PoolSpec("lp", 128, p=3, layout="NHWC"), (1, 128, 128, 4), "float16"),
        (PoolSpec("max", 200, layout="NHWC"), (1, 200, 200, 2), "float16"),
    ],
    ids=str,
)
def test_shapes_that_take_several_tiles_or_launches(gpu, pool, shape, dtype):
    assert fault(gpu, pool.task(shape, dtype)) is None


def test_a_window_of_billions_of_taps_visits_only_the_input(gpu):
    task = PoolSpec("avg", 2**31 - 1, 2**30, 2**30, layout="NCW").task((1, 2, 5))
    x = np.arange(10, dtype=np.float32).reshape(1, 2, 5)
    problem = Problem(task, [x], [], [x.mean(-1, keepdims=True)])
    assert problem.fault(gpu, gpu.compile(task)) is None


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_average_of_equal_values_is_that_value(gpu, strategy, monkeypatch):
    task = PoolSpec("avg", 7, 1, 0 if strategy == "cooperative" else 3).task((1, 2, 9, 9))
    problem = Problem.of(task, [np.full(task.x.shape, 3, np.float32)])
    monkeypatch.setitem(TOLERANCE, "float32", 0)
    assert problem.fault(gpu, gpu.compile(task, {"strategy": strategy})) is None


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_offsets_of_64_bits(gpu, strategy):
    """The kernels that a tensor of 2^31 elements would get, on a small one."""
    window, order = Window.resolve((9, 8), 3, 2), channels_last(4) if strategy == "block" else None
    task = Pooling(*(View.dense("float32", (2, 4, *s), order) for s in (window.sizes, window.out)), "max", window)
    edits = {"prelude/common.h": "#undef WIDE\n#define WIDE 1\n" + kernel_files()["prelude/common.h"]}
    kernel = gpu.build(task, gpu.knobs(task, {"strategy": strategy}), edits=edits)
    assert Problem.seeded(task).fault(gpu, kernel) is None


def test_unpooling_keeps_the_last_of_repeats_and_skips_strays(gpu):
    task = Unpooling(View.dense("float16", (3000,)), View.dense("int64", (3000,)), View.dense("float16", (700,)))
    rng = np.random.default_rng(0)
    indices = rng.integers(-50, 750, 3000)
    indices[-2:] = 2**32 + 5, -(2**32) + 5
    assert (
        Problem.of(task, [rng.standard_normal(3000).astype("float16"), indices]).fault(gpu, gpu.compile(task)) is None
    )
