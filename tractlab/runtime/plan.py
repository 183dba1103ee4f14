"""A compiled model as people see it."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tractlab.core.graph import Graph
from tractlab.core.text import card, frame, size_text
from tractlab.runtime.compiler import Compiler, unfolded
from tractlab.runtime.execution import Executed
from tractlab.runtime.inputs import gather
from tractlab.runtime.operands import hand_back, receive
from tractlab.runtime.options import Options
from tractlab.runtime.schedule import Schedule
from tractlab.runtime.seeded import seeded
from tractlab.runtime.steps import Step

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("op", "nodes", "device", "engine", "layout", "reason")
_HOSTED = (np.ndarray, list, dict, type(None))


class Plan:
    """A model compiled for a device. Threads may share it.

    Where the model leaves sizes open, it compiles for each new input shape, and its tables describe the latest.
    Before any run they describe the shapes of seeded inputs.
    """

    def __init__(self, graph: Graph, options: Options) -> None:
        self.options, self._source, self._compiler = options, graph, Compiler(graph, options)
        types = {name: graph.type(name) for name in graph.inputs}
        if all(known.static is not None for known in types.values()):
            self._compiler.schedule(types)

    def run(self, inputs: Any = None) -> dict[str, Any]:
        """The outputs by name, in the graph's order. If an input is on a GPU, those made on one stay there."""
        values = gather(self._source, inputs)
        for value in values.values():
            if not isinstance(value, _HOSTED):
                return self._run_resident(values, value)
        return dict(zip(self._source.outputs, self._compiler.schedule_for_run(values).run(values)))

    def _run_resident(self, values: dict[str, Any], example: Any) -> dict[str, Any]:
        values = {name: value if isinstance(value, _HOSTED) else receive(value) for name, value in values.items()}
        results = self._compiler.schedule(values).run(values, resident=True)
        results = [result if isinstance(result, _HOSTED) else hand_back(result, example) for result in results]
        return dict(zip(self._source.outputs, results))

    def prepare(self, inputs: Any = None) -> Plan:
        """Compile for inputs like these now, so that the tables describe them."""
        self._compiler.schedule(on_host(self._source, inputs))
        return self

    def walk(self, inputs: Any = None) -> Iterator[Executed]:
        """Run one step at a time."""
        return self._compiler.walk(list(on_host(self._source, inputs).values()))

    @property
    def _schedule(self) -> Schedule:
        return self._compiler.latest or self._compiler.schedule(on_host(self._source, None))

    @property
    def graph(self) -> Graph:
        """The graph after the passes."""
        return self._schedule.graph

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(unfolded(self._schedule.steps))

    @property
    def peak_bytes(self) -> dict[str, int]:
        """Per device, the working memory of one run. Weights and the arrays passed in and out are apart from it."""
        return self._schedule.peak_bytes

    def table(self) -> "pd.DataFrame":
        """Per step: its op, the file's nodes that it runs, its device, engine and layout, and why it is there."""
        return frame([step_row(step) for step in self.steps], COLUMNS)

    def transfers(self) -> "pd.DataFrame":
        """Per copy between host and device: the tensor, the direction, its bytes and its cause."""
        rows = [
            (s.outputs[0], f"host to {s.device}" if s.transfer.upward else f"{s.device} to host", s.nbytes, s.reason)
            for s in self.steps
            if s.transfer
        ]
        return frame(rows, ("tensor", "direction", "bytes", "cause"))

    def changes(self) -> "pd.DataFrame":
        """Per pass: the number of nodes before and after, and the file's nodes that it rewrote or removed."""
        rows = [(change.name, change.before, change.after, change.nodes) for change in self._schedule.changes]
        return frame(rows, ("pass", "nodes_before", "nodes_after", "changed"))

    def _facts(self) -> dict[str, object]:
        if not self._compiler.latest:
            return {"steps": "compiled at the first run, since the model leaves sizes open"}
        steps = self.steps
        engines = Counter(f"{step.engine} on {step.device}" for step in steps if step.nodes)
        return {
            "steps": ", ".join(f"{count} by {engine}" for engine, count in engines.items()) or "none",
            "transfers": sum(step.transfer is not None for step in steps),
            "working memory": size_text(sum(self.peak_bytes.values())),
        }

    def __repr__(self) -> str:
        facts = "; ".join(f"{name}: {fact}" for name, fact in self._facts().items())
        return f"<Plan of {self._source.name!r} for {self.options.device.name}; {facts}>"

    def _repr_html_(self) -> str:
        summary = card(f"Plan of {self._source.name} for {self.options.device.name}", self._facts())
        return summary + (self.table().to_html(max_rows=12, notebook=True) if self._compiler.latest else "")


def on_host(graph: Graph, inputs: Any) -> dict[str, Any]:
    """The inputs by name as host values, or seeded ones for None."""
    values = seeded(graph) if inputs is None else gather(graph, inputs)
    return {name: value if isinstance(value, _HOSTED) else receive(value).numpy() for name, value in values.items()}


def step_row(step: Step) -> tuple[Any, ...]:
    """A step under `COLUMNS`."""
    return step.op, step.sources, step.device, step.engine, step.layout, step.reason
