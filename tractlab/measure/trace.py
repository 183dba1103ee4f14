"""Every tensor of one run, under its name in the file."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.graph import Graph, Node
from tractlab.core.text import dims, frame, size_text
from tractlab.measure.cut import KEPT_BYTES, tensor_named
from tractlab.measure.receptive import receptive_field
from tractlab.measure.result import Result
from tractlab.measure.sides import checked, host_inputs
from tractlab.measure.stretches import Stretch, stretches
from tractlab.measure.summary import summarise
from tractlab.runtime.inputs import gather
from tractlab.runtime.network import Network
from tractlab.runtime.options import Options

if TYPE_CHECKING:
    import pandas as pd


class Visit(NamedTuple):
    """A node, with the values that it read and wrote."""

    node: Node
    inputs: dict[str, Any]
    outputs: dict[str, Any]

    def __repr__(self) -> str:
        made = ", ".join(f"{name!r}: {dims(np.shape(value))}" for name, value in self.outputs.items())
        return f"<{self.node} -> {made}>"


class Trace(Result, Mapping[str, Any]):
    """Maps tensor names to read-only arrays. A node's name gives its first output, and a weight's name the weight.

    The nodes run only as far as a tensor that is asked for. Up to `max_bytes` of tensors are kept, and any other is
    computed again.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Any], options: Options, max_bytes: int) -> None:
        self._file, self._options, self._max_bytes = graph, options, max_bytes
        self._given = {name: _frozen(copy.deepcopy(value)) for name, value in inputs.items()}
        self.graph, self._stretches = stretches(graph, self._given, options, max_bytes // 2)
        self._names = dict.fromkeys((*self.graph.inputs, *self.graph.producers))
        self._kept: dict[str, Any] = {}
        self._lock = threading.Lock()

    def steps(self) -> Iterator[Visit]:
        """Step through the nodes in the file's order."""
        graph, live = self.graph, dict(self._given)
        last_reader = {name: readers[-1].name for name, readers in graph.consumers.items()}
        for stretch in self._stretches:
            live |= self._run(stretch, live)
            for node in stretch.graph.nodes:
                read = {name: live[name] if name in live else graph.constants[name] for name in node.reads}
                yield Visit(node, read, {name: live[name] for name in node.outputs if name})
                for name in (*node.reads, *node.outputs):
                    if last_reader.get(name, node.name) == node.name:
                        live.pop(name, None)

    def replace(self, name: str, value: Any) -> Trace:
        """The trace of a run in which this tensor has another value. Whatever depends on it is computed from that."""
        name = tensor_named(self.graph, name)
        slot = replace(self.graph, inputs=(name,), types={name: self.graph.type(name)}, constants={})
        given = self._given | gather(slot, {name: value})
        graph = self._file
        if name in graph.constants:
            graph = replace(graph, constants={**graph.constants, name: _frozen(np.array(given.pop(name)))})
        return Trace(graph, given, self._options, self._max_bytes)

    @property
    def outputs(self) -> dict[str, Any]:
        """The model's outputs."""
        return {name: self[name] for name in self.graph.outputs}

    def receptive_field(self, name: str, position: Sequence[int | None] | None = None) -> dict[str, tuple[slice, ...]]:
        """Per input, the slices that hold everything that can reach one element of a tensor.

        `position` may give only the last axes, such as `(row, column)`. The default is the middle element.
        """
        return receptive_field(self.graph, tensor_named(self.graph, name), position)

    def table(self) -> "pd.DataFrame":
        """Per tensor: the node that makes it, its type, statistics of its finite values, and counts of NaN and inf."""
        return frame(self._rows)

    def __getitem__(self, name: str) -> Any:
        name = tensor_named(self.graph, name)
        for known in (self._given, self.graph.constants):
            if name in known:
                return known[name]
        with self._lock:
            if name in self._kept:
                return self._kept[name]
        return next(visit.outputs[name] for visit in self.steps() if name in visit.outputs)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._names)

    def _preview(self) -> "pd.DataFrame":
        table = self.table()
        return table[[*table.columns.drop("node"), "node"]]

    def _headline(self) -> str:
        odd = next((row for row in self._rows if row["nan"] or row["inf"]), None)
        verdict = f"NaN or inf first appears in {odd['tensor']!r}" if odd else "no NaN or inf"
        kept = size_text(sum(map(_nbytes, self._kept.values())))
        return f"Trace of {self.graph.name}: {len(self)} tensors, {kept} kept, {verdict}"

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        made = (pair for visit in self.steps() for pair in visit.outputs.items())
        return [self._row(*pair) for pair in chain(((name, self[name]) for name in self.graph.inputs), made)]

    def _row(self, name: str, value: Any) -> dict[str, Any]:
        node, is_array = self.graph.producers.get(name), isinstance(value, np.ndarray)
        return {
            "tensor": name,
            "node": node.name if node else "",
            "op": node.op if node else "input",
            "shape": dims(value.shape) if is_array else "",
            "dtype": str(value.dtype) if is_array else type(value).__name__,
            **summarise(value)._asdict(),
        }

    def _run(self, stretch: Stretch, live: Mapping[str, Any]) -> dict[str, Any]:
        names = stretch.graph.outputs
        with self._lock:
            if all(name in self._kept for name in names):
                return {name: self._kept[name] for name in names}
        results = stretch.plan.run({name: live[name] for name in stretch.graph.inputs})
        values = {name: _frozen(value) for name, value in results.items()}
        with self._lock:
            self._kept = {name: value for name, value in self._kept.items() if name not in values} | values
            excess = sum(map(_nbytes, self._kept.values())) - self._max_bytes
            while excess > 0:
                excess -= _nbytes(self._kept.pop(next(iter(self._kept))))
        return values


def trace(model: Network, inputs: Any = None, *, max_bytes: int = KEPT_BYTES, **options: Any) -> Trace:
    if not (isinstance(max_bytes, int | float) and max_bytes >= 0):
        raise ArgumentError(f"max_bytes must be a number, 0 or more, got {max_bytes!r}")
    return Trace(model.graph, host_inputs(model, inputs, options), checked(model.graph, options), int(max_bytes))


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value


def _nbytes(value: Any) -> int:
    return sum(map(_nbytes, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)
