"""Every CPU strategy on seeded geometries and awkward views, at each vector width."""

import random
from dataclasses import replace

import numpy as np
import pytest

import tractlab as tl
from tests import oracle
from tractlab.core.errors import ArgumentError
from tractlab.core.match import mismatch
from tractlab.core.view import View, channels_last
from tractlab.core.window import Window
from tractlab.device.base import Address, Call
from tractlab.device.check import Problem, fault, place
from tractlab.device.cpu import jit, threads
from tractlab.device.cpu.device import CpuDevice
from tractlab.device.cpu.target import AVX2, AVX512, NEON, host
from tractlab.ops.poolspec import PoolSpec
from tractlab.tasks.copy import Copy
from tractlab.tasks.pool import Pooling, Unpooling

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


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint16", "int32", "uint32"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_indices_of_ties_zeros_and_empty_windows(dtype, layout):
    """An output row of 9 also ends in a vector of one lane."""
    cpu, pool = CpuDevice(host()), PoolSpec("max", 3, 2, ((3, 0), (1, 1)), layout=layout, indices=True)
    task = pool.task(pool.axes.arrange((2, 3, 5, 17)), dtype)
    if "float" in dtype:
        values = [-np.inf] * 9 + [-0.0, 0.0] * 2 + [-1e-7, np.nan, -np.nan, np.inf]
    else:
        values = [np.iinfo(dtype).min] * 12 + [0, 1, np.iinfo(dtype).max]
    x = np.random.default_rng(0).choice(np.array(values, dtype), task.x.shape)
    expected, indices = oracle.pool("max", x, (3, 3), (2, 2), [(3, 0), (1, 1)])
    for strategy in cpu.space(task)["strategy"]:
        kernel = cpu.compile(task, {"strategy": strategy})
        assert Problem(task, [x], [], [expected, indices]).fault(cpu, kernel) is None, strategy
    zeros = expected == 0
    np.testing.assert_array_equal(
        np.signbit(tl.max_pool(x, 3, 2, pool.padding, indices=True)[0][zeros]), np.signbit(expected[zeros])
    )


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1.5e-7), ("float64", 1e-12)])
@pytest.mark.parametrize("p", [0.05, 0.7, 1.05, 3, 7.5])
def test_powers_are_accurate_over_the_whole_range(dtype, error, p):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    span = min(limits.maxexp - 24, 1000 / p)
    x = (2 ** rng.uniform(-span, span, (1, 999, 1)) * rng.standard_normal((1, 999, 2))).astype(dtype)
    x[0, :5] = [(0, 0), (np.inf, 1), (np.nan, 1), (-1, 0), (limits.smallest_subnormal, 0)]
    with np.errstate(under="ignore"):
        expected = (abs(x.astype(np.float64)) ** p).sum(-1, keepdims=True) ** (1 / p)
    np.testing.assert_allclose(tl.lp_pool(x, 2, p=p, layout="NCW"), expected, rtol=error)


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


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("kind", "kernel", "stride", "padding", "sizes"),
    [
        ("max", 3, 2, 1, (35, 9, 200)),
        ("avg", 3, 1, 1, (35, 40, 13)),
        ("max", 13, 1, 6, (70, 19, 19)),
        ("avg", 7, 7, 0, (50, 7, 7)),
        ("avg", (70, 3), 1, (5, 1), (17, 74, 20)),
        ("max", (2, 3000), (1, 700), "same", (3, 3, 4000)),
        ("avg", (2, 3000), (1, 700), "same", (3, 3, 4000)),
        ("sum", (1, 3), (1, 2), 1, (1, 1, 40000)),
    ],
)
def test_pools_shared_between_threads(cpu, layout, kind, kernel, stride, padding, sizes):
    pool = PoolSpec(kind, kernel, stride, padding, layout=layout)
    assert fault(cpu, pool.task(pool.axes.arrange((1, *sizes))), {"threads": 5}, extremes=True) is None


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("shift", [0, 4])
def test_streamed_stores_at_any_alignment(layout, shift):
    cpu, task = CpuDevice(host(16)), PoolSpec("avg", 3, 1, 1, layout=layout).task((2, 32, 32, 32))
    problem = Problem.seeded(task)
    x, y = place(cpu, task.x, problem.inputs[0]), Address(cpu.allocate(task.y.nbytes + shift), shift)
    cpu.record([Call(cpu.compile(task, {"stream": 1}), (x, y))]).run()
    assert mismatch(task.y.over(*y), problem.expected[0]) is None


def test_unpooling_skips_strays_and_the_last_repeat_wins(cpu):
    x, indices = np.arange(1, 7, dtype=np.float16), np.array([4, -1, 0, 9, 4, 8])
    task = Unpooling(View.of(x), View.of(indices), View.dense(x.dtype, [9]))
    problem = Problem(task, [x, indices], [], [np.array([3, 0, 0, 0, 5, 0, 0, 0, 6], x.dtype)])
    assert problem.fault(cpu, cpu.compile(task)) is None


@pytest.mark.parametrize("instruction", [True, False])
def test_float16_conversions_are_exact(instruction):
    target = host(4)
    cpu = CpuDevice(target if instruction else replace(target, features=target.features.replace("+f16c", "-f16c")))
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves[1:].astype(np.float64) + halves[:-1]) / 2
        near = np.concatenate([ties, ties * (1 + 1e-12), ties * (1 - 1e-12), [65519.9, 65520, 1e300, 1e-300]])
        for x, dtype in ((halves, np.float32), (near, np.float16), (near.astype(np.float32), np.float16)):
            y = np.empty(x.shape, dtype)
            cpu.record([Call(cpu.compile(Copy(View.of(x), View.of(y))), (Address(x), Address(y)))]).run()
            np.testing.assert_array_equal(y, x.astype(dtype))


@pytest.mark.parametrize(("target", "register"), [(NEON, ".4s"), (AVX2, "ymm"), (AVX512, "zmm")])
def test_code_for_other_processors_is_vectorised(target, register):
    cpu = CpuDevice(target)
    shapes = {"NCHW": (1, 32, 40, 40), "NHWC": (1, 40, 40, 32)}
    tasks = [
        PoolSpec(kind, kernel, stride, layout=layout).task(shape, dtype)
        for layout, shape in shapes.items()
        for kind, kernel, stride, dtype in (("max", 3, 2, "f4"), ("avg", 9, 1, "f2"), ("avg", 40, 1, "f4"))
    ]
    for task in tasks:
        assert register in jit.assembly(cpu.source(task, cpu.knobs(task)), target)
    for seed in range(5):
        for task in (random_pool(random.Random(seed)), random_copy(random.Random(seed))):
            assert not task.y.size or jit.object_code(cpu.source(task, cpu.knobs(task)), target)
    assert jit.object_code(threads.source(target), target)


@pytest.mark.parametrize(
    "knobs", [{"strategy": "spans"}, {"vector": 3}, {"rows": 0}, {"rows": 32, "unroll": 64}, {"threadgroup": 32}]
)
def test_knobs_that_cannot_work(cpu, knobs):
    with pytest.raises(ArgumentError, match=next(iter(knobs))):
        cpu.knobs(PoolSpec("max", 3, 1, 1, layout="NHWC").task((1, 200, 200, 64)), knobs)
