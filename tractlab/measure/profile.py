"""Where the time of a run goes: by step, by the file's nodes, by op, and by kind of work."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.graph import Graph
from tractlab.core.text import count_text, frame
from tractlab.measure.cut import arithmetic, bound_to
from tractlab.measure.files import writing
from tractlab.measure.peers import unfused_profile
from tractlab.measure.result import Result
from tractlab.measure.sides import host_inputs
from tractlab.measure.timer import SelfTimed, Timing, race, time_text
from tractlab.runtime.execution import Executed
from tractlab.runtime.network import Network
from tractlab.runtime.plan import COLUMNS, step_row
from tractlab.runtime.steps import Step

if TYPE_CHECKING:
    import pandas as pd

    from tractlab.measure.charts import Chart

_PREVIEWED = 10
_NEAR = 0.1
"""Steps that add up to within this share of a plain run need no explanation."""
_UNSTEADY = 0.3
_ENOUGH_WALKS = 200

_KINDS = {
    "kernels": "tractlab's own kernels",
    "fallbacks": "steps that a library ran",
    "transfers": "copies between host and device",
    "conversions": "changes of layout or type that the plan added",
}


@dataclass(frozen=True)
class Timed:
    """A step with its time. `shares` divides that among the file's nodes that it runs."""

    name: str
    step: Step
    timing: Timing
    shares: Mapping[str, float]
    flops: int
    nbytes: int

    @cached_property
    def seconds(self) -> float:
        return self.timing.median

    @property
    def kind(self) -> str:
        if self.step.nodes:
            return "fallbacks" if self.step.runner else "kernels"
        return "transfers" if self.step.transfer else "conversions"


@dataclass(frozen=True, repr=False, eq=False)
class Profile(Result):
    """Each step timed alone, in turns with `run`, the plain run."""

    graph: Graph
    steps: tuple[Timed, ...]
    run: Timing
    threads: int | None

    @property
    def total(self) -> float:
        """The seconds of all steps together."""
        return sum(timed.seconds for timed in self.steps)

    def table(self, by: str = "step") -> "pd.DataFrame":
        """Times by `"step"` of the plan, `"node"` of the file, `"op"`, or `"kind"` of work.

        A step that runs several nodes is divided among them by their arithmetic, or for ONNX Runtime by its profiler.
        """
        tables = {"step": self._by_step, "node": self._by_node, "op": self._by_op, "kind": self._by_kind}
        if by not in tables:
            raise ArgumentError(f"by must be one of {', '.join(map(repr, tables))}, got {by!r}")
        table = tables[by]()
        return table.assign(share=table["time_us"] / (1e6 * self.total or math.nan))

    def parts(self) -> list[tuple[str, str, float]]:
        """The name, op and seconds of each step that takes time. A library's step is divided into its nodes."""
        ops, parts = {node.name: node.op for node in self.graph.nodes}, []
        for timed in self.steps:
            if timed.step.runner:
                parts += [(name, ops.get(name, ""), share * timed.seconds) for name, share in timed.shares.items()]
            else:
                parts.append((timed.name, timed.step.op, timed.seconds))
        return [part for part in parts if part[2]]

    def overheads(self) -> "pd.DataFrame":
        """The cost of each copy, and of each step that is not on the device that was asked for, with the reason."""
        table = self.table()
        return table.loc[table["reason"] != "", ["op", "nodes", "device", "engine", "time_us", "share", "reason"]]

    def plot(self, top: int = 12) -> "Chart":
        """Time by op, beside the `top` slowest parts."""
        from tractlab.measure.charts import time_bars

        if not (isinstance(top, int) and top > 0):
            raise ArgumentError(f"top must be a whole number of 1 or more, got {top!r}")
        return time_bars(self, top)

    def timeline(self) -> "Chart":
        """The steps in order, in a lane for each device and engine."""
        from tractlab.measure.charts import timeline

        return timeline(self)

    def roofline(self) -> "Chart":
        """Each kernel's speed against its arithmetic per byte, under roofs measured on its device."""
        from tractlab.measure.charts import roofline

        return roofline(self)

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Write the steps end to end in Chrome's trace format, for Perfetto or chrome://tracing."""
        lanes = list(dict.fromkeys(lane(timed.step) for timed in self.steps))
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": 0, "tid": index, "args": {"name": name}}
            for index, name in enumerate(lanes)
        ]
        start = 0.0
        for timed in self.steps:
            where = {"pid": 0, "tid": lanes.index(lane(timed.step)), "ts": start, "dur": 1e6 * timed.seconds}
            details = dict(zip(COLUMNS, step_row(timed.step)))
            events.append({"ph": "X", "name": timed.name, "cat": timed.step.op, **where, "args": details})
            start += 1e6 * timed.seconds
        with writing(path, ".json") as file:
            file.write_text(json.dumps({"traceEvents": events}), "utf-8")

    @property
    def explanation(self) -> str:
        """Why the plain run differs from the sum of the steps."""
        on_gpu = any(timed.step.device != "cpu" for timed in self.steps)
        if self.run.spread > _UNSTEADY * self.run.median:
            return "the times were unsteady; stop other programs and measure again"
        if self.run.median >= self.total:
            return "a plain run also checks inputs and makes outputs" + ", launches and waits for the device" * on_gpu
        if on_gpu:
            return "a step timed alone pays for its own launch; in a plain run, launches queue up and branches overlap"
        return "a step timed alone pays for its own call and for waking threads; a plain run pays once"

    def _by_step(self) -> "pd.DataFrame":
        rows = [
            (
                *step_row(timed.step),
                1e6 * timed.seconds,
                1e6 * timed.timing.spread,
                *(
                    work / timed.seconds / 1e9 if work and timed.seconds else math.nan
                    for work in (timed.flops, timed.nbytes)
                ),
            )
            for timed in self.steps
        ]
        return frame(rows, columns=[*COLUMNS, "time_us", "spread_us", "gflops", "gb_per_s"])

    def _by_node(self) -> "pd.DataFrame":
        seconds: dict[str, float] = {}
        main: dict[str, Timed] = {}
        for timed in sorted(self.steps, key=lambda timed: timed.seconds):
            for name, share in timed.shares.items():
                seconds[name], main[name] = seconds.get(name, 0) + share * timed.seconds, timed
        rows = [
            (node.name, node.op, home.name, home.step.device, home.step.engine, 1e6 * seconds[node.name])
            if (home := main.get(node.name))
            else (node.name, node.op, "", "", "", 0.0)
            for node in self.graph.nodes
        ]
        return frame(rows, columns=["node", "op", "step", "device", "engine", "time_us"])

    def _by_op(self) -> "pd.DataFrame":
        copies = [(timed.step.op, 1e6 * timed.seconds) for timed in self.steps if not timed.step.nodes]
        nodes = self._by_node()
        rows = frame([*zip(nodes["op"], nodes["time_us"]), *copies], columns=["op", "time_us"])
        totals = rows.groupby("op", as_index=False).agg(count=("op", "size"), time_us=("time_us", "sum"))
        return totals.sort_values("time_us", ascending=False, ignore_index=True)

    def _by_kind(self) -> "pd.DataFrame":
        counts = Counter(timed.kind for timed in self.steps)
        rows = [
            (kind, counts[kind], 1e6 * sum(timed.seconds for timed in self.steps if timed.kind == kind), note)
            for kind, note in _KINDS.items()
        ]
        rows.append(("rest of a plain run", 0, 1e6 * (self.run.median - self.total), self.explanation))
        return frame(rows, columns=["kind", "steps", "time_us", "note"])

    def _preview(self) -> "pd.DataFrame":
        """The slowest steps, or the slowest nodes where one library step hides many of them."""
        if any(timed.step.runner and len(timed.shares) > _PREVIEWED for timed in self.steps):
            table = self.table("node").drop(columns="step")
        else:
            table = self.table().assign(nodes=[timed.name for timed in self.steps]).rename(columns={"nodes": "step"})
            table = table.drop(columns=["reason", "spread_us"])
        return table.sort_values("time_us", ascending=False).head(_PREVIEWED)

    def _headline(self) -> str:
        devices = " and ".join(dict.fromkeys(timed.step.device for timed in self.steps))
        near = abs(self.total - self.run.median) < _NEAR * self.run.median
        return (
            f"{self.graph.name} on {devices or 'the host'}: {time_text(self.run.median)} a run, and "
            f"{time_text(self.total)} as {count_text(len(self.steps), 'step')} timed alone"
            f"{'' if near else f' ({self.explanation})'}. The slowest:"
        )


