"""Where two ways of running a model part.

Both sides run as they always do, fusions and all, and are compared at every tensor that both of them make. A referee
then runs the nodes behind that tensor on each side's own inputs. The gap between the referee's two answers is the error
that came in; whatever else separates the sides was added here. The referee's own errors cancel.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.graph import Graph, Node
from tractlab.core.match import TOLERANCE
from tractlab.core.text import count_text, frame
from tractlab.device.library import Library
from tractlab.measure.cut import ancestors, arithmetic, bound_to, piece
from tractlab.measure.distance import differ_in_kind, not_finite, same, split_error
from tractlab.measure.peers import model_bytes, model_runner
from tractlab.measure.result import Result
from tractlab.measure.sides import Side, checked, host_inputs
from tractlab.passes.fallbacks import runner_kind
from tractlab.runtime.network import Network
from tractlab.runtime.options import Options
from tractlab.runtime.plan import Plan

if TYPE_CHECKING:
    import pandas as pd

Engines = Sequence[str | Options]
"""Per side, a peer's name or tractlab's options."""

_SIGMOID_SCALE = 0.01
"""Peers compute Sigmoid to about 1e-7 whatever its value, so its far tail is judged against this much."""


class Gap(NamedTuple):
    """Errors are shares of the tensor's largest finite magnitude on side `a`. `node` is the heaviest of `nodes`."""

    tensor: str
    node: str
    op: str
    nodes: tuple[str, ...]
    error: float
    own_error: float
    inherited_error: float
    scale: float
    not_finite_a: int
    not_finite_b: int


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Result):
    """`first` is the name of the first node that adds more error than `tolerance`, or None."""

    a: str
    b: str
    tolerance: float
    gaps: tuple[Gap, ...]
    first: str | None

    def table(self) -> "pd.DataFrame":
        """Per tensor: its whole `error`, the `own_error` that its nodes add, and the `inherited_error`.

        All are shares of `scale`, its largest finite magnitude on side `a`. A new NaN or inf is an infinite error.
        """
        return frame(self.gaps, columns=Gap._fields)

    def _preview(self) -> "pd.DataFrame":
        table = self.table()[["node", "op", "error", "own_error", "inherited_error", "scale", "tensor"]]
        parting = table.index[table["own_error"] > self.tolerance]
        return table.loc[parting[0] - 2 :].head(8) if len(parting) else table.sort_values("own_error").tail(5)[::-1]

    def _headline(self) -> str:
        if self.first is not None:
            return f"{self.a} and {self.b} part at {self.first!r}, which adds an error over {self.tolerance:g}"
        largest = max((gap.error for gap in self.gaps), default=0)
        return (
            f"No node adds an error over {self.tolerance:g} between {self.a} and {self.b}; "
            f"the largest error among {count_text(len(self.gaps), 'tensor')} is {largest:.2g}"
        )


def diff(
    model: Network,
    inputs: Any = None,
    a: str | Mapping[str, Any] = "onnxruntime",
    b: str | Mapping[str, Any] = "auto",
    *,
    tolerance: float | None = None,
) -> Diff:
    """Compare two sides tensor by tensor. Each is a device's name, a dict of `compile`'s options, or a peer's name.

    `tolerance` is the error that a node may add. The default follows the narrowest float type in use.
    """
    sides = Side.of(a), Side.of(b)
    values = host_inputs(model, inputs, {**sides[0].options, **sides[1].options})
    graph = bound_to(model.graph, values, fold=True)
    if tolerance is None:
        tolerance = default_tolerance(graph, sides)
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise ArgumentError(f"tolerance must be a finite number, 0 or more, got {tolerance!r}")
    engines = [side.peer or checked(model.graph, side.options) for side in sides]
    gaps, first = [], None
    for gap, part, given in _gaps(graph, values, engines):
        gaps.append(gap)
        if first is None and gap.own_error > tolerance:
            first = _culprit(part, given, engines, tolerance) or gap.node
    return Diff(sides[0].label, sides[1].label, tolerance, tuple(gaps), first)


def default_tolerance(graph: Graph, sides: Sequence[Side]) -> float:
    types = {str(graph.type(name).dtype) for name in graph.producers} | {"float32"}
    if any(checked(graph, {**side.options, "place": None}).half for side in sides):
        types.add("float16")
    return max(TOLERANCE.get(name, 0) for name in types)


