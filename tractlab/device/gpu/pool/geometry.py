"""A pool as every GPU strategy sees it: three spatial axes, and the types and defines of its kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.view import View
from tractlab.core.window import Axis
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import AMPERE, Limits
from tractlab.device.gpu.launch import Define, Launch, Operand, Space, Triple, ceil_div, widest_vector
from tractlab.device.gpu.source import NARROW_REACH
from tractlab.tasks.pool import Pooling

_THREADS_PER_UNIT = 512
_MOST_UNROLLED = 2048
"""More cells than this spill far out of registers, and take many seconds to compile."""


@dataclass(frozen=True)
class Geometry:
    """`x`, `y` and `indices` are (N, C, D, H, W) views, in the types that the kernel reads and writes."""

    task: Pooling
    limits: Limits
    axes: tuple[Axis, Axis, Axis]
    x: View
    y: View
    indices: View | None

    @classmethod
    def of(cls, task: Pooling, limits: Limits) -> Self:
        missing = 3 - task.window.rank

        def padded(view: View) -> View:
            shape, strides = view.shape, view.strides
            return replace(
                view, shape=shape[:2] + (1,) * missing + shape[2:], strides=strides[:2] + (0,) * missing + strides[2:]
            )

        d, h, w = (*[Axis.unit()] * missing, *task.window)
        x, y = padded(task.x), padded(task.y)
        if missing == 2 and not task.channels_last and not task.indices:
            # With its channels for rows, a 1-D pool gets the blocks and tiles of a 2-D one.
            h, x, y = Axis.unit(x.shape[1]), x.transposed((0, 3, 2, 1, 4)), y.transposed((0, 3, 2, 1, 4))
        return cls(task, limits, (d, h, w), x, y, task.indices and padded(task.indices))

    @property
    def channels_last(self) -> bool:
        return self.task.channels_last

    @property
    def widest_lanes(self) -> int:
        """The most channels that one access can move."""
        views = [self.x, self.y, self.indices] if self.indices else [self.x, self.y]
        return widest_vector(views, 1) if self.channels_last else 1

    @property
    def crowd(self) -> int:
        """The threads that it takes to keep the device busy. With fewer, a launch is as slow as its slowest thread."""
        return _THREADS_PER_UNIT * self.limits.compute_units

    @property
    def is_plain(self) -> bool:
        """Whether no indices are wanted and every window holds a cell, as all but the direct kernel assume."""
        return not self.indices and all(
            axis.out and axis.taps(0) and axis.taps(axis.out - 1) and axis.dilation <= axis.size for axis in self.axes
        )

    @property
    def accumulator(self) -> np.dtype[Any]:
        dtype = self.x.dtype
        if dtype == self.task.x.dtype and dtype.itemsize < 4:
            return np.dtype(np.float32 if dtype.kind == "f" else np.int32)
        return dtype

    @property
    def buffers(self) -> dict[str, Operand]:
        return {"x": Operand(0, self.x.dtype), "y": Operand(1, self.y.dtype)}

    def packed(self, lanes: int) -> tuple[Self, int]:
        """Where the device compares halves unconverted: the pool on their bits, two channels a word if it can be."""
        if self.task.kind != "max" or self.x.dtype != np.float16 or self.indices or self.limits.cuda_arch < AMPERE:
            return self, lanes
        count = min(2, lanes)

        def bits(view: View) -> View:
            shape = (view.shape[0], view.shape[1] // count, *view.shape[2:])
            strides = tuple(stride if axis == 1 else stride // count for axis, stride in enumerate(view.strides))
            return View(np.dtype(f"u{2 * count}"), shape, strides, view.align)

        return replace(self, x=bits(self.x), y=bits(self.y)), lanes // count

    def grid(self, lanes: int, rows: int = 1, columns: int = 1) -> Triple:
        """As kernels/pool/place.h reads it, for threads that each compute this many outputs."""
        images, channels, depth, height, width = self.y.shape
        down, across = ceil_div(height, rows), ceil_div(width, columns)
        if self.channels_last:
            return channels // lanes, across, down * depth * images
        return across, down, depth * channels * images

    def defines(self, lanes: int) -> dict[str, Define]:
        """What kernels/pool/fold.h needs, none of which depends on the shape, short of one too large for 32 bits."""
        task, dtype = self.task, self.x.dtype
        defines: dict[str, Define] = {
            "ACCUMULATOR": self.accumulator,
            "IS_MAX": task.kind == "max",
            "IS_AVERAGE": task.kind == "avg",
            "IS_LP": task.kind == "lp",
            "IS_FLOAT": dtype.kind == "f",
            "COUNT_PAD": task.count_include_pad,
            "LANES": lanes,
        }
        if any(a.size + a.before + a.after + a.extent + a.stride >= NARROW_REACH for a in self.axes):
            defines["WIDE"] = True
        if task.kind != "max":
            return {**defines, "NEUTRAL": "((acc)0)", "POWER": float(task.p)}
        if dtype != task.x.dtype:
            maximum, lowest = ("max_f16", "0xfc00") if dtype.itemsize == 2 else ("max_f16x2", "0xfc00fc00u")
        elif dtype.kind == "f":
            maximum, lowest = "max_real", "-INF"
        else:
            maximum, lowest = "GREATER", f"{np.iinfo(dtype).min + 1} - 1"
        return {**defines, "MAXIMUM": maximum, "NEUTRAL": f"((acc)({lowest}))"}

    def axis_defines(self, rows: int = 1, columns: int = 1) -> dict[str, Define]:
        """What kernels/pool/axis.h needs, for strips of this many outputs."""
        defines: dict[str, Define] = {}
        for name, a, strip in zip("DHW", self.axes, (1, rows, columns)):
            defines |= {
                f"{name}_AXIS": (a.size, a.kernel, a.stride, a.dilation, a.before, a.after, a.out, strip),
                f"{name}_TAPS": a.kernel,
                f"{name}_STRIDE": a.stride,
                f"{name}_DILATION": a.dilation,
                f"{name}_BEFORE": a.before,
                f"{name}_STRIP": strip,
                f"{name}_SPAN": span(a, strip),
            }
        return defines

    def place_defines(self) -> dict[str, Define]:
        """What kernels/pool/place.h needs."""
        return {
            "CHANNELS_LAST": self.channels_last,
            "CHANNELS": self.x.shape[1],
            "X_STRIDES": strides_of(self.x),
            "Y_STRIDES": strides_of(self.y),
        }


class Strategy(NamedTuple):
    """One way to pool. `knobs` and `space` leave out the knob `strategy`."""

    suits: Callable[[Geometry], bool]
    knobs: Callable[[Geometry, Knobs], Knobs]
    space: Callable[[Geometry], Space]
    launches: Callable[[Geometry, Knobs], Sequence[Launch]]


def strides_of(view: View) -> tuple[int, ...]:
    """With 0 for an axis of size 1, whose stride may be any number at all."""
    return tuple(stride if size > 1 else 0 for size, stride in zip(view.shape, view.strides))


def span(axis: Axis, outputs: int) -> int:
    """The input cells from the first tap of a strip of outputs to its last."""
    return (outputs - 1) * axis.stride + axis.extent


def check_unrolled(cells: int) -> None:
    if cells > _MOST_UNROLLED:
        raise ArgumentError(
            f"one thread would hold {cells:,} cells, but the most is {_MOST_UNROLLED:,}; use fewer outputs or a "
            "narrower vector"
        )


def even_strip(size: int, most: int) -> int:
    """The shortest strip that covers `size` in as few pieces as a strip of `most` does."""
    return ceil_div(size, ceil_div(size, most)) if size else 1
