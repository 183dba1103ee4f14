"""A few small tasks of every type. With each strategy that a device offers for them, they reach all of its kernels."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.typing import DTypeLike

from tractlab.core.view import Shape, View, channels_last
from tractlab.core.window import Padding, Sizes, Window
from tractlab.tasks.base import Task
from tractlab.tasks.conv import Convolution, MatMul
from tractlab.tasks.copy import Copy
from tractlab.tasks.elementwise import Elementwise
from tractlab.tasks.formula import IDENTITY, Formula, apply, argument
from tractlab.tasks.pool import Kind, Pooling, Unpooling
from tractlab.tasks.reduce import Reduction, Softmax
from tractlab.tasks.resample import Resample, Taps

_LAST = channels_last(4)


def examples() -> dict[str, list[Task]]:
    """The tasks, by the name of their family."""
    return {
        "pool": _pools(),
        "unpool": [Unpooling(_single(1, 2, 3, 3), View.dense("int64", (1, 2, 3, 3)), _single(1, 2, 6, 6))],
        "copy": _copies(),
        "conv": _convolutions(),
        "matmul": [
            MatMul(_single(2, 19, 24), _single(2, 24, 20), _single(2, 19, 20)),
            MatMul(_half(9, 13), _half(7, 13).transposed((1, 0)), _half(9, 7)),
        ],
        "elementwise": [
            Elementwise(_every_primitive(), (_single(5, 12), _single(12).broadcast((5, 12))), _single(5, 12)),
            Elementwise(argument(0) * argument(1), (_half(7, 5).transposed((1, 0)), _single(5, 7)), _half(5, 7)),
        ],
        "reduce": [
            Reduction(_single(3, 200), _single(3, 1), "add", IDENTITY * IDENTITY, apply("sqrt", IDENTITY)),
            Reduction(_half(2, 9, 12), _half(2, 1, 12), "max"),
        ],
        "softmax": [
            Softmax(_single(3, 100), _single(3, 100), 1),
            Softmax(_half(2, 5, 12), _half(2, 5, 12), 1, log=True),
        ],
        "resample": _resamples(),
    }


def convolution(
    shape: Shape,
    channels: int,
    kernel: Sizes,
    stride: Sizes = 1,
    padding: Padding = "same",
    dilation: Sizes = 1,
    *,
    groups: int = 1,
    dtype: DTypeLike = "float32",
    order: Sequence[int] = _LAST,
    epilogue: Formula = IDENTITY,
) -> Convolution:
    """A convolution to `channels` channels, of a dense input with this (N, C, H, W) `shape` and memory `order`."""
    window = Window.resolve(shape[2:], kernel, stride, padding, dilation)
    y = View.dense(dtype, (shape[0], channels, *window.out), _LAST)
    return Convolution(View.dense(dtype, shape, order), y, window, groups, epilogue)


def _single(*shape: int) -> View:
    return View.dense("float32", shape)


def _half(*shape: int) -> View:
    return View.dense("float16", shape)


def _pool(kind: Kind, dtype: DTypeLike, shape: Shape, order: Sequence[int] | None, window: Window) -> Pooling:
    return Pooling(View.dense(dtype, shape, order), View.dense(dtype, (*shape[:2], *window.out), order), kind, window)


def _pools() -> list[Task]:
    shape = (2, 8, 9, 11)
    sizes = shape[2:]
    halving, same, whole = Window.resolve(sizes, 3, 2), Window.resolve(sizes, 3, 1, 1), Window.resolve(sizes, sizes)
    indexed = _pool("max", "float32", shape, None, halving)
    return [
        _pool("max", "float32", shape, _LAST, halving),
        _pool("avg", "float16", shape, None, same),
        _pool("avg", "float32", shape, _LAST, whole),
        _pool("lp", "float32", shape, None, whole),
        _pool("max", "uint8", shape, _LAST, same),
        replace(indexed, indices=View.dense("int64", indexed.y.shape)),
    ]


def _copies() -> list[Task]:
    shape = (2, 36, 5, 8)
    every_other_row, _ = View.dense("int64", (6, 8)).sliced(0, range(5, -1, -2))
    return [
        Copy(_single(*shape), View.dense("float32", shape, _LAST)),
        Copy(_single(*shape), _half(*shape)),
        Copy(every_other_row, View.dense("int64", every_other_row.shape)),
    ]


def _convolutions() -> list[Task]:
    relu = apply("max", IDENTITY, 0)
    residual = convolution((2, 16, 7, 9), 24, 3, epilogue=relu.substitute([argument(0) + argument(1)]))
    return [
        replace(residual, extras=(residual.y,)),
        convolution((1, 3, 13, 11), 10, 3, stride=2, order=range(4), epilogue=relu),
        convolution((1, 12, 8, 9), 12, 3, dilation=2, groups=12),
        convolution((1, 32, 6, 5), 32, (1, 3), groups=2, dtype="float16", epilogue=relu),
    ]


def _every_primitive() -> Formula:
    a, b = argument(0), argument(1)
    positive = apply("abs", a) + 0.5
    smooth = apply("sqrt", positive) + apply("log", positive) - apply("exp", -positive) * apply("pow", positive, b)
    stepped = apply("max", apply("floor", a), apply("min", apply("ceil", b), 1))
    return apply("if_less", a, b, smooth, stepped) + apply("tanh", a) / (apply("erf", b) + 2)


def _resamples() -> list[Task]:
    nearest = Taps((0, 0, 1, 1, 2, 2))
    linear = Taps((0, 0, 1, 1, 2, 2), (1, 1, 2, 2, 2, 2), (0, 0.5, 0, 0.5, 0, 0.5))
    small, large = (1, 8, 3, 3), (1, 8, 6, 6)
    x, y = (View.dense("float32", shape, _LAST) for shape in (small, large))
    return [
        Resample(x, y, (None, None, linear, linear)),
        Resample(_half(*small), _half(*large), (None, None, nearest, nearest)),
    ]
