"""A scalar formula applied to every element."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tractlab.core.view import Array, View
from tractlab.tasks.base import Task
from tractlab.tasks.formula import Formula

MAX_ARGUMENTS = 8
"""The most views that one formula reads."""


@dataclass(frozen=True)
class Elementwise(Task):
    """`y = formula(*arguments)` over float views of `y`'s shape. Broadcasting is a zero stride; no arguments is a fill.

    Arguments may be float32 beside a float16 `y`.
    """

    formula: Formula
    arguments: tuple[View, ...]
    y: View

    @property
    def inputs(self) -> tuple[View, ...]:
        return self.arguments

    @property
    def outputs(self) -> tuple[View, ...]:
        return (self.y,)

    @property
    def flops(self) -> int:
        return self.y.size * self.formula.size

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        return (np.broadcast_to(self.formula.evaluate(inputs), self.y.shape).astype(self.y.dtype),)
