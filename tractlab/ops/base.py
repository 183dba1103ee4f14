"""What the rule for an op is given, and what it may ask of a plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tractlab.core.errors import UnsupportedError
from tractlab.core.graph import Graph, Node, TensorType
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
    def of(cls, node: Node, graph: Graph) -> "Site":
        return cls(node, graph.types, graph.constants, graph.opset)

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def type(self, index: int = 0) -> TensorType:
        name = self.node.input(index)
        return TensorType.of(self.constants[name]) if name in self.constants else self.types.get(name, TensorType())

    def shape(self, index: int = 0) -> Shape:
        if (shape := self.type(index).static) is None:
            raise UnboundError(f"the shape of {self.node.input(index)!r} is known only at run time")
        return shape

    def dtype(self, index: int = 0) -> np.dtype[Any]:
        if (dtype := self.type(index).dtype) is None:
            raise UnboundError(f"the type of {self.node.input(index)!r} is known only at run time")
        return dtype

    def value(self, index: int) -> Array:
        name = self.node.input(index)
        if name not in self.constants:
            raise UnboundError(f"its operand {name!r} is known only at run time", name)
        return self.constants[name]

    def operand(self, index: int, attribute: str, default: Any = None) -> Any:
        """As a list, a setting that is an input in newer opsets and an attribute in older ones."""
        value = self.value(index) if self.node.input(index) else self.get(attribute)
        return default if value is None else np.ravel(value).tolist()


Rule = Callable[[Site], Sequence[TensorType]]
