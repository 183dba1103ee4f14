"""What every task has in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tractlab.core.view import Array, Shape, View

FLOATS: tuple[np.dtype[Any], ...] = (np.dtype("float16"), np.dtype("float32"), np.dtype("float64"))
IN_FLOAT32 = FLOATS[:2]
"""The types whose arithmetic is done in float32."""


@dataclass(frozen=True)
class Task(ABC):
    """The work of one kernel, with every size and stride known. Tasks are values: equal tasks share compiled code.

    A kernel is given the addresses of `inputs`, then of `outputs`. No output overlaps an input or itself, and a kernel
    touches no byte outside the elements of its outputs, since another step may own the gaps. float16 is a storage type:
    arithmetic on it is done in float32.
    """

    @property
    @abstractmethod
    def inputs(self) -> tuple[View, ...]: ...

    @property
    @abstractmethod
    def outputs(self) -> tuple[View, ...]: ...

    @property
    def weights(self) -> tuple[Shape, ...]:
        """The shapes of the constant arrays that a device is handed at compile time, to pack as it likes."""
        return ()

    @property
    def flops(self) -> int:
        return 0

    @property
    def nbytes(self) -> int:
        """The bytes it must read and write, weights aside."""
        return sum(view.nbytes for view in (*self.inputs, *self.outputs))

    @abstractmethod
    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        """The right outputs, computed plainly in float64 and rounded once."""


@dataclass(frozen=True)
class Unary(Task):
    """A task that reads `x` and writes `y`."""

    x: View
    y: View

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.x,)

    @property
    def outputs(self) -> tuple[View, ...]:
        return (self.y,)
