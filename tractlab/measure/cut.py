"""Pieces of a graph, between tensors named as in the file."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.graph import Graph, Node, TensorType
from tractlab.ops.base import Site
from tractlab.ops.registry import flops
from tractlab.passes.bind import bind

KEPT_BYTES = 1 << 28
"""How much of a run's tensors a trace holds at once, unless told otherwise."""


class UnknownNameError(ArgumentError, KeyError):
    """A name that is not in the model. It is a `KeyError` so that mappings keyed by name behave."""

    __str__ = ArgumentError.__str__


def tensor_named(graph: Graph, name: str) -> str:
    """The tensor that `name` means: itself, or the first output of the node with that name."""
    if not isinstance(name, str):
        raise UnknownNameError(f"a tensor or node goes by its name, got {name!r:.60}; model.table() lists the nodes")
    if name in graph.producers or name in graph.inputs or name in graph.constants:
        return name
    for node in graph.nodes:
        if node.name == name and any(node.outputs):
            return next(filter(None, node.outputs))
    known = [*graph.inputs, *graph.producers]
    close = difflib.get_close_matches(name, known[:5000], n=3) or known[:3]
    raise UnknownNameError(f"the model has no tensor or node {name!r}; names like {', '.join(map(repr, close))} exist")


def ancestors(graph: Graph, outputs: Iterable[str], stops: Collection[str] = ()) -> list[Node]:
    """In running order, the nodes needed for `outputs` when the tensors in `stops` are given."""
    found: dict[str, Node] = {}
    waiting = list(outputs)
    while waiting:
        name = waiting.pop()
        if name not in stops and (node := graph.producers.get(name)) and node.name not in found:
            found[node.name] = node
            waiting += node.reads
    return [node for node in graph.nodes if node.name in found]


def piece(graph: Graph, nodes: Sequence[Node], outputs: Iterable[str]) -> Graph:
    """A graph of just these nodes, with these outputs. An output that none of them makes is passed through."""
    part, wanted = graph.part(nodes), tuple(dict.fromkeys(outputs))
    loose = [name for name in wanted if name not in part.types]
    return replace(
        part,
        inputs=(*part.inputs, *(name for name in loose if name not in graph.constants)),
        outputs=wanted,
        types={**part.types, **{name: graph.type(name) for name in loose}},
        constants={**part.constants, **{name: graph.constants[name] for name in loose if name in graph.constants}},
    )


def cut(graph: Graph, inputs: str | Sequence[str] | None, outputs: str | Sequence[str] | None) -> Graph:
    """The part between these tensors. It also takes those of the model's own inputs that it still needs."""

    def tensors(names: Any) -> list[str]:
        several = isinstance(names, Iterable) and not isinstance(names, str)
        return [tensor_named(graph, name) for name in (names if several else [names])]

    starts, ends = tensors(inputs or ()), tensors(graph.outputs if outputs is None else outputs)
    if not ends:
        raise ArgumentError("a cut needs at least one output")
    weights = {name: graph.type(name) for name in starts if name in graph.constants}
    constants = {name: value for name, value in graph.constants.items() if name not in weights}
    opened = replace(graph, constants=constants, types={**graph.types, **weights})
    part = piece(opened, ancestors(graph, ends, set(starts)), ends)
    for name in starts:
        if name not in part.inputs:
            raise ArgumentError(f"{name!r} cannot be an input of a cut to {ends}: they do not need it, or compute it")
    order = dict.fromkeys((*starts, *(name for name in graph.inputs if name in part.inputs)))
    return replace(part, inputs=tuple(order), metadata=graph.metadata)


def bound_to(graph: Graph, values: Mapping[str, Any], fold: bool) -> Graph:
    """The graph with every type worked out afresh from the values of its inputs."""
    seen = {name: TensorType.of(values[name]) for name in graph.inputs if isinstance(values[name], np.ndarray)}
    hints = {name: replace(known, shape=None) for name, known in graph.types.items()}
    return bind(replace(graph, types=hints | {name: graph.type(name) for name in graph.inputs} | seen), fold=fold)


def arithmetic(graph: Graph, node: Node) -> int:
    """The node's FLOPs, or 0 where they are not known."""
    return flops(Site.of(node, graph)) or 0
