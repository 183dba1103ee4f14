"""What the rule for an op is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.graph import UNKNOWN, Graph, Node, TensorType
from tractlab.core.view import Array, Shape


class UnboundError(UnsupportedError):
    """A rule needs a shape or an operand's value that is not known yet."""

    def __init__(self, message: str, operand: str = "") -> None:
        super().__init__(message)
        self.operand = operand


@dataclass(frozen=True, slots=True)
class Site:
    """A node with what is known about the tensors around it."""

    node: Node
    types: Mapping[str, TensorType]
    constants: Mapping[str, Array]
    opset: int

    @classmethod
    def of(cls, node: Node, graph: Graph) -> Site:
        return cls(node, graph.types, graph.constants, graph.opset)

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def need(self, attribute: str) -> Any:
        if attribute not in self.node.attributes:
            raise ArgumentError(f"the attribute {attribute} is missing")
        return self.node.attributes[attribute]

    def type(self, index: int = 0) -> TensorType:
        if not (name := self.node.input(index)):
            raise ArgumentError(f"input {index} is missing")
        return TensorType.of(self.constants[name]) if name in self.constants else self.types.get(name, UNKNOWN)

    def shape(self, index: int = 0) -> Shape:
        if (shape := self.type(index).static) is None:
            raise UnboundError(f"the shape of {self.node.input(index)!r} is known only at run time")
        return shape

    def dtype(self, index: int = 0) -> np.dtype[Any]:
        if (dtype := self.type(index).dtype) is None:
            raise UnboundError(f"the type of {self.node.input(index)!r} is known only at run time")
        return dtype

    def value(self, index: int) -> Array:
        if not (name := self.node.input(index)):
            raise ArgumentError(f"input {index} is missing")
        if name not in self.constants:
            raise UnboundError(f"its operand {name!r} is known only at run time", name)
        return self.constants[name]

    def operand(self, index: int, attribute: str, default: Any = None) -> Any:
        """As a list, a setting that is an input in newer opsets and an attribute in older ones."""
        value = self.value(index) if self.node.input(index) else self.get(attribute)
        return default if value is None else np.ravel(value).tolist()

    def ints(self, index: int, attribute: str, default: Any = None) -> Any:
        """An `operand` that must be made of integers."""
        values = self.operand(index, attribute, default)
        if values is not None and not all(isinstance(value, int) for value in values):
            raise ArgumentError(f"{attribute} must be integers, got {values}")
        return values


def axis_in(axis: object, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise ArgumentError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def axes_in(axes: Sequence[object], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ArgumentError(f"axes {list(axes)} name an axis twice")
    return found