def _culprit(part: Graph, inputs: Mapping[str, Any], engines: Engines, tolerance: float) -> str | None:
    """Among nodes that run as one, the first to part when they run singly. None if only the fused form is at fault."""
    if len(part.nodes) == 1:
        return None
    try:
        gaps = _gaps(replace(part, outputs=tuple(part.producers)), inputs, engines)
        return next((gap.node for gap, _, _ in gaps if gap.own_error > tolerance), None)
    except UnsupportedError:
        return None


class _Run:
    """One side's tensors. tractlab's side runs only as far as they are asked for, so few are held at once."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Any], engine: str | Options) -> None:
        self.values, self._graph, self._engine = dict(inputs), graph, engine
        self.made = set(graph.producers)
        if isinstance(engine, Options):
            self._plan = Plan(graph, engine)
            self._plan.run(inputs)  # steps that wait for data-dependent shapes exist only after a run
            # A tensor may be copied or converted after it is made, and that is checked with it.
            self._last = {name: step for step in self._plan.steps for name in step.outputs}
            self.made &= self._last.keys()

    def start(self, wanted: set[str]) -> None:
        self._wanted = wanted
        if isinstance(self._engine, Options):
            self._walk = self._plan.walk(dict(self.values))
            return
        names = tuple(name for name in self._graph.producers if name in wanted)
        if names:
            model = model_bytes(replace(self._graph, outputs=names))
            translated = self._graph.metadata.get("format") == "TFLite"
            self.values |= zip(names, model_runner(self._engine, model, self.values, None, translated).outputs())

    def __getitem__(self, name: str) -> Any:
        while name not in self.values:
            done = next(self._walk)
            for made in self._wanted.intersection(done.step.outputs):
                if done.step is self._last[made]:
                    self.values[made] = done.read(made)
        return self.values[name]


def _gaps(graph: Graph, inputs: Mapping[str, Any], engines: Engines) -> Iterator[tuple[Gap, Graph, dict[str, Any]]]:
    """Per shared tensor in the file's order: its gap, the nodes behind it, and their inputs on the first side."""
    runs = [_Run(graph, inputs, engine) for engine in engines]
    shared = runs[0].made & runs[1].made
    parts = [_behind(graph, node, shared) for node in graph.nodes if shared.intersection(node.outputs)]
    last_use = {name: part for part in parts for name in (*part.outputs, *part.inputs)}
    for run in runs:
        run.start(shared)
    for part in parts:
        given = [{name: run[name] for name in part.inputs} for run in runs]
        refereed = None
        if not all(same(given[0][name], given[1][name]) for name in part.inputs):
            refereed = list(map(_referee(part), given))
        poisoned = any(differ_in_kind(given[0][name], given[1][name]) for name in part.inputs)
        node = max(part.nodes, key=lambda node: arithmetic(graph, node)) if part.nodes[1:] else part.nodes[0]
        for name in part.outputs:
            a, b = (run[name] for run in runs)
            approximate = graph.producers[name].op == "Sigmoid" and any(isinstance(one, str) for one in engines)
            answers = refereed and [result[name] for result in refereed]
            errors = split_error(a, b, answers, poisoned, _SIGMOID_SCALE if approximate else 0.0)
            names = tuple(member.name for member in part.nodes)
            yield Gap(name, node.name, node.op, names, *errors, not_finite(a), not_finite(b)), part, given[0]
        for run in runs:
            run.values = {name: value for name, value in run.values.items() if last_use.get(name, part) is not part}


def _referee(part: Graph) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """ONNX Runtime where it may run the nodes, since it has no kernels to compile."""
    if any(runner_kind(node, part) != "Library" for node in part.nodes):
        return Plan(part, checked(part, {"device": "cpu", "passes": False})).run
    library = Library(part, threads=1)
    return lambda inputs: dict(zip(part.outputs, library.run([inputs[name] for name in part.inputs])))


def _behind(graph: Graph, node: Node, shared: set[str]) -> Graph:
    nodes = [*ancestors(graph, node.reads, shared), node]
    return piece(graph, nodes, (name for name in node.outputs if name in shared))
