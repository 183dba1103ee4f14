"""The frozen graph that loaders build, passes rewrite and plans run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from tractlab.core.text import dims
from tractlab.core.view import Array, Shape

Dim = int | str | None
"""A size, the name of a size, or an unknown that is independent of all others."""

DOMAIN = "tractlab"
"""The domain of SumPool, and of the fused nodes that passes make."""


@dataclass(frozen=True, slots=True)
class TensorType:
    """What is known of a value before a run. `container` is the serialised ONNX type of a sequence, map or optional."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[Dim, ...] | None = None
    container: bytes | None = None

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.dtype, array.shape)

    @property
    def static(self) -> Shape | None:
        """The shape, if this is a tensor whose type and every size are known."""
        if self.container or self.dtype is None or self.shape is None:
            return None
        for size in self.shape:
            if not isinstance(size, int):
                return None
        return cast("Shape", self.shape)

    @property
    def nbytes(self) -> int | None:
        return None if self.static is None or self.dtype is None else math.prod(self.static) * self.dtype.itemsize

    def __str__(self) -> str:
        if self.container:
            return "sequence, map or optional"
        return (
            f"{'?' if self.dtype is None else self.dtype} {'of any rank' if self.shape is None else dims(self.shape)}"
        )


UNKNOWN = TensorType()


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One op. Names are unique in a graph, and an omitted input or output is the empty string.

    Attributes are ints, floats, strings, read-only arrays and graphs, or tuples of those. `origins` names the file's
    nodes that a pass made this one from; `sources` gives the same for any node. `place` is the device that a person
    chose for it, if any.
    """

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    domain: str = ""
    origins: tuple[str, ...] = ()
    place: str = ""

    @property
    def sources(self) -> tuple[str, ...]:
        return self.origins or (self.name,)

    @property
    def subgraphs(self) -> Iterator[Graph]:
        return (value for value in self.attributes.values() if isinstance(value, Graph))

    @property
    def reads(self) -> tuple[str, ...]:
        """Every tensor it needs: its inputs, then what its subgraphs take from outside."""
        return (*filter(None, self.inputs), *(name for graph in self.subgraphs for name in graph.captures))

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes in an order that can run. `inputs` leaves out constants, which are read-only arrays.

    A pass that changes a tensor's value or shape gives it a new name, so a name from the file always means what it
    meant there. `opsets` maps domains to versions, with `""` for ONNX's own; subgraphs repeat their parent's.
    """

    name: str
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    types: Mapping[str, TensorType]
    constants: Mapping[str, Array]
    opsets: Mapping[str, int]
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)

    def type(self, name: str) -> TensorType:
        return TensorType.of(self.constants[name]) if name in self.constants else self.types.get(name, UNKNOWN)

    @cached_property
    def results(self) -> frozenset[str]:
        return frozenset(self.outputs)

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def consumers(self) -> Mapping[str, list[Node]]:
        """The nodes that read each tensor. Tensors that nothing reads are absent."""
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                readers.setdefault(name, []).append(node)
        return readers

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The tensors that a subgraph takes from the graphs around it."""
        own = {*self.inputs, *self.constants, *self.producers}
        return tuple(name for name in dict.fromkeys((*self.consumers, *self.outputs)) if name not in own)

    def closed(self, outer: Graph) -> Graph:
        """A subgraph as a graph of its own: what it takes from `outer` is a constant, or an input after its own."""
        constants = {name: outer.constants[name] for name in self.captures if name in outer.constants}
        taken = {name: outer.type(name) for name in self.captures if name not in constants}
        inputs, types = (*self.inputs, *taken), {**self.types, **taken}
        return replace(self, inputs=inputs, types=types, constants={**self.constants, **constants})

    def part(self, nodes: Sequence[Node]) -> Graph:
        """Some of its nodes as a graph that takes what they read, and gives what the rest needs of them."""
        inside = set(nodes)
        made = dict.fromkeys(name for node in nodes for name in node.outputs if name)
        read = dict.fromkeys(name for node in nodes for name in node.reads if name not in made)
        wanted = (n for n in made if n in self.results or not inside.issuperset(self.consumers.get(n, ())))
        return Graph(
            self.name,
            tuple(nodes),
            tuple(name for name in read if name not in self.constants),
            tuple(wanted) or tuple(made),
            {name: self.type(name) for name in (*read, *made)},
            {name: self.constants[name] for name in read if name in self.constants},
            self.opsets,
        )

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes>"
