"""A graph in stretches of nodes with every tensor as an output, so that no rewrite can remove one."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from tractlab.core.errors import ModelError
from tractlab.core.graph import Graph, Node
from tractlab.device import store
from tractlab.device.cache import MemoryCache
from tractlab.device.library import blocked
from tractlab.measure.cut import bound_to, piece
from tractlab.runtime.options import Options
from tractlab.runtime.plan import Plan

_MOST_NODES = 48
"""Short stretches let an early tensor be seen before the rest of the model is compiled."""


@dataclass(frozen=True, eq=False)
class Stretch:
    graph: Graph
    options: Options

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.graph, self.options)


_LATEST: WeakKeyDictionary[Graph, MemoryCache[tuple[Graph, list[Stretch]]]] = WeakKeyDictionary()


def stretches(graph: Graph, given: Mapping[str, Any], options: Options, most_bytes: int) -> tuple[Graph, list[Stretch]]:
    """The graph bound to the `given` tensors, and its stretches, which make all the others.

    A model keeps its latest two, so that tracing one input after another compiles once.
    """

    def divide() -> tuple[Graph, list[Stretch]]:
        for name, reason in blocked(graph).items():
            raise ModelError(f"node {name!r} cannot run: {reason}; model.cut(outputs=...) gives the part before it")
        bound = bound_to(graph, given, fold=False)
        parts = (
            piece(bound, nodes, (name for node in nodes for name in node.outputs if name and name not in given))
            for nodes in _runs(bound, given, most_bytes)
        )
        return bound, [Stretch(part, options) for part in parts]

    types = ((name, getattr(value, "shape", None), getattr(value, "dtype", None)) for name, value in given.items())
    key = (*types, options, most_bytes, store.edition)
    return _LATEST.setdefault(graph, MemoryCache(2)).get(key, divide)


def _runs(graph: Graph, given: Collection[str], most_bytes: int) -> Iterator[list[Node]]:
    """A node whose output is given ends its run, so that its readers take the given value."""
    nodes: list[Node] = []
    size = 0
    for node in graph.nodes:
        more = sum(graph.type(name).nbytes or 0 for name in node.outputs)
        full = size + more > most_bytes or len(nodes) >= _MOST_NODES
        if nodes and (full or any(name in given for name in nodes[-1].outputs)):
            yield nodes
            nodes, size = [], 0
        nodes.append(node)
        size += more
    if nodes:
        yield nodes
