"""The strided copy behind slices, transposes, concatenation and layout changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tractlab.core.view import Array
from tractlab.tasks.base import Unary


@dataclass(frozen=True)
class Copy(Unary):
    """`y = x` for views of one shape. The types are equal (any of 1, 2, 4 or 8 bytes) or both floats."""

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        return (inputs[0].astype(self.y.dtype),)
