"""Pooling and its inverse."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np

from tractlab.core.view import Array, View
from tractlab.core.window import Axis, Window
from tractlab.tasks.base import Task, Unary

Kind = Literal["max", "avg", "sum", "lp"]


@dataclass(frozen=True)
class Pooling(Unary):
    """A pool over canonical (N, C, 1 to 3 spatial axes) views, by the rules in docs/pooling.md.

    Every device takes `x` and `y` that both have unit stride along the channels, or both along the last axis, whatever
    their other strides. `indices` is an int64 output laid out like `y`; `storage_order` is ONNX's.
    """

    kind: Kind
    window: Window
    count_include_pad: bool = False
    p: float = 2.0
    indices: View | None = None
    storage_order: int = 0

    @property
    def outputs(self) -> tuple[View, ...]:
        return (self.y, self.indices) if self.indices else (self.y,)

    @property
    def flops(self) -> int:
        return self.y.size * self.window.taps

    @property
    def channels_last(self) -> bool:
        """Whether the channels are the innermost axis of both `x` and `y`."""
        return self.x.shape[1] > 1 and self.x.strides[1] == self.y.strides[1] == 1

    def counts(self, axis: Axis) -> list[int]:
        """Per output along `axis`, its factor of the average's divisor."""
        return [len(axis.taps(output, padding=self.count_include_pad)) for output in range(axis.out)]

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        with np.errstate(all="ignore"):
            if self.kind == "max":
                return self._maximum(inputs[0])
            x = inputs[0].astype(np.float64)
            x = np.abs(x) ** self.p if self.kind == "lp" else x
            y = np.zeros(self.y.shape)
            for _, source, target in tap_slices(self.window):
                y[target] += x[source]
            if self.kind == "avg":
                y /= reduce(np.multiply.outer, [np.array(self.counts(axis)) for axis in self.window])
            return ((y ** (1 / self.p) if self.kind == "lp" else y).astype(self.y.dtype),)

    def _maximum(self, x: Array) -> tuple[Array, ...]:
        y = np.full(self.y.shape, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x.dtype)
        if not self.indices:
            for _, source, target in tap_slices(self.window):
                np.maximum(y[target], x[source], out=y[target])
            return (y,)
        plane = math.prod(self.window.sizes)
        cells = np.arange(plane).reshape(self.window.sizes, order="F" if self.storage_order else "C")
        numbers = np.add.outer(np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2]) * plane, cells)
        indices = np.full(y.shape, -1, np.int64)
        for _, source, target in tap_slices(self.window):
            new, best = x[source], y[target]
            wins = (indices[target] < 0) | (new > best) | ((new != new) & (best == best))
            np.copyto(best, new, where=wins)
            np.copyto(indices[target], numbers[source], where=wins)
        return y, indices


@dataclass(frozen=True)
class Unpooling(Task):
    """`y = 0`, then `y.flat[indices] = x` over row-major dense views. Indices outside `y` are skipped.

    Where an index repeats, the last value wins.
    """

    x: View
    indices: View
    y: View

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.x, self.indices)

    @property
    def outputs(self) -> tuple[View, ...]:
        return (self.y,)

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        x, indices = inputs
        y = np.zeros(self.y.size, self.y.dtype)
        inside = (indices >= 0) & (indices < y.size)
        y[indices[inside]] = x[inside]
        return (y.reshape(self.y.shape),)


def tap_slices(window: Window) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...], tuple[Any, ...]]]:
    """Per tap in row-major order: the tap, the input cells it reads, and the outputs that read them."""

    def along(axis: Axis) -> Iterator[tuple[int, slice, slice]]:
        for tap in range(axis.kernel):
            if outputs := axis.outputs(tap):
                first = axis.start(outputs.start) + tap * axis.dilation
                last = first + (len(outputs) - 1) * axis.stride
                yield tap, slice(first, last + 1, axis.stride), slice(outputs.start, outputs.stop)

    for picks in itertools.product(*map(along, window)):
        taps, source, target = zip(*picks)
        yield taps, (..., *source), (..., *target)
