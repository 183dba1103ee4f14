"""Compiles a graph once per set of input shapes, and opens the nodes that run on the host."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tractlab.core.errors import ModelError, blame
from tractlab.core.graph import Graph, Node, TensorType
from tractlab.device.cache import MemoryCache
from tractlab.device.library import Library
from tractlab.ops.base import Site
from tractlab.ops.registry import evaluate
from tractlab.passes.bind import bind
from tractlab.passes.dead import drop_dead
from tractlab.passes.fallbacks import runner_kind, wrapper
from tractlab.passes.pipeline import NAMES
from tractlab.runtime.control import Control
from tractlab.runtime.execution import Executed
from tractlab.runtime.options import Options
from tractlab.runtime.schedule import Schedule
from tractlab.runtime.sharing import Sessions
from tractlab.runtime.steps import Runner, Step

MAX_SCHEDULES = 8
"""How many input shapes a plan keeps compiled."""
PATIENCE = 3
"""How many shapes a large plan compiles at first sight, and how often a later one must occur in the last few runs."""

LARGE = 50
"""The kernel calls from which compiling takes as long as dozens of runs."""

MAX_DEPTH = 64
"""How many times over the rest of a graph may wait for a shape."""


class Compiler:
    """A graph under fixed options. The values of the inputs named in `operands` count as part of the shapes."""

    engine = "tractlab"

    def __init__(self, graph: Graph, options: Options, operands: Collection[str] = (), depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise ModelError(f"more than {MAX_DEPTH} ops in a row wait for shapes that depend on data")
        self.graph, self.options, self.depth = graph, options, depth
        self.operands = [name for name in graph.inputs if name in operands]
        self.latest: Schedule | None = None
        self._schedules: MemoryCache[Schedule] = MemoryCache(MAX_SCHEDULES)
        self._for_any_shape: Schedule | None = None
        self._compiled: tuple[Hashable, ...] = ()
        self._recent: tuple[Hashable, ...] = ()
        self._sized: Schedule | None = None

    def schedule(self, values: Mapping[str, Any]) -> Schedule:
        """The schedule for inputs like these, which need only a shape and a type. Sequences have neither."""
        key = self._key(values)
        self.latest = schedule = self._schedules.get(key, lambda: self._compile(values))
        if schedule is not self._sized:
            self._sized, self._compiled = schedule, (*(k for k in self._compiled if k != key), key)[-MAX_SCHEDULES:]
        return schedule

    def schedule_for_run(self, values: Mapping[str, Any]) -> Schedule:
        """Where nearly every run has a new shape, as with speech, a library runs those that do not recur."""
        if len(self._compiled) >= PATIENCE and self._sized:
            key = self._key(values)
            self._recent = (*self._recent[-MAX_SCHEDULES:], key)
            rare = key not in self._compiled and self._recent.count(key) < PATIENCE
            if rare and sum(len(step.jobs) for step in unfolded(self._sized.steps)) >= LARGE and self._stopgap:
                self.latest = self._stopgap
                return self._stopgap
        return self.schedule(values)

    def _key(self, values: Mapping[str, Any]) -> Hashable:
        key = [(getattr(value, "shape", None), getattr(value, "dtype", None)) for value in values.values()]
        return (*key, *[values[name].tobytes() for name in self.operands])

    @cached_property
    def _stopgap(self) -> Schedule | None:
        """None where a person has said how the model is to run."""
        options = self.options
        chosen = options.half or options.place or options.layout != "auto" or options.passes != frozenset(NAMES)
        if chosen or options.device.name != "cpu":
            return None
        return self._in_library("its input shape keeps changing; one that recurs, or is given to prepare, is compiled")

    @cached_property
    def _sessions(self) -> Sessions:
        return Sessions(bind(self.options.applied_to(self.graph)), self.options.threads)

    def _compile(self, values: Mapping[str, Any]) -> Schedule:
        """The first shape gets sessions of its own, since most plans see no other and a library gains from sizes."""
        first = self.latest is None
        if self._sized and not self._for_any_shape:
            self._for_any_shape = self._left_to_library(self._sized)
        if self._for_any_shape:
            return self._for_any_shape
        given = {
            name: TensorType(value.dtype, value.shape)
            for name, value in values.items()
            if hasattr(value, "shape") and not self.graph.type(name).container
        }
        graph = self.options.applied_to(replace(self.graph, types={**self.graph.types, **given}))
        bound = bind(graph, values={name: values[name] for name in self.operands})
        return Schedule(graph, bound, self.options, partial(self._runner, first=first))

    def _left_to_library(self, schedule: Schedule) -> Schedule | None:
        """The graph as one library node, if a library ran it all at one size and may at any, as with a transformer."""
        wrappers = [node for step in schedule.steps if step.runner for node in step.nodes]
        if len(schedule.steps) != 1 or [node.op for node in wrappers] != ["Library"]:
            return None
        return self._in_library(wrappers[0].attributes["reason"])

    def _in_library(self, reason: str) -> Schedule | None:
        """One library step for every shape, unless a node may not run there."""
        graph = drop_dead(self._sessions.graph) if "drop_dead" in self.options.passes else self._sessions.graph
        if "group_fallbacks" not in self.options.passes or any(runner_kind(n, graph) != "Library" for n in graph.nodes):
            return None
        whole = replace(graph, nodes=(wrapper("Library", graph, graph.nodes, reason),))
        return Schedule(self.graph, whole, self.options, partial(self._runner, first=True))

    def _runner(self, node: Node, first: bool) -> Runner:
        graph: Graph = node.attributes["graph"]
        if node.op == "Deferred":
            return Compiler(graph, self.options, node.attributes["operands"], self.depth + 1)
        if node.op == "Control":
            return Control(graph, lambda body: Compiler(body, self.options, (), self.depth + 1))
        if node.op == "Reference":
            return _Reference(graph)
        alone = not self.depth and {*node.inputs} <= {*self.graph.inputs} and self.graph.results <= {*node.outputs}
        return Library(graph, self.options.threads, alone) if first else self._sessions.runner(graph)

    def run(self, values: Sequence[Any]) -> list[Any]:
        """The outputs for inputs that are already right, both in the graph's order."""
        named = dict(zip(self.graph.inputs, values))
        return self.schedule_for_run(named).run(named)

    def walk(self, values: Sequence[Any]) -> Iterator[Executed]:
        named = dict(zip(self.graph.inputs, values))
        return self.schedule(named).walk(named)


def unfolded(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, with those that were planned during the latest run in place of the step that waited for them."""
    for step in steps:
        if isinstance(step.runner, Compiler) and step.runner.latest:
            yield from unfolded(step.runner.latest.steps)
        else:
            yield step


class _Reference:
    """One pool or Slice in NumPy, for a type or rank that has no kernel."""

    engine = "numpy"

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, values: Sequence[Any]) -> Sequence[Any]:
        graph, (node,) = self.graph, self.graph.nodes
        with blame(node):
            results = evaluate(Site(node, {}, {**graph.constants, **dict(zip(graph.inputs, values))}, graph.opset))
            if results is None:
                raise ModelError(f"it cannot run on {graph.type(node.inputs[0])}")
        by_name = dict(zip(node.outputs, results))
        return [np.array(by_name[name], order="C") for name in graph.outputs]
