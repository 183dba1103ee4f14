"""How an op's rule turns a node into views and tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tractlab.core.errors import UnsupportedError
from tractlab.core.graph import UNKNOWN, TensorType
from tractlab.core.view import Array, Shape, View, channels_last
from tractlab.ops.base import Site
from tractlab.tasks.base import IN_FLOAT32, Task
from tractlab.tasks.copy import Copy

DType = np.dtype[Any]
Order = Sequence[int] | None
"""Axes from outermost to innermost in memory. None is row-major."""


@dataclass(frozen=True, slots=True)
class Tensor:
    """A view onto some storage, `offset` bytes in. Its methods move no data."""

    view: View
    storage: Any = None
    offset: int = 0

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> DType:
        return self.view.dtype

    @property
    def rank(self) -> int:
        return self.view.rank

    def transposed(self, axes: Sequence[int]) -> Self:
        return replace(self, view=self.view.transposed(axes))

    def broadcast(self, shape: Sequence[int]) -> Self:
        return replace(self, view=self.view.broadcast(shape))

    def sliced(self, axis: int, picks: range) -> Self:
        view, offset = self.view.sliced(axis, picks)
        return replace(self, view=view, offset=self.offset + offset)

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        view = self.view.reshaped(shape)
        return replace(self, view=view) if view else None

    def unsqueezed(self, axis: int) -> Self:
        shape, strides = list(self.shape), list(self.view.strides)
        shape.insert(axis, 1)
        strides.insert(axis, 1 if axis == self.rank else shape[axis + 1] * strides[axis])
        return replace(self, view=replace(self.view, shape=tuple(shape), strides=tuple(strides)))

    def runs_along(self, axis: int) -> bool:
        """Whether neighbours along this axis are neighbours in memory."""
        return self.view.strides[axis] == 1 or self.shape[axis] == 1


class Lowering:
    """What a rule may ask for. This class is a dry run, which yields output types and tasks; a plan extends it."""

    layout: str = "auto"
    """The layout that pools must use: `NCHW`, `NHWC`, or `auto` for that of their input."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.results: dict[int, Tensor] = {}
        self.tasks: list[Task] = []

    def stored(self, dtype: DType) -> DType:
        """The type in which tensors of this declared type are kept."""
        return dtype

    def input(self, index: int, order: Order = None) -> Tensor:
        """An input as it lies; with `order`, a version of it that is innermost along that order's last axis."""
        return Tensor(View.dense(self.site.dtype(index), self.site.shape(index), order))

    def output(self, index: int, dtype: DType, shape: Sequence[int], order: Order = None, gaps: bool = True) -> Tensor:
        """Room for an output. With `gaps` it may be a slice of a larger tensor that has this order."""
        return self.alias(index, self.temporary(dtype, shape, order))

    def alias(self, index: int, tensor: Tensor) -> Tensor:
        """Declare an output to be a tensor that exists."""
        self.results[index] = tensor
        return tensor

    def temporary(self, dtype: DType, shape: Sequence[int], order: Order = None) -> Tensor:
        return Tensor(View.dense(dtype, shape, order))

    def constant(self, array: Array) -> Tensor:
        return Tensor(View.dense(array.dtype, array.shape))

    def emit(self, task: Task, *operands: Tensor, weights: Sequence[Array] = ()) -> None:
        """Run a task on its inputs and outputs, after those emitted so far."""
        self.tasks.append(task)

    def check_floats(self, index: int) -> None:
        if (dtype := self.site.dtype(index)) not in IN_FLOAT32:
            raise UnsupportedError(f"its kernel takes float32 and float16, not {dtype}")
        if 0 in self.site.shape(index):
            raise UnsupportedError("its kernel takes no empty tensors")

    def floats(self, index: int, order: Order = None) -> Tensor:
        """An input for the arithmetic kernels."""
        self.check_floats(index)
        return self.input(index, order)

    def copy(self, source: Tensor, target: Tensor) -> Tensor:
        self.emit(Copy(source.view, target.view), source, target)
        return target

    def dense(self, tensor: Tensor, order: Order = None) -> Tensor:
        """The tensor with no gaps and in this order, copied only if need be."""
        if tensor.view.is_dense(order):
            return tensor
        return self.copy(tensor, self.temporary(tensor.dtype, tensor.shape, order))

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """A view where strides allow. A copy of an image that lay channels-last lies so too, as its readers want."""
        if view := tensor.reshaped(shape):
            return view
        if len(shape) == 4 and not tensor.runs_along(-1):
            image = self.temporary(tensor.dtype, shape, channels_last(4))
            if target := image.reshaped(tensor.shape):
                self.copy(tensor, target)
                return image
        return replace(
            dense := self.dense(tensor), view=replace(View.dense(dense.dtype, shape), align=dense.view.align)
        )

    @property
    def types(self) -> list[TensorType]:
        found = (self.results.get(index) for index in range(len(self.site.node.outputs)))
        return [TensorType(tensor.dtype, tensor.shape) if tensor else UNKNOWN for tensor in found]
