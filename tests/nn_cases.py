"""Seeded random tasks over awkward views: permuted, sliced, reversed, broadcast and misaligned."""

import numpy as np

from tractlab.core.view import View, channels_last
from tractlab.core.window import Window
from tractlab.tasks.conv import Convolution, MatMul
from tractlab.tasks.elementwise import Elementwise
from tractlab.tasks.formula import IDENTITY, apply, argument, constant
from tractlab.tasks.reduce import Reduction, Softmax
from tractlab.tasks.resample import Resample, Taps

A, B, C = map(argument, range(3))
RELU = apply("max", A, 0)
EPILOGUES = [
    (IDENTITY, 0),
    (RELU, 0),
    (A / (apply("exp", -A) + 1), 0),
    (apply("max", A + B, 0), 1),
    (apply("if_less", A, 0, A * B, A) + C, 2),
]
FORMULAS = [
    (constant(-1.5), 0),
    (apply("min", RELU, 0.5), 1),
    (A * (apply("erf", A * 0.5**0.5) + 1) * 0.5, 1),
    (A * B, 2),
    (apply("tanh", A) - apply("floor", B), 2),
    (apply("if_less", A, B, C, A - C), 3),
]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def strided(rng, dtype, shape, order=None, unit=None):
    """Half of the time a dense view, else a cut from a larger tensor. The axis `unit` keeps its stride of 1."""
    if rng.random() < 0.5:
        return View.dense(dtype, shape, order)
    steps = [1 if axis == unit else pick(rng, 1, 1, 1, 2, -1) for axis in range(len(shape))]
    margins = [pick(rng, 0, 0, 1, 2, 4, 8) for _ in shape]
    view = View.dense(dtype, [n * abs(step) + margin for n, step, margin in zip(shape, steps, margins)], order)
    for axis, (n, step, margin) in enumerate(zip(shape, steps, margins)):
        view, _ = view.sliced(axis, range(margin, view.shape[axis])[::step][:n])
    return view


def _order(rng, rank):
    return pick(rng, None, channels_last(rank), tuple(map(int, rng.permutation(rank))))


def _operand(rng, dtype, shape, order):
    """A view of `shape` that may be broadcast, and may be float32 whatever `dtype` is."""
    kept = [pick(rng, 1, n) for n in shape] if rng.random() < 0.4 else shape
    return strided(rng, pick(rng, dtype, dtype, "float32"), kept, order).broadcast(shape)


def _shape(rng, rank):
    """Small axes, but for one that may be long."""
    shape = [pick(rng, 1, 2, 3, 4, 5, 8) for _ in range(rank)]
    shape[rng.integers(rank)] = pick(rng, 1, 7, 16, 33, 100, 256, 1031)
    return tuple(shape)


def convolution(rng, dtype):
    groups = pick(rng, 1, 1, 1, 2, 3)
    inputs, outputs = (groups * pick(rng, 1, 3, 4, 8, 16, 21, 40, 64) for _ in range(2))
    if rng.random() < 0.25:
        groups = inputs = pick(rng, 3, 8, 20, 32)
        outputs = groups * pick(rng, 1, 1, 1, 2)
    kernel, stride, dilation = ([pick(rng, *c) for _ in "hw"] for c in [(1, 1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 1, 2)])
    if rng.random() < 0.2:
        kernel, stride, dilation = [3, 3], [1, 1], [1, 1]
    sizes = [(k - 1) * d + pick(rng, 1, 2, 5, 8, 17) for k, d in zip(kernel, dilation)]
    padding = pick(rng, "valid", "same", rng.integers(0, 4, (2, 2)).tolist())
    window = Window.resolve(sizes, kernel, stride, padding, dilation)
    batch, last = pick(rng, 1, 1, 2, 3), channels_last(4)
    x = strided(rng, dtype, (batch, inputs, *sizes), pick(rng, last, last, None), unit=pick(rng, 1, 1, None))
    y = strided(rng, dtype, (batch, outputs, *window.out), last, unit=1)
    epilogue, count = pick(rng, *EPILOGUES)
    extras = tuple(_operand(rng, dtype, y.shape, pick(rng, last, last, None)) for _ in range(count))
    return Convolution(x, y, window, groups, epilogue, extras)


def matmul(rng, dtype):
    batch = tuple(pick(rng, 1, 2, 3) for _ in range(pick(rng, 0, 1, 2)))
    m, k, n = (pick(rng, 1, 3, 8, 17, 32, 70) for _ in range(3))

    def operand(*matrix):
        shape = (*(pick(rng, 1, size, size) for size in batch), *matrix)
        return strided(rng, dtype, shape, _order(rng, len(shape))).broadcast((*batch, *matrix))

    return MatMul(operand(m, k), operand(k, n), View.dense(dtype, (*batch, m, n)))


def elementwise(rng, dtype):
    shape = _shape(rng, pick(rng, 1, 2, 3, 4))
    order = _order(rng, len(shape))
    formula, count = pick(rng, *FORMULAS)
    arguments = tuple(_operand(rng, dtype, shape, pick(rng, order, order, None)) for _ in range(count))
    return Elementwise(formula, arguments, strided(rng, dtype, shape, order))


def reduction(rng, dtype):
    shape = _shape(rng, pick(rng, 1, 2, 3, 4))
    order = _order(rng, len(shape))
    kept = [pick(rng, 1, n) for n in shape]
    recipe = pick(
        rng,
        ("add", IDENTITY + 1, IDENTITY / 7),
        ("add", A * A, apply("sqrt", A)),
        ("mul", A * 0.01 + 1, IDENTITY),
        ("max", IDENTITY, IDENTITY),
        ("min", apply("abs", A), IDENTITY),
    )
    return Reduction(strided(rng, dtype, shape, order), strided(rng, dtype, kept, order), *recipe)


def softmax(rng, dtype):
    shape = _shape(rng, pick(rng, 1, 2, 3, 4))
    order = _order(rng, len(shape))
    x, y = strided(rng, dtype, shape, order), strided(rng, dtype, shape, pick(rng, order, order, None))
    return Softmax(x, y, int(rng.integers(len(shape))), pick(rng, False, True))


def resample(rng, dtype):
    shape = tuple(pick(rng, 1, 2, 3, 4, 8, 13) for _ in range(pick(rng, 1, 3, 4, 5)))
    axes = [None] * len(shape)
    for axis in rng.permutation(len(shape))[: pick(rng, 1, 2, 3)]:
        low, high = (tuple(row) for row in rng.integers(0, shape[axis], (2, pick(rng, 1, 4, 9))).tolist())
        axes[axis] = pick(rng, Taps(low), Taps(low, high, tuple(rng.random(len(low)).tolist())))
    order = _order(rng, len(shape))
    resized = [len(taps.low) if taps else n for n, taps in zip(shape, axes)]
    return Resample(strided(rng, dtype, shape, order), strided(rng, dtype, resized, order), tuple(axes))


MAKERS = {make.__name__: make for make in (convolution, matmul, elementwise, reduction, softmax, resample)}


def case(name, seed, dtype=None):
    """Every third case is float16 unless `dtype` is given."""
    return MAKERS[name](np.random.default_rng(seed), dtype or ("float16" if seed % 3 == 2 else "float32"))
