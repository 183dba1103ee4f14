"""What the explorer knows of a model under one set of options. Nothing runs until it is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tractlab.core.errors import ArgumentError
from tractlab.core.graph import UNKNOWN, Graph, Node, TensorType
from tractlab.core.text import count_text, size_text
from tractlab.device import store
from tractlab.device.cache import MemoryCache
from tractlab.measure.cut import bound_to
from tractlab.measure.diff import Diff, diff
from tractlab.measure.profile import Profile, Timed, lane, profile, step_names
from tractlab.measure.sides import checked, host_inputs
from tractlab.measure.timer import time_text
from tractlab.measure.trace import Trace, trace
from tractlab.runtime.network import Network
from tractlab.runtime.steps import Step
from tractlab.views.graph_paint import Paint, by_amount, by_category, by_op
from tractlab.views.graph_scene import Box, Scene, compose, node_box, with_ends

COLORS = ("op", "device", "time", "layout", "memory", "error")

_NAMED_OPS = 3
_MINOR_SHARE = 0.05
_TRACES: MemoryCache[Trace] = MemoryCache(3)
"""A widget outlives its cell, so traces are kept for only the latest few."""


class Drawing(NamedTuple):
    boxes: list[Box]
    types: Mapping[str, TensorType]


@dataclass(frozen=True, eq=False)
class Study:
    model: Network
    inputs: Any
    options: Mapping[str, Any]
    edition: int = field(default_factory=lambda: store.edition)
    """That of the kept tunings which its plans use."""

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.graph.nodes}

    @cached_property
    def values(self) -> dict[str, Any]:
        return host_inputs(self.model, self.inputs, self.options)

    @cached_property
    def steps(self) -> dict[str, Step]:
        steps = [done.step for done in self.model.compile(**self.options).walk(self.values)]
        return dict(zip(step_names(steps), steps))

    @cached_property
    def profile(self) -> Profile:
        return profile(self.model, self.values, **self.options)

    @property
    def trace(self) -> Trace:
        return _TRACES.get(self, lambda: trace(self.model, self.values, **self.options))

    @cached_property
    def diff(self) -> Diff:
        """Against float32 on the CPU, or for that itself against ONNX Runtime."""
        options = checked(self.graph, self.options)
        plain = options.device.name == "cpu" and not options.half and not options.place
        return diff(self.model, self.values, "onnxruntime" if plain else "cpu", self.options)

    @cached_property
    def timed(self) -> dict[str, Timed]:
        """By the name of a step or of a node, the step that it is or that does most of its work."""
        slowest_last = sorted(self.profile.steps, key=lambda timed: timed.seconds)
        by_node = {name: timed for timed in slowest_last for name in timed.shares}
        return by_node | {timed.name: timed for timed in slowest_last}

    @cached_property
    def node_seconds(self) -> dict[str, float]:
        table = self.profile.table("node")
        return dict(zip(table["node"], table["time_us"] / 1e6))

    @cached_property
    def file(self) -> Drawing:
        graph = self.graph
        return Drawing(with_ends([node_box(node, graph) for node in graph.nodes], graph), graph.types)

    @cached_property
    def plan(self) -> Drawing:
        """A copy makes a new version of its tensor, named after the copy. A step links to the version it reads."""
        boxes, versions, on_host = [], dict[object, str](), dict[str, str]()
        types = {**self.graph.types, **self.model.compile(**self.options).prepare(self.values).graph.types}
        for name, step in self.steps.items():
            converted = {step.inputs[0]: step.jobs[0].operands[0]} if step.jobs and not step.nodes else step.tensors
            reads = (versions.get((read, converted.get(read)), on_host.get(read, read)) for read in step.inputs)
            writes = step.outputs if step.nodes else (name,)
            boxes.append(Box(name, self.title(step), _note(step), tuple(reads), writes, step.sources))
            for tensor, version in zip(step.outputs, writes):
                if not (lies := step.tensors.get(tensor)):
                    continue
                types[version], downloaded = TensorType(lies.dtype, lies.shape), step.op == "CopyToHost"
                if not downloaded:
                    versions[tensor, lies] = version
                if downloaded or lies.storage.value == tensor:
                    on_host[tensor] = version
        return Drawing(with_ends(boxes, self.graph, on_host), types)

    def title(self, step: Step) -> str:
        """Its op, then those of the file's nodes that were fused into it."""
        if not step.jobs:
            ops = step.op.split("+")
            return step.op if len(ops) <= _NAMED_OPS else f"{ops[0]}+{len(ops) - 1} more"
        fused = (self.nodes[name].op for name in step.sources if name in self.nodes)
        return "+".join(dict.fromkeys((*step.op.split("+"), *(op for op in fused if op != "Conv"))))

    def drawing(self, showing: str) -> Drawing:
        return self.plan if showing == "plan" else self.file

    def scene(self, showing: str) -> Scene:
        boxes, types = self.drawing(showing)
        return compose(boxes, lambda name: types.get(name, UNKNOWN))

    def paint(self, showing: str, color: str) -> Paint:
        boxes = self.drawing(showing).boxes
        if color == "op":
            return by_op(boxes)
        if color == "time":
            return self._time_paint(boxes, showing)
        if color == "memory":
            types = self.plan.types if showing == "plan" else self._sized.types
            sizes = [sum(types[name].nbytes or 0 for name in box.writes if name in types) or None for box in boxes]
            return by_amount("Size of the outputs", sizes, "purple", size_text)
        if color == "error":
            return self._error_paint(boxes)
        if color not in COLORS:
            raise ArgumentError(f"color must be one of {', '.join(COLORS)}, got {color!r}")
        owners = {name: step for step in self.steps.values() for name in step.sources} | self.steps
        steps = [None if box.end else owners.get(box.name) for box in boxes]
        if color == "layout":
            return by_category("Layout in memory", [step.layout if step else None for step in steps])
        return by_category("Runs on", [lane(step) if step else None for step in steps])

    @property
    def _sized(self) -> Graph:
        if self.inputs is None and not self.options.get("shapes"):
            return self.model.example
        return bound_to(self.graph, self.values, fold=False)

    def _time_paint(self, boxes: list[Box], showing: str) -> Paint:
        seconds = (
            {timed.name: timed.seconds for timed in self.profile.steps} if showing == "plan" else self.node_seconds
        )
        paint = by_amount("Time", [seconds.get(box.name) for box in boxes], "red", time_text)
        for index, box in enumerate(boxes):
            timed = self.timed.get(box.name)
            if not box.end and not seconds.get(box.name):
                paint["tags"][index] = "free"
            elif showing == "file" and timed and timed.step.jobs and timed.shares.get(box.name, 1) < _MINOR_SHARE:
                paint["tags"][index] = "fused"
        return paint

    def _error_paint(self, boxes: list[Box]) -> Paint:
        added: dict[str, float] = {}
        for gap in self.diff.gaps:
            culprit = self.diff.first if self.diff.first in gap.nodes else gap.node
            added[culprit or ""] = max(gap.own_error, added.get(culprit or "", 0))
        errors = [max((added[name] for name in box.members if name in added), default=None) for box in boxes]
        verdict = (
            f"first over {self.diff.tolerance:g} at {self.diff.first}" if self.diff.first else "all within tolerance"
        )
        title = f"Error added, against {self.diff.a} ({verdict})"
        return by_amount(title, errors, "red", lambda e: f"{e:.1e}" if e else "0", least_top=self.diff.tolerance)


def _note(step: Step) -> str:
    if step.runner:
        return f"{step.engine}, {count_text(len(step.sources), 'node')}"
    where = ", ".join(filter(None, (step.device, step.layout, "half" * (step.dtype == "float16"))))
    return where if step.jobs or step.transfer else "no work"
