"""Where two ways of running a model part.

Both sides run as they always do, fusions and all, and are compared at every tensor that both of them make. A referee
then runs the nodes behind that tensor on each side's own inputs. The gap between the referee's two answers is the error
that came in; whatever else separates the sides was added here. The referee's own errors cancel.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.graph import Graph, Node
from tractlab.core.match import TOLERANCE
from tractlab.core.view import Array
from tractlab.measure.cut import ancestors, arithmetic, bound_to, piece
from tractlab.measure.peers import model_bytes, model_runner
from tractlab.measure.result import Result, frame
from tractlab.measure.sides import Side, checked, compile_piece, host_inputs
from tractlab.measure.summary import is_numeric
from tractlab.runtime.network import Network

if TYPE_CHECKING:
    import pandas as pd

_REFEREE = {"device": "cpu", "passes": False}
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
        table = self.table().drop(columns="nodes")
        parting = table.index[table["own_error"] > self.tolerance]
        return table.loc[parting[0] - 2 :].head(8) if len(parting) else table.sort_values("own_error").tail(5)[::-1]

    def _headline(self) -> str:
        if self.first is not None:
            return f"{self.a} and {self.b} part at {self.first!r}, which adds an error over {self.tolerance:g}"
        largest = max((gap.error for gap in self.gaps), default=0)
        return (
            f"No node adds an error over {self.tolerance:g} between {self.a} and {self.b}; "
            f"the largest error among {len(self.gaps)} tensors is {largest:.2g}"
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
    gaps, first = [], None
    for gap, part, given in _gaps(graph, values, sides):
        gaps.append(gap)
        if first is None and gap.own_error > tolerance:
            first = _culprit(part, given, sides, tolerance) or gap.node
    return Diff(sides[0].label, sides[1].label, tolerance, tuple(gaps), first)


def default_tolerance(graph: Graph, sides: Sequence[Side]) -> float:
    types = {str(graph.type(name).dtype) for name in graph.producers} | {"float32"}
    if any(checked(graph, {**side.options, "place": None}).half for side in sides):
        types.add("float16")
    return max(TOLERANCE.get(name, 0) for name in types)


def _culprit(part: Graph, inputs: Mapping[str, Any], sides: tuple[Side, Side], tolerance: float) -> str | None:
    """Among nodes that run as one, the first to part when they run singly. None if only the fused form is at fault."""
    if len(part.nodes) == 1:
        return None
    try:
        gaps = _gaps(replace(part, outputs=tuple(part.producers)), inputs, sides)
        return next((gap.node for gap, _, _ in gaps if gap.own_error > tolerance), None)
    except UnsupportedError:
        return None


class _Run:
    """One side's tensors. tractlab's side runs only as far as they are asked for, so few are held at once."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Any], side: Side) -> None:
        self.values, self._graph, self._side = dict(inputs), graph, side
        self.made = set(graph.producers)
        if not side.peer:
            self._plan = compile_piece(graph, side.options)
            self._plan.run(inputs)  # steps that wait for data-dependent shapes exist only after a run
            # A tensor may be copied or converted after it is made, and that is checked with it.
            self._last = {name: step for step in self._plan.steps for name in step.outputs}
            self.made &= self._last.keys()

    def start(self, wanted: set[str]) -> None:
        self._wanted = wanted
        if not self._side.peer:
            self._walk = self._plan.walk(dict(self.values))
            return
        names = tuple(name for name in self._graph.producers if name in wanted)
        if names:
            model = model_bytes(replace(self._graph, outputs=names))
            self.values |= zip(names, model_runner(self._side.peer, model, self.values).outputs())

    def __getitem__(self, name: str) -> Any:
        while name not in self.values:
            done = next(self._walk)
            for made in self._wanted.intersection(done.step.outputs):
                if done.step is self._last[made]:
                    self.values[made] = done.read(made)
        return self.values[name]


def _gaps(
    graph: Graph, inputs: Mapping[str, Any], sides: tuple[Side, Side]
) -> Iterator[tuple[Gap, Graph, dict[str, Any]]]:
    """Per shared tensor in the file's order: its gap, the nodes behind it, and their inputs on the first side."""
    runs = [_Run(graph, inputs, side) for side in sides]
    shared = runs[0].made & runs[1].made
    parts = [_behind(graph, node, shared) for node in graph.nodes if shared.intersection(node.outputs)]
    last_use = {name: part for part in parts for name in (*part.outputs, *part.inputs)}
    for run in runs:
        run.start(shared)
    for part in parts:
        given = [{name: run[name] for name in part.inputs} for run in runs]
        refereed = None
        if not all(_same(given[0][name], given[1][name]) for name in part.inputs):
            refereed = list(map(compile_piece(part, _REFEREE).run, given))
        poisoned = any(_differ_in_kind(given[0][name], given[1][name]) for name in part.inputs)
        node = max(part.nodes, key=lambda node: arithmetic(graph, node))
        for name in part.outputs:
            a, b = (run[name] for run in runs)
            approximate = graph.producers[name].op == "Sigmoid" and any(side.peer for side in sides)
            answers = refereed and [result[name] for result in refereed]
            errors = _errors(a, b, answers, poisoned, _SIGMOID_SCALE if approximate else 0.0)
            names = tuple(member.name for member in part.nodes)
            yield Gap(name, node.name, node.op, names, *errors, _not_finite(a), _not_finite(b)), part, given[0]
        for run in runs:
            run.values = {name: value for name, value in run.values.items() if last_use.get(name, part) is not part}


def _behind(graph: Graph, node: Node, shared: set[str]) -> Graph:
    nodes = [*ancestors(graph, node.reads, shared), node]
    return piece(graph, nodes, (name for name in node.outputs if name in shared))


def _errors(
    a: Any, b: Any, refereed: Sequence[Any] | None, poisoned: bool, least: float
) -> tuple[float, float, float, float]:
    """The whole, own and inherited error, and the scale. `refereed` is None if both sides had the same inputs."""
    together = [a, b, *(refereed or ())]
    if not all(is_numeric(value) and value.shape == a.shape for value in together):
        error, came_in = (0.0 if _same(*pair) else math.inf for pair in ((a, b), refereed or (a, a)))
        return error, 0.0 if came_in else error, came_in, math.nan
    a, b, *wide = (value.astype(np.float64) for value in together)
    scale = float(np.abs(a).max(initial=least, where=np.isfinite(a)))
    whole = own = _distance(a, b)
    inherited = _distance(*wide) if wide else np.zeros(())
    if wide:
        with np.errstate(invalid="ignore", over="ignore"):
            residue = np.abs((b - a) - (wide[1] - wide[0]))
        explained = poisoned | np.isinf(inherited)
        own = np.where(np.isfinite(residue), residue, np.where(explained, 0, whole))
    error, added, carried = (float(part.max(initial=0)) / (scale or 1) for part in (whole, own, inherited))
    return error, added, carried, scale


def _distance(a: Array, b: Array) -> Array:
    """NaN matches only NaN, and an infinity only itself."""
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return np.array_equal(a, b, equal_nan=is_numeric(a) and is_numeric(b) and a.dtype.kind == "f")


def _differ_in_kind(a: Any, b: Any) -> bool:
    """Whether one has a NaN or an inf where the other has not."""
    return bool(_not_finite(a) or _not_finite(b)) and not np.array_equal(np.isfinite(a), np.isfinite(b))


def _not_finite(value: Any) -> int:
    return int(value.size - np.count_nonzero(np.isfinite(value))) if is_numeric(value) else 0
