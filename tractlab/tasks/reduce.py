"""Reductions and softmax."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tractlab.core.view import Array
from tractlab.tasks.base import Unary
from tractlab.tasks.formula import IDENTITY, Formula

NEUTRAL = {"add": 0.0, "mul": 1.0, "max": -np.inf, "min": np.inf}
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Reduction(Unary):
    """`y = after(combine over before(x))` along the axes where `y` has size 1. Both are float views of one rank."""

    combine: Literal["add", "mul", "max", "min"]
    before: Formula = IDENTITY
    after: Formula = IDENTITY

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, (n, kept) in enumerate(zip(self.x.shape, self.y.shape)) if n != kept)

    @property
    def flops(self) -> int:
        return self.x.size * (1 + self.before.size)

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        terms = self.before.evaluate(inputs)
        total = _UFUNCS[self.combine].reduce(terms, self.axes, keepdims=True, initial=NEUTRAL[self.combine])
        return (self.after.evaluate([np.asarray(total)]).astype(self.y.dtype),)


@dataclass(frozen=True)
class Softmax(Unary):
    """Softmax or its logarithm along one axis, over float views of one shape with any strides."""

    axis: int
    log: bool = False

    @property
    def flops(self) -> int:
        return 4 * self.x.size

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        x = inputs[0].astype(np.float64)
        with np.errstate(all="ignore"):
            shifted = x - x.max(self.axis, keepdims=True)
            logs = shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))
            return ((logs if self.log else np.exp(logs)).astype(self.y.dtype),)
