"""What is particular to the CPU's neural-network kernels: strategies, knobs, vector widths, chains and shared code."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.nn_cases import EPILOGUES, MAKERS, RELU, case, pick, strided
from tests.runtime_oracle import checked_plan, normal
from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.view import View, channels_last
from tractlab.device.base import Address, Call
from tractlab.device.check import Problem, fault
from tractlab.device.cpu import jit
from tractlab.device.cpu.device import CpuDevice, family
from tractlab.device.cpu.nn import chain, toom, winograd
from tractlab.device.cpu.nn.layer import layer_of
from tractlab.device.cpu.target import AVX2, NEON, host
from tractlab.tasks.chain import Chain
from tractlab.tasks.conv import MatMul
from tractlab.tasks.copy import Copy
from tractlab.tasks.elementwise import Elementwise
from tractlab.tasks.examples import convolution, examples
from tractlab.tasks.formula import IDENTITY, apply, argument
from tractlab.tasks.reduce import Reduction, Softmax
from tractlab.testing import node

CPU = CpuDevice(host())


@pytest.fixture(params=[4, 8, 16], ids="{} lanes".format)
def cpu(request):
    return CpuDevice(host(request.param))


def run(task, *inputs):
    y = np.empty(task.y.shape, np.float32)
    CPU.record([Call(CPU.compile(task), tuple(map(Address, (*inputs, y))))]).run()
    return y


def with_epilogue(rng, task):
    epilogue, count = pick(rng, *EPILOGUES)
    extras = [strided(rng, "float32", pick(rng, task.y.shape, (task.y.shape[1], 1, 1))) for _ in range(count)]
    return replace(task, epilogue=epilogue, extras=tuple(extra.broadcast(task.y.shape) for extra in extras))


@pytest.mark.parametrize("name", MAKERS)
def test_random_tasks_at_every_width(cpu, name):
    for seed in range(100, 108):
        task = case(name, seed)
        assert fault(cpu, task) is None, (seed, task)


def test_random_knobs_from_the_tuning_space(cpu):
    for seed in range(200, 216):
        rng, task = np.random.default_rng(seed), case("convolution", seed)
        for strategy in cpu.space(task)["strategy"]:
            knobs = {name: pick(rng, *values) for name, values in cpu.space(task, strategy).items()}
            knobs |= {"strategy": strategy, "threads": pick(rng, 1, 2, 3, 8)}
            assert fault(cpu, task, knobs) is None, (seed, knobs)


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 7), (7, 1), (1, 3), (2, 4)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_winograd_tiles(kernel, stride):
    rng = np.random.default_rng([*kernel, stride])
    for _ in range(4):
        groups = pick(rng, 1, 1, 3)
        shape = pick(rng, 1, 2), groups * pick(rng, 9, 16, 40), *rng.integers(12, 24, 2).tolist()
        padding, dtype = rng.integers(0, 4, (2, 2)).tolist(), pick(rng, "float32", "float32", "float16")
        channels = groups * pick(rng, 3, 32, 70)
        task = with_epilogue(rng, convolution(shape, channels, kernel, stride, padding, groups=groups, dtype=dtype))
        knobs = {"tile": pick(rng, *winograd.tiles(layer_of(task)[0])), "blocks": pick(rng, 1, 2, 5)}
        assert fault(CPU, task, knobs) is None, (task, knobs)


@pytest.mark.parametrize(("kernel", "dilation"), [((3, 3), (2, 3)), ((1, 7), (1, 5)), ((3, 1), (4, 1))], ids=str)
def test_dilated_winograd_interleaves_its_tiles(kernel, dilation):
    task = convolution((2, 16, 19, 23), 20, kernel, 1, "same", dilation, epilogue=RELU)
    problem = Problem.seeded(task)
    spoilt = problem.inputs[0].copy()
    spoilt[0, 3, 9, 21] = np.nan
    for tile in winograd.tiles(layer_of(task)[0])[::8]:
        kernel = CPU.compile(task, {"tile": tile, "blocks": 3}, problem.weights)
        assert Problem.of(task, [spoilt], problem.weights).fault(CPU, kernel) is None, tile


@pytest.mark.parametrize("width", [2, 4, 8])
def test_narrow_groups_share_a_vector_and_keep_nan_apart(width):
    task, cpu = convolution((1, 5 * width, 6, 7), 5 * width, 3, 2, groups=5), CpuDevice(host(16))
    problem = Problem.seeded(task)
    spoilt = problem.inputs[0].copy()
    spoilt[0, width, 2, 2] = np.nan
    kernel = cpu.compile(task, {"strategy": "depthwise"}, problem.weights)
    assert Problem.of(task, [spoilt], problem.weights).fault(cpu, kernel) is None


def test_a_signal_is_shared_among_threads():
    task = with_epilogue(np.random.default_rng(4), convolution((1, 70, 1, 301), 70, (1, 51), (1, 2), groups=70))
    knobs = CPU.knobs(task, {"threads": 8})
    assert knobs["strategy"] == "depthwise"
    assert family(task).design(task, knobs, CPU.target).stages[0].items >= 8
    assert fault(CPU, task, knobs) is None


def test_winograd_matrices_are_a_convolution():
    rng = np.random.default_rng(0)
    for taps in range(2, toom.MAX_POINTS):
        for outputs in range(1, toom.MAX_POINTS + 2 - taps):
            scheme, x, w = toom.scheme(outputs, taps), rng.random(outputs + taps - 1), rng.random(taps)
            got = scheme.output @ ((scheme.kernel @ w) * (scheme.input @ x))
            np.testing.assert_allclose(got, np.correlate(x, w), rtol=1e-9)


@pytest.mark.parametrize(("kernel", "stride"), [((3, 3), 1), ((7, 1), 1), ((3, 3), 2)], ids=str)
def test_winograd_keeps_nan_and_infinity_in_their_windows(kernel, stride):
    task = convolution((1, 20, 19, 17), 70, kernel, stride, groups=2, epilogue=RELU)
    problem = Problem.seeded(task)
    for value, row, column in [(np.nan, 0, 0), (np.inf, 9, 5), (-np.inf, 18, 16), (3e37, 7, 11)]:
        x = problem.inputs[0].copy()
        x[0, 3, row, column] = value
        kernel = CPU.compile(task, {"strategy": "winograd"}, problem.weights)
        assert Problem.of(task, [x], problem.weights).fault(CPU, kernel) is None, value


@pytest.mark.parametrize(
    "task",
    [
        convolution((1, 1500, 5, 6), 70, 3, 2, epilogue=RELU),
        convolution((9, 9000, 1, 1), 100, 1),
        convolution((1, 6, 3, 4), 6, 3, padding=9, groups=6),
        convolution((1, 6, 3, 4), 5, 2, padding=9),
        convolution((3, 8, 1, 300), 8, (1, 99), groups=8),
        convolution((1, 0, 4, 4), 5, 3),
    ],
    ids=["slabs", "classifier", "depthwise in padding", "direct in padding", "long depthwise", "no inputs"],
)
def test_unusual_convolutions(task):
    for strategy in CPU.space(task)["strategy"]:
        assert fault(CPU, task, {"strategy": strategy, "threads": 3}) is None, strategy


def random_chain(rng):
    stages, shape = [], (pick(rng, 1, 2), pick(rng, 3, 16, 24), pick(rng, 5, 40, 90), pick(rng, 7, 60))
    for _ in range(pick(rng, 2, 3, 5)):
        kernel = pick(rng, 1, 1, 3, 3, 5)
        groups = pick(rng, 1, shape[1], shape[1]) if kernel > 1 else 1
        channels = groups if groups > 1 else pick(rng, 5, 16, 64)
        padding = pick(rng, "same", "same", kernel + 1)
        stage = convolution(shape, channels, kernel, pick(rng, 1, 1, 2), padding, pick(rng, 1, 1, 2), groups=groups)
        stages.append(with_epilogue(rng, stage))
        shape = stage.y.shape
    return Chain(tuple(stages))


@pytest.mark.parametrize("seed", range(12))
def test_chains(seed):
    rng = np.random.default_rng(seed)
    assert fault(CpuDevice(host(pick(rng, 8, 16))), random_chain(rng), {"threads": pick(rng, 1, 2, 3)}) is None


def test_dense_layers_over_many_rows_are_chained():
    rng = np.random.default_rng(1)
    layers = [with_epilogue(rng, convolution((1, a, 1, 9001), b, 1)) for a, b in ((20, 96), (96, 20))]
    task = chain.fuse(*layers, 2, CPU.target)
    assert task == Chain(tuple(layers))
    assert fault(CPU, task, {"threads": 2}) is None


def test_thin_layers_are_chained_and_heavy_ones_are_not():
    thin = convolution((1, 32, 112, 112), 32, 3, groups=32), convolution((1, 32, 112, 112), 64, 1)
    heavy = convolution((1, 256, 14, 14), 256, 3)
    assert chain.fuse(*thin, 2, AVX2) == Chain(thin)
    assert chain.fuse(heavy, heavy, 2, AVX2) is None


def test_a_detector_chains_its_trunk_and_merges_its_narrow_heads():
    widths = {"boxes": 4, "features": 16, "score": 1}
    weights = {"depthwise": normal(32, 1, 3, 3), "pointwise": normal(32, 32, 1, 1)}
    weights |= {f"w_{name}": normal(width, 32, 1, 1, seed=width) for name, width in widths.items()}
    nodes = [
        node("Conv", "x depthwise", "a", group=32, pads=(1, 1, 1, 1)),
        node("Conv", "a pointwise", "b"),
        node("Relu", "b", "trunk"),
        *(node("Conv", f"trunk w_{name}", name) for name in widths),
        *(node("Transpose", name, f"{name}_out", perm=(0, 2, 3, 1)) for name in widths),
    ]
    plan = checked_plan(nodes, {"x": normal(1, 32, 96, 96)}, weights, [f"{name}_out" for name in widths], threads=2)
    tasks = [task for step in plan.steps if step.op == "Conv" for task in step.tasks]
    stages = [stage for task in tasks for stage in getattr(task, "stages", [task])]
    assert [stage.y.shape[1] for stage in stages] == [32, 32, 21]
    assert len(tasks) < len(stages)


@pytest.mark.parametrize("target", [NEON, AVX2], ids=["NEON", "AVX2"])
def test_other_processors_compile_and_keep_their_sums_in_registers(target):
    device = CpuDevice(target)
    tasks = [task for name in ("conv", "matmul", "elementwise", "softmax", "resample") for task in examples()[name]]
    for task in tasks:
        for strategy in device.space(task).get("strategy", [None]):
            design = family(task).design(task, device.knobs(task, strategy and {"strategy": strategy}), target)
            for source in (design.source(task, target), *(routine.source(target) for routine in design.routines)):
                assert jit.object_code(source, target)
    task = convolution((1, 96, 24, 24), 96, 1)
    knobs = device.knobs(task)
    text = jit.assembly(family(task).design(task, knobs, target).routines[0].source(target), target)
    multiply, stack = ("fmla", "[sp") if target is NEON else ("vfmadd", "(%rsp)")
    loop = text[text.index(multiply) : text.rindex(multiply) + len(multiply)]
    assert loop.count(multiply) == math.prod(knobs["registers"]) >= 0.7 * target.registers
    assert stack not in loop


def test_layers_of_other_sizes_share_their_code():
    knobs = {"registers": (4, 2), "tile": (4, 4)}
    loaded = []
    for shape, channels in [((1, 32, 16, 16), 64), ((1, 48, 31, 29), 96)]:
        task = convolution(shape, channels, 3)
        design = family(task).design(task, CPU.knobs(task, knobs), CPU.target)
        loaded.append({design.key, *(routine.key for routine in design.routines)})
    assert loaded[0] == loaded[1]


def test_formulas_and_copies_of_other_sizes_share_their_code():
    keys = set()
    for shape in [(2, 96, 9, 11), (3, 160, 35, 37)]:
        x, y = View.dense("float32", shape, channels_last(4)), View.dense("float32", shape)
        scale = View.dense("float32", (shape[1], 1, 1)).broadcast(shape)
        for task in (Copy(x, y), Elementwise(argument(0) * argument(1), (x, scale), x)):
            keys.add(family(task).design(task, CPU.knobs(task), CPU.target).key)
            assert fault(CPU, task) is None
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"strategy": "depthwise"}, "use direct or winograd"),
        ({"registers": (8, 8)}, "do not fit"),
        ({"registers": "many"}, "registers"),
        ({"tile": (9, 9)}, "no Winograd tile"),
        ({"strategy": "direct", "tile": (2, 2)}, "no tile"),
        ({"blocks": 0}, "blocks must be"),
    ],
)
def test_bad_knobs_are_refused(knobs, message):
    with pytest.raises(ArgumentError, match=message):
        CPU.knobs(convolution((1, 16, 12, 12), 16, 3), knobs)


def test_vast_padding_is_left_to_others():
    with pytest.raises(UnsupportedError, match="padding"):
        CPU.knobs(convolution((1, 4, 9, 9), 4, 3, dilation=10**9))


def test_float64_is_left_to_others():
    square = View.dense("float64", (3, 3))
    with pytest.raises(UnsupportedError, match="float64"):
        CPU.knobs(MatMul(square, square, square))


@pytest.mark.parametrize("op", ["exp", "log", "tanh", "erf", "pow"])
def test_functions_are_good_to_four_roundings(op):
    rng = np.random.default_rng(0)
    any_float = rng.integers(0, 2**32, 20000, np.uint32).view(np.float32)
    x = np.concatenate([any_float, np.linspace(-5, 5, 20001), np.linspace(-110, 90, 20001)], dtype=np.float32)
    inputs = [x, (rng.standard_normal(x.size) * 8).round(1).astype(np.float32)][: 1 + (op == "pow")]
    view = View.dense("float32", x.shape)
    task = Elementwise(apply(op, *map(argument, range(len(inputs)))), (view,) * len(inputs), view)
    with np.errstate(all="ignore"):
        (expected,) = task.reference(inputs)
    np.testing.assert_allclose(run(task, *inputs), expected, rtol=4 * 2.0**-23, atol=2.0**-148)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 0.5, -0.5, 0.75, -0.75])
def test_constant_powers(exponent):
    x = np.array([0.0, -0.0, 1, -1, 0.3, -7, 1e-8, 1e9, np.inf, -np.inf, np.nan], np.float32)
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.float64), np.full(x.shape, exponent, np.float64))
    got = run(Elementwise(apply("pow", IDENTITY, exponent), (View.of(x),), View.dense("float32", x.shape)), x)
    np.testing.assert_allclose(got, expected, rtol=3e-7)


def test_long_sums_lose_nothing():
    x = np.full(3_000_000, 0.1, np.float32)
    task = Reduction(View.of(x), View.dense("float32", (1,)), "add", IDENTITY)
    assert run(task, x)[0] == pytest.approx(300_000, rel=1e-7)


def test_log_softmax_keeps_the_winners_small_loss():
    x = np.array([0, -18, -18], np.float32)
    assert run(Softmax(View.of(x), View.of(x), 0, log=True), x)[0] == pytest.approx(-2 * math.exp(-18), rel=1e-5, abs=0)


def test_the_two_zeros_are_different_constants():
    for zero in (0.0, -0.0):
        checked_plan([node("Div", "x zero", "y")], {"x": np.ones(4, np.float32)}, {"zero": np.float32(zero)})
