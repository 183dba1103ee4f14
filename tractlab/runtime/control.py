"""If, Loop, Scan and SequenceMap over nested plans, so that the pools and Slices in their bodies follow our rules."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tractlab.core.errors import ModelError, blame
from tractlab.core.graph import UNKNOWN, Graph, Node
from tractlab.core.view import Array
from tractlab.ops.base import axis_in
from tractlab.runtime.steps import Runner

Values = Mapping[str, Any]


class Body:
    """A subgraph closed over what it reads from outside: constants stay constants, and the rest become inputs."""

    def __init__(self, body: Graph, outer: Graph, compile_: Callable[[Graph], Runner]) -> None:
        self.graph = body
        # Sizes may change from one iteration to the next, whatever the file declares.
        types = {name: replace(known, shape=None) for name, known in body.types.items()}
        closed = replace(body, types=types).closed(outer)
        self._captures, self._runner = closed.inputs[len(body.inputs) :], compile_(closed)

    def __call__(self, scope: Values, *arguments: Any) -> Sequence[Any]:
        if len(arguments) != len(self.graph.inputs):
            raise ModelError(f"its body takes {len(self.graph.inputs)} inputs, but gets {len(arguments)}")
        return self._runner.run([*arguments, *(scope[name] for name in self._captures)])

    def stacked(self, rows: Sequence[Sequence[Any]], first: int) -> list[Array]:
        """Each output from `first` on, over all iterations. With none, the declared type is all there is to go by."""
        stacks = []
        for index, name in enumerate(self.graph.outputs[first:]):
            known, column = self.graph.type(name), [row[index] for row in rows]
            sizes = [size if isinstance(size, int) else 0 for size in known.shape or ()]
            if len({getattr(item, "shape", None) for item in column}) > 1:
                raise ModelError(f"the shape of its scan output {name!r} changes between iterations")
            stacks.append(np.stack(column) if column else np.empty((0, *sizes), known.dtype or np.float32))
        return stacks

    def scalar(self, index: int, value: object, dtype: type) -> Array:
        """A Loop's counter or condition, which some exporters declare with shape [1]."""
        declared = self.graph.type(self.graph.inputs[index]) if index < len(self.graph.inputs) else UNKNOWN
        return np.full((1,) * len(declared.shape or ()), value, dtype)


class Control:
    """Runs a graph that is one node with subgraphs. `compile_` makes the plan for each of those."""

    engine = "tractlab"

    def __init__(self, graph: Graph, compile_: Callable[[Graph], Runner]) -> None:
        self._graph, (self._node,) = graph, graph.nodes
        subgraphs = {name: value for name, value in self._node.attributes.items() if isinstance(value, Graph)}
        self._bodies = {name: Body(body, graph, compile_) for name, body in subgraphs.items()}

    def run(self, values: Sequence[Any]) -> list[Any]:
        graph, node = self._graph, self._node
        scope = {"": None, **graph.constants, **dict(zip(graph.inputs, values))}
        flow = _batched_scan if node.op == "Scan" and graph.opset < 9 else FLOWS[node.op]
        with blame(node):
            results = flow(node, self._bodies, scope, [scope[name] for name in node.inputs])
        by_name = dict(zip(node.outputs, results))
        return [by_name[name] for name in graph.outputs]


def _single(value: Any, what: str) -> Any:
    if not isinstance(value, np.ndarray) or value.size != 1 or value.dtype.kind not in "biu":
        raise ModelError(f"its {what} must be one boolean or integer, got {value!r:.60}")
    return value.item()


def _copied(values: Sequence[Any]) -> list[Any]:
    """With no iteration, the initial state is the result, and a result is the caller's own."""
    return [value if value is None else value.copy() for value in values]


def _if(node: Node, bodies: Mapping[str, Body], scope: Values, inputs: list[Any]) -> Sequence[Any]:
    return bodies["then_branch" if _single(inputs[0], "condition") else "else_branch"](scope)


