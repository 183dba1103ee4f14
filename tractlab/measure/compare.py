"""Devices, options and peers side by side, timed in turns and checked for equal answers."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.match import TOLERANCE, mismatch
from tractlab.core.text import frame
from tractlab.device.registry import available_devices
from tractlab.measure.compare_pool import pool_input, pool_side
from tractlab.measure.cut import bound_to
from tractlab.measure.diff import default_tolerance
from tractlab.measure.peers import MODEL_PEERS, PEERS, NodeTime, Runner, installed, model_bytes, model_runner
from tractlab.measure.profile import profile
from tractlab.measure.result import Result
from tractlab.measure.sides import Side, host_inputs
from tractlab.measure.timer import Timing, leaders, race, time_text
from tractlab.ops.poolspec import PoolSpec
from tractlab.runtime.network import ModelNode, Network, pool_and_shape

if TYPE_CHECKING:
    import pandas as pd

    from tractlab.measure.charts import Chart

_CLOSE = 1.15
_ROUNDINGS = 5
"""Through a whole model, narrow floats gather a few times the error that one node may add."""


@dataclass(frozen=True)
class Entry:
    """`runner` is None if the side cannot run this. `note` then says why, and otherwise how its answer differs."""

    side: str
    runner: Runner | None
    first_call: float
    note: str


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    subject: str
    entries: tuple[Entry, ...]
    timings: Mapping[str, Timing]

    @property
    def fastest(self) -> list[str]:
        """The fastest side whose answer agrees, then those that tie with it."""
        return leaders({entry.side: self.timings[entry.side] for entry in self.entries if not entry.note})

    def table(self, by: str = "side") -> "pd.DataFrame":
        """Per side: its time with a 95% interval, its ratio to the fastest, and whether its answer agrees.

        `by="node"` profiles each side that has a profiler. A peer's rows bear its own names for the nodes.
        """
        if by == "node":
            nodes = [(entry.side, row) for entry in self.entries if entry.runner for row in entry.runner.profile()]
            rows = [(side, row.node, row.op, 1e6 * row.seconds) for side, row in nodes]
            return frame(rows, columns=["side", "node", "op", "time_us"])
        if by != "side":
            raise ArgumentError(f"by must be 'side' or 'node', got {by!r}")
        columns = ["side", "time_us", "low_us", "high_us", "ratio", "verdict", "agrees", "first_call_ms", "note"]
        return frame(map(self._row, self.entries), columns=columns)

    def plot(self) -> "Chart":
        from tractlab.measure.charts import race_bars

        return race_bars(self)

    def _row(self, entry: Entry) -> tuple[Any, ...]:
        if entry.runner is None:
            return entry.side, *[math.nan] * 4, "cannot run", False, math.nan, entry.note
        timing, best = self.timings[entry.side], self.fastest
        ratio = timing.over(self.timings[best[0]]).median if best else math.nan
        verdict = f"{ratio:.3g}x the time"
        if entry.side in best:
            verdict = "fastest" if len(best) == 1 else "too noisy to tell" if self._noisy else "tie"
        times = (1e6 * seconds for seconds in (timing.median, *timing.interval))
        return entry.side, *times, ratio, verdict, not entry.note, 1e3 * entry.first_call, entry.note

    @property
    def _noisy(self) -> bool:
        """Whether sides tie only because their times were unsteady."""
        medians = [self.timings[side].median for side in self.fastest]
        return max(medians) > _CLOSE * min(medians)

    def _headline(self) -> str:
        if not (best := self.fastest):
            return f"{self.subject}: no side gave the right answer"
        if self._noisy:
            return f"{self.subject}: too noisy to tell {' from '.join(best)}; raise budget= or stop other programs"
        claim = f"{best[0]} is fastest" if len(best) == 1 else f"{' and '.join(best)} tie"
        return f"{self.subject}: {claim} at {time_text(self.timings[best[0]].median)}"


def compare(
    model: Network | PoolSpec | ModelNode,
    inputs: Any = None,
    on: Sequence[str | Mapping[str, Any]] | None = None,
    *,
    threads: int | None = None,
    budget: float = 3.0,
) -> Comparison:
    """Time a model, a pool node, or a `Pool` on an array or a shape, for about `budget` seconds.

    Each side in `on` is a device's name, a dict of options or a peer's name. The default is the CPU, every GPU and
    every installed peer. A model's answers are held against the first side's, and a pool's against the plain rule.
    """
    is_pool = isinstance(model, PoolSpec | ModelNode)
    if on is None:
        devices = [device.name for device in available_devices() if device.name == "cpu" or device.kind == "gpu"]
        on = [*devices, *filter(installed, PEERS if is_pool else MODEL_PEERS)]
    sides = {side.label: side for side in map(Side.of, [on] if isinstance(on, str | Mapping) else on)}
    if not sides:
        raise ArgumentError("on must name at least one device, dict of options or peer")
    if threads is not None:
        sides = {label: replace(side, options={"threads": threads, **side.options}) for label, side in sides.items()}
    expected: Sequence[Any] | None = None
    if isinstance(model, PoolSpec | ModelNode):
        pool, x, expected = pool_input(*pool_and_shape(model, inputs))
        half = x.dtype == np.float16 or any("16" in str(side.options.get("precision")) for side in sides.values())
        subject, tolerance = repr(pool), TOLERANCE["float16" if half else "float32"]
        make: Callable[[Side], Runner] = partial(pool_side, pool, x, list(sides.values()))
    else:
        values = host_inputs(
            model, inputs, {key: value for side in sides.values() for key, value in side.options.items()}
        )
        subject, tolerance = model.graph.name, _ROUNDINGS * default_tolerance(model.graph, list(sides.values()))
        make = partial(_model_side, model, values)
    entries = []
    for side in sides.values():
        start = time.perf_counter()
        try:
            runner = make(side)
        except UnsupportedError as error:
            entries.append(Entry(side.label, None, math.nan, str(error)))
            continue
        seconds, outputs = time.perf_counter() - start, runner.outputs()
        expected = outputs if expected is None else expected
        entries.append(Entry(side.label, runner, seconds, _difference(outputs, expected, tolerance)))
    timings = race(
        {entry.side: entry.runner.call for entry in entries if entry.runner}, budget, idle=True, min_rounds=9
    )
    return Comparison(subject, tuple(entries), timings)


def _model_side(model: Network, inputs: Mapping[str, Any], side: Side) -> Runner:
    if side.peer:
        file = model_bytes(bound_to(model.graph, inputs, fold=False))
        return model_runner(side.peer, file, inputs, side.options.get("threads"))

    def nodes() -> list[NodeTime]:
        table = profile(model, inputs, **side.options).table("node")
        return [NodeTime(node, op, us / 1e6) for node, op, us in zip(table["node"], table["op"], table["time_us"])]

    run = partial(model.compile(**side.options).run, inputs)
    run()
    return Runner(run, lambda: list(run().values()), nodes)


def _difference(outputs: Sequence[Any], expected: Sequence[Any], tolerance: float) -> str:
    if len(outputs) != len(expected):
        return f"it gives {len(outputs)} results, not {len(expected)}"
    for index, (got, wanted) in enumerate(zip(outputs, expected)):
        if isinstance(wanted, list):
            problem: str | None = _difference(got, wanted, tolerance)
        else:
            problem = mismatch(got, wanted, tolerance if np.asarray(wanted).dtype.name in TOLERANCE else None)
        if problem:
            return f"output {index}: {problem}"
    return ""
