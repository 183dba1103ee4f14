"""Every CPU strategy on seeded geometries and awkward views, at each vector width."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tractlab.core.errors import ArgumentError
from tractlab.core.view import View, channels_last
from tractlab.core.window import Window
from tractlab.device.check import Problem, fault
from tractlab.device.cpu.device import CpuDevice
from tractlab.device.cpu.target import host
from tractlab.tasks.copy import Copy
from tractlab.tasks.pool import Pooling

FLOATS = ["float32", "float16", "float64"]


@pytest.fixture(scope="module", params=[4, 8, 16])
def cpu(request):
    return CpuDevice(host(request.param))


def roomy(rng, dtype, shape, order):
    """A view that is dense half the time, and otherwise a corner of a larger tensor."""
    grown = [n + rng.choice([0, 0, 3]) for n in shape] if rng.random() < 0.5 else shape
    return replace(View.dense(dtype, grown, order), shape=tuple(shape), align=np.dtype(dtype).itemsize)


def random_pool(rng):
    rank, kind = rng.choice([1, 2, 2, 2, 3]), rng.choice(["max", "max", "avg", "avg", "sum", "lp"])
    dtype = rng.choice([*FLOATS, "float32", "float32", *["int8", "uint8", "int32", "uint64"] * (kind == "max")])
    while True:
        sizes = [rng.randint(1, rng.choice([6, 20])) for _ in range(rank - 1)] + [
            rng.randint(1, rng.choice([9, 40, 150]))
        ]
        kernel = [rng.choice([1, 2, 2, 3, 3, 3, 4, 5, 7, 13, size]) for size in sizes]
        stride = [rng.choice([1, 1, 1, 2, 2, 3, 4, k]) for k in kernel]
        pads = [(rng.randint(0, k // 2 + 1), rng.randint(0, k // 2 + 1)) for k in kernel]
        dilation = [rng.choice([1, 1, 1, 1, 2, 3]) for _ in sizes]
        try:
            window = Window.resolve(
                sizes, kernel, stride, rng.choice([pads, pads, 0, "same"]), dilation, rng.random() < 0.3
            )
        except ArgumentError:
            continue
        if all(window.out) and window.taps < 400:
            break
    lead = (rng.randint(1, 2), rng.choice([1, 2, 3, 4, 5, 8, 16, 19, 24, 40]))
    order = rng.choice([None, channels_last(rank + 2)])
    x, y = roomy(rng, dtype, (*lead, *sizes), order), roomy(rng, dtype, (*lead, *window.out), order)
    indices = replace(y, dtype=np.dtype("int64"), align=8) if kind == "max" and rng.random() < 0.2 else None
    p = rng.choice([1.0, 2.0, 3.0, 1.5]) if kind == "lp" else 2.0
    return Pooling(x, y, kind, window, kind == "avg" and rng.random() < 0.5, p, indices, rng.randint(0, 1))


def check_pool(cpu, seed):
    rng = random.Random(f"{seed} {cpu.target.lanes}")
    task = random_pool(rng)
    problem = Problem.seeded(task, extremes=rng.random() < 0.5)
    for strategy in cpu.space(task)["strategy"]:
        knobs = {name: rng.choice(values) for name, values in cpu.space(task, strategy).items() if rng.random() < 0.4}
        try:
            knobs = cpu.knobs(task, {**knobs, "strategy": strategy})
        except ArgumentError:
            knobs = cpu.knobs(task, {"strategy": strategy})
        assert problem.fault(cpu, cpu.build(task, knobs)) is None, (task, knobs)


@pytest.mark.parametrize("seed", range(40))
def test_pool_strategies(cpu, seed):
    check_pool(cpu, seed)


def random_copy(rng):
    shape = [rng.choice([1, 2, 3, 4, 7, 16, 21, 70]) for _ in range(rng.randint(0, 3))]
    types = rng.choice([[rng.choice(["uint8", "float16", "float32", "int64"])] * 2, rng.choices(FLOATS, k=2)])
    x, y = (roomy(rng, dtype, shape, rng.sample(range(len(shape)), len(shape))) for dtype in types)
    step = rng.choice([1, 1, 1, 1, 2, 3, 5])
    return Copy(replace(x, strides=tuple(s * step * rng.choice([1] * 8 + [-1, 0]) for s in x.strides)), y)


def check_copy(cpu, seed):
    task = random_copy(random.Random(f"{seed} {cpu.target.lanes}"))
    assert fault(cpu, task, extremes=True) is None, task


@pytest.mark.parametrize("seed", range(50))
def test_copies(cpu, seed):
    check_copy(cpu, seed)
