"""Scalar formulas, written once as expression trees that every device translates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tractlab.core.view import Array

PRIMITIVES: Mapping[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,  # NaN in either operand gives NaN
    "min": np.minimum,
    "floor": np.floor,
    "ceil": np.ceil,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "pow": np.power,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "if_less": lambda a, b, then, otherwise: np.where(a < b, then, otherwise),
}
"""All that a device has to implement, each with its meaning."""


@dataclass(frozen=True)
class Formula:
    """A primitive applied to `operands`, or a leaf: `"argument"` number `value`, or the `"constant"` `value`."""

    op: str
    operands: tuple[Formula, ...] = ()
    value: float = 0
    sign: float = field(default=1, repr=False)
    """Of `value`. Without it 0.0 and -0.0 would be equal, and share their code."""

    def __add__(self, other: Formula | float) -> Formula:
        return apply("add", self, other)

    def __sub__(self, other: Formula | float) -> Formula:
        return apply("sub", self, other)

    def __mul__(self, other: Formula | float) -> Formula:
        return apply("mul", self, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return apply("div", self, other)

    def __neg__(self) -> Formula:
        return apply("neg", self)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Kept, since `fold` looks up every subtree. It hashes no string, so it stays right in another process."""
        return hash((*self.op.encode(), self.value, *self.operands))

    @cached_property
    def size(self) -> int:
        """The number of primitives in the tree."""
        return bool(self.operands) + sum(operand.size for operand in self.operands)

    def fold[T](self, arguments: Sequence[T], constant: Callable[[float], T], primitive: Callable[..., T]) -> T:
        """Translate from the leaves up with `primitive(op, *operands)`, visiting equal subtrees once."""
        done: dict[Formula, T] = {}

        def visit(part: Formula) -> T:
            if part.op == "argument":
                return arguments[int(part.value)]
            if part.op == "constant":
                return constant(part.value)
            if part not in done:
                done[part] = primitive(part.op, *map(visit, part.operands))
            return done[part]

        return visit(self)

    def substitute(self, arguments: Sequence[Formula]) -> Formula:
        return self.fold(arguments, constant, apply)

    def evaluate(self, arguments: Sequence[Array]) -> Array:
        wide: list[Any] = [array.astype(np.float64) for array in arguments]
        with np.errstate(all="ignore"):
            return np.asarray(self.fold(wide, np.float64, lambda op, *operands: PRIMITIVES[op](*operands)))

    def __str__(self) -> str:
        if self.operands:
            return f"{self.op}({', '.join(map(str, self.operands))})"
        return f"x{self.value}" if self.op == "argument" else f"{self.value:g}"


def argument(index: int) -> Formula:
    return Formula("argument", value=index)


def constant(value: float) -> Formula:
    return Formula("constant", value=float(value), sign=math.copysign(1, value))


def apply(op: str, *operands: Formula | float) -> Formula:
    return Formula(op, tuple(part if isinstance(part, Formula) else constant(part) for part in operands))


IDENTITY = argument(0)