def _loop(node: Node, bodies: Mapping[str, Body], scope: Values, inputs: list[Any]) -> Sequence[Any]:
    body, (trips, condition, *initial) = bodies["body"], inputs
    state, rows = _copied(initial), []
    going = condition is None or _single(condition, "condition")
    for count in itertools.count() if trips is None else range(_single(trips, "trip count")):
        if not going:
            break
        condition, *results = body(scope, body.scalar(0, count, np.int64), body.scalar(1, True, np.bool), *state)
        going, state = _single(condition, "condition"), results[: len(state)]
        if scanned := results[len(state) :]:
            rows.append(scanned)
    return [*state, *body.stacked(rows, 1 + len(state))]


def _split(node: Node, inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    """A Scan's initial state, and the tensors that it steps through."""
    count = node.attributes["num_scan_inputs"]
    if not 0 < count <= len(inputs) or not all(isinstance(value, np.ndarray) for value in inputs):
        raise ModelError(f"it cannot scan {count} of its {len(inputs)} inputs")
    return inputs[:-count], inputs[-count:]


def _setting(node: Node, name: str, count: int) -> Sequence[int]:
    values: Sequence[int] = node.attributes.get(name, (0,) * count)
    if len(values) != count:
        raise ModelError(f"{name} must have {count} entries, got {list(values)}")
    return values


def _steps(body: Body, scope: Values, state: Sequence[Any], sources: Sequence[Array]) -> tuple[list[Any], list[Array]]:
    if len(lengths := {len(source) for source in sources}) > 1:
        raise ModelError(f"its scan inputs differ in length: {sorted(lengths)}")
    state, rows = _copied(state), []
    for step in range(len(sources[0])):
        results = body(scope, *state, *(np.array(source[step], source.dtype, order="C") for source in sources))
        state = list(results[: len(state)])
        rows.append(results[len(state) :])
    return state, body.stacked(rows, len(state))


def _scan(node: Node, bodies: Mapping[str, Body], scope: Values, inputs: list[Any]) -> Sequence[Any]:
    state, scanned = _split(node, inputs)
    axes, backwards = (_setting(node, f"scan_input_{name}", len(scanned)) for name in ("axes", "directions"))
    sources = [np.moveaxis(x, axis_in(a, x.ndim), 0)[:: -1 if b else 1] for x, a, b in zip(scanned, axes, backwards)]
    state, stacks = _steps(bodies["body"], scope, state, sources)
    axes, backwards = (_setting(node, f"scan_output_{name}", len(stacks)) for name in ("axes", "directions"))
    moved = (np.moveaxis(y[:: -1 if b else 1], 0, axis_in(a, y.ndim)) for y, a, b in zip(stacks, axes, backwards))
    return [*state, *map(np.ascontiguousarray, moved)]


def _batched_scan(node: Node, bodies: Mapping[str, Body], scope: Values, inputs: list[Any]) -> Sequence[Any]:
    """In opset 8 every tensor has a batch axis, and each item its own length, after which its outputs are zero."""
    lengths, (state, scanned) = inputs[0], _split(node, inputs[1:])
    batches = {x.shape[:1] for x in inputs if x is not None}
    if len(batches) > 1 or batches & {(), (0,)} or min(x.ndim for x in scanned) < 2:
        raise ModelError("its inputs need one batch size of 1 or more, and its scan inputs a second axis")
    backwards, longest, items = _setting(node, "directions", len(scanned)), scanned[0].shape[1], []
    for item in range(len(scanned[0])):
        length = longest if lengths is None else _single(lengths[item, ...], "sequence length")
        sources = [x[item, :length][:: -1 if b else 1] for x, b in zip(scanned, backwards)]
        final, stacks = _steps(bodies["body"], scope, [x[item, ...] for x in state], sources)
        items.append([*final, *(np.pad(y, [(0, longest - len(y))] + [(0, 0)] * (y.ndim - 1)) for y in stacks)])
    return bodies["body"].stacked(items, 0)


def _sequence_map(node: Node, bodies: Mapping[str, Body], scope: Values, inputs: list[Any]) -> Sequence[Any]:
    if not isinstance(inputs[0], list) or len({len(x) for x in inputs if isinstance(x, list)}) > 1:
        raise ModelError("its first input must be a sequence, and its sequences equally long")
    rows = [bodies["body"](scope, *(x[i] if isinstance(x, list) else x for x in inputs)) for i in range(len(inputs[0]))]
    return [[row[index] for row in rows] for index in range(len(node.outputs))]


FLOWS = {"If": _if, "Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}