def profile(model: Network, inputs: Any = None, *, budget: float | None = None, **options: Any) -> Profile:
    values = host_inputs(model, inputs, options)
    plan, sized = model.compile(**options), bound_to(model.graph, values, fold=False)
    work = {node.name: arithmetic(sized, node) for node in sized.nodes}
    warmed = [(done.step, _shares(done, work, plan.options.threads)) for done in plan.walk(values)]
    walks: list[list[float]] = []

    def walk() -> float:
        walks.append([done.seconds for done in plan.walk(values)])
        return sum(walks[-1])

    if budget is None:
        budget = min(1.0, max(0.1, _ENOUGH_WALKS * walk()))
    timings = race({"steps": SelfTimed(walk), "run": partial(plan.run, values)}, budget)
    names = step_names([step for step, _ in warmed])
    steps = (
        Timed(name, step, Timing(samples), shares, *_work(step, sized, work))
        for name, (step, shares), samples in zip(names, warmed, zip(*walks[1:]))
    )
    return Profile(sized, tuple(steps), timings["run"], plan.options.threads)


def step_names(steps: Sequence[Step]) -> list[str]:
    """A unique name for each step: that of its node, or for a copy what it does."""
    seen: Counter[str] = Counter()
    names = []
    for step in steps:
        name = step.nodes[0].name if step.nodes else f"{step.op}({step.outputs[0]})"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def lane(step: Step) -> str:
    """Who is busy during a step: a device, a library, or the link between host and device."""
    return "transfers" if step.transfer else step.engine if step.runner else step.device


def _work(step: Step, graph: Graph, work: Mapping[str, int]) -> tuple[int, int]:
    """FLOPs and bytes. For a library they are the least it can do, from what is known of its nodes."""
    if not step.runner:
        return step.flops, step.nbytes
    tensors = (*step.inputs, *step.outputs, *step.nodes[0].attributes["graph"].constants)
    return sum(work.get(name, 0) for name in step.sources), sum(graph.type(name).nbytes or 0 for name in tensors)


def _shares(done: Executed, work: Mapping[str, int], threads: int | None) -> dict[str, float]:
    step = done.step
    weights: dict[str, float] = {name: work.get(name, 0) for name in step.sources}
    if step.engine == "onnxruntime" and len(weights) > 1:
        with suppress(UnsupportedError):
            inputs = {name: done.read(name) for name in step.inputs}
            rows = {
                row.node: row.seconds for row in unfused_profile(step.nodes[0].attributes["graph"], inputs, threads)
            }
            weights = {name: rows.get(name, 0) for name in weights}
    total = sum(weights.values())
    return {name: weight / total if total else 1 / len(weights) for name, weight in weights.items()}
