"""How a family of tasks becomes launches of the kernels in kernels/."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.view import ALIGN, Array, View
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.tasks.base import Task
from tractlab.tasks.formula import Formula

Triple = tuple[int, int, int]
Space = Mapping[str, Sequence[Any]]
Define = bool | int | float | str | np.dtype[Any] | tuple[int, ...] | Formula
"""A type becomes its dialect name, a tuple a list with commas, and a formula a function of an array of `real`."""


class Operand(NamedTuple):
    """One of the task's inputs and outputs, counted together. `dtype` reads its bytes as another type."""

    position: int
    dtype: DTypeLike | None = None


class Scratch(NamedTuple):
    """`size` elements of the call's working memory, `offset` bytes in. The launches of one call share it."""

    dtype: DTypeLike
    size: int
    offset: int = 0


class Table(NamedTuple):
    """A constant array, made from the task's weights and uploaded once: packed weights, geometry or look-up tables."""

    dtype: DTypeLike
    make: Callable[[Sequence[Array]], Array]


class Shared(NamedTuple):
    """An array in threadgroup memory, aligned to 16 bytes."""

    dtype: DTypeLike
    size: int


@dataclass(frozen=True)
class Launch:
    """One run of one kernel file. The kernel knows `buffers` and `shared` by their names."""

    kernel: str
    """Its file under kernels/."""
    grid: Triple
    """In threads along x, y and z."""
    threadgroup: Triple
    buffers: Mapping[str, Operand | Scratch | Table]
    defines: Mapping[str, Define] = field(default_factory=dict)
    shared: Mapping[str, Shared] = field(default_factory=dict)

    @property
    def threads(self) -> int:
        return math.prod(self.threadgroup)

    @property
    def groups(self) -> int:
        return math.prod(ceil_div(size, tile) for size, tile in zip(self.grid, self.threadgroup))

    @property
    def shared_bytes(self) -> int:
        return sum(round_up(np.dtype(dtype).itemsize * size, ALIGN) for dtype, size in self.shared.values())


@dataclass(frozen=True)
class Family[T: Task]:
    """The kernels for one type of task. The device checks threadgroups and types against its limits."""

    knobs: Callable[[T, Knobs, Limits], Knobs]
    """The given knobs completed by rule, as in `Device.default_knobs`."""
    space: Callable[[T, str | None, Limits], Space]
    """As in `Device.space`."""
    launches: Callable[[T, Knobs, Limits], Sequence[Launch]]
    """For complete knobs, in the order that they run. Never asked about a task with nothing to write."""
    folder: str = ""
    """Where under kernels/ its files are. An edit there makes stored tuning results stale."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def power_of_two(size: int) -> int:
    """The least one that is `size` or more."""
    return 1 << max(0, size - 1).bit_length()


def widest_vector(views: Sequence[View], axis: int) -> int:
    """The most elements along `axis` that one aligned access moves, wherever it starts at a multiple of that many."""
    width = ALIGN // min(view.dtype.itemsize for view in views)
    for view in views:
        others = [s for i, (n, s) in enumerate(zip(view.shape, view.strides)) if n > 1 and i != axis % view.rank]
        if view.strides[axis] != 1:
            return 1
        width = math.gcd(width, view.shape[axis])
        aligned = math.gcd(view.align, *(stride * view.dtype.itemsize for stride in others))
        if aligned < ALIGN:
            width = math.gcd(width, max(1, aligned // view.dtype.itemsize))
    return width


def halvings(width: int) -> list[int]:
    """The powers of two up to `width`."""
    return [1 << shift for shift in range(width.bit_length())]
