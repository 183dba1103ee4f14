"""Convolution and matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tractlab.core.view import Array, Shape, View
from tractlab.core.window import Window
from tractlab.tasks.base import Task, Unary
from tractlab.tasks.formula import IDENTITY, Formula
from tractlab.tasks.pool import tap_slices


@dataclass(frozen=True)
class Convolution(Unary):
    """`y = epilogue(conv(x, w) + bias, *extras)` over canonical (N, C, H, W) views.

    `y` has unit stride along the channels and any other strides. `x` may have any strides and is fastest laid out like
    `y`. `extras` are float views of `y`'s shape, such as a residual or a broadcast per-channel slope. The weights are
    ONNX's `w` and a bias. A 1-D convolution has a height of 1, and a product with a constant matrix is a 1x1 kernel.
    """

    window: Window
    groups: int = 1
    epilogue: Formula = IDENTITY
    extras: tuple[View, ...] = ()

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.x, *self.extras)

    @property
    def weights(self) -> tuple[Shape, ...]:
        return (self.y.shape[1], self.x.shape[1] // self.groups, *self.window.kernel), (self.y.shape[1],)

    @property
    def flops(self) -> int:
        return 2 * self.y.size * math.prod(self.weights[0][1:])

    @np.errstate(all="ignore")
    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        n, channels = self.y.shape[:2]
        x = inputs[0].astype(np.float64).reshape(n, self.groups, self.weights[0][1], *self.window.sizes)
        w = weights[0].astype(np.float64).reshape(self.groups, channels // self.groups, -1, *self.window.kernel)
        y = np.zeros((n, self.groups, channels // self.groups, *self.window.out))
        for (row, column), source, target in tap_slices(self.window):
            y[target] += np.einsum("goc,ngchw->ngohw", w[..., row, column], x[source], optimize=True)
        total = y.reshape(self.y.shape) + weights[1].reshape(-1, 1, 1)
        return (self.epilogue.evaluate([total, *inputs[1:]]).astype(self.y.dtype),)


@dataclass(frozen=True)
class MatMul(Task):
    """`y = a @ b` for two run-time operands with any strides. All three have `y`'s batch axes; `y` is row-major."""

    a: View
    b: View
    y: View

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.a, self.b)

    @property
    def outputs(self) -> tuple[View, ...]:
        return (self.y,)

    @property
    def flops(self) -> int:
        return 2 * self.y.size * self.a.shape[-1]

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        return ((inputs[0].astype(np.float64) @ inputs[1].astype(np.float64)).astype(self.y.dtype),)
