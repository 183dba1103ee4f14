"""Tuning a model: each distinct kernel once, the slowest first, then the whole model before and after."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from tractlab.core.text import dims
from tractlab.device import store
from tractlab.device.base import Device
from tractlab.measure.result import Result
from tractlab.measure.sides import checked, host_inputs
from tractlab.measure.timer import Timing, race, time_text
from tractlab.runtime.network import Network
from tractlab.runtime.plan import Plan
from tractlab.runtime.steps import Step
from tractlab.tasks.base import Task
from tractlab.tasks.conv import Convolution
from tractlab.tasks.pool import Pooling
from tractlab.tuning.result import TIME_COLUMNS, Tuning, keep, keep_or_warn, no_slower, times_us
from tractlab.tuning.space import Space
from tractlab.tuning.work import About, Work, knobs_text

_LEAST, _MOST = 0.6, 4.0
"""The seconds that one kernel gets."""
_WALKS = 3


@dataclass
class Kernel:
    """A distinct kernel of a plan, and the time of all its calls in one run."""

    work: Work
    device: Device
    nodes: list[str] = field(default_factory=list)
    calls: int = 0
    seconds: float = 0
    tuning: Tuning | None = None
    """None if the budget did not reach it."""


@dataclass(frozen=True, repr=False)
class ModelTuning(Result):
    """`before` and `after` time whole runs of the model in one race, untuned and with the winners."""

    name: str
    kernels: Sequence[Kernel]
    before: Timing
    after: Timing
    seconds: float
    stopped: bool
    kept: bool = False

    @property
    def tunings(self) -> list[Tuning]:
        """Of each kernel that was reached, in the table's order."""
        return [kernel.tuning for kernel in self.kernels if kernel.tuning]

    @property
    def best(self) -> dict[str, Mapping[str, Any]]:
        """The winning knobs, by the name of each node that they serve."""
        found = [(kernel.nodes, kernel.tuning.best) for kernel in self.kernels if kernel.tuning]
        return {node: best.knobs for nodes, best in found if best for node in nodes}

    @property
    def speedup(self) -> float:
        return self.before.over(self.after).median

    def keep(self) -> None:
        """Store every winner. `tune` has done so already, unless the model was no faster for them."""
        if winners := [tuning for tuning in self.tunings if tuning.improves]:
            keep(winners)

    def table(self) -> pd.DataFrame:
        """Per distinct kernel, the slowest first: its winner beside the yardsticks, and what that saves in a run."""
        rows = []
        for kernel in self.kernels:
            tuning, about = kernel.tuning, kernel.work.about
            best = tuning.best if tuning else None
            time_us, default_us, *others = times_us(tuning)
            verdict = tuning.yardsticks["default"].verdict if tuning and tuning.improves else None
            status = "not reached" if verdict is None else "tie" if verdict in ("best", "tie") else "faster"
            figures = time_us, default_us, *others, (default_us - time_us) * kernel.calls
            place = tuple(kernel.nodes), about.work, about.shape, kernel.device.name, kernel.calls
            rows.append((*place, *figures, status, knobs_text(best.knobs) if best else ""))
        times = [*TIME_COLUMNS, "saved_us"]
        return pd.DataFrame(rows, columns=["nodes", "work", "shape", "device", "calls", *times, "status", "knobs"])

    def _preview(self) -> pd.DataFrame:
        return self.table().drop(columns=["nodes", "device"])

    def _headline(self) -> str:
        gain = "a tie" if self.before.ties(self.after) else f"{self.speedup:.2f}x as fast"
        times = f"{time_text(self.before.median)} untuned, {time_text(self.after.median)} tuned, {gain}"
        reach = f"{len(self.tunings)} of {len(self.kernels)} distinct kernels in {self.seconds:.1f} s"
        return (
            f"{self.name}: {times}. {reach}{', stopped early' * self.stopped}; {'kept' if self.kept else 'not kept'}."
        )


def tune_model(
    model: Network,
    inputs: Any,
    options: Mapping[str, Any],
    budget: float,
    sweep: Callable[[Work, float, str], Tuning],
    keeping: bool,
) -> ModelTuning:
    """`sweep` tunes one piece of work within some seconds, with a label for the progress bar."""
    start, values = time.perf_counter(), host_inputs(model, inputs, options)
    settled = checked(model.graph, options)

    def planned(tunings: Sequence[Tuning]) -> Plan:
        with store.trying({tuning.key: tuning.best.knobs for tuning in tunings if tuning.best}):
            plan = Plan(model.graph, settled)
            plan.run(values)  # Part of a plan may wait for shapes that depend on data.
        return plan

    untuned, stopped = planned([]), False
    kernels = _kernels(untuned, values)
    # The tuned plan has yet to be compiled and raced.
    deadline = start + budget - min(budget / 4, time.perf_counter() - start + 1)
    try:
        for number, kernel in enumerate(kernels):
            left = deadline - time.perf_counter()
            if stopped or (number and left < _LEAST / 2):
                break
            share = kernel.seconds / (sum(each.seconds for each in kernels[number:]) or 1)
            seconds = max(0, min(left, _MOST, max(_LEAST, left * share)))
            kernel.tuning = sweep(kernel.work, seconds, f"kernel {number + 1} of {len(kernels)}, ")
            stopped = kernel.tuning.ending == "stopped"
    except KeyboardInterrupt:
        stopped = True
    tuned = planned([kernel.tuning for kernel in kernels if kernel.tuning and kernel.tuning.improves])
    times = race({plan: partial(plan.run, values) for plan in (untuned, tuned)}, min(1, budget / 8))
    result = ModelTuning(model.graph.name, kernels, times[untuned], times[tuned], time.perf_counter() - start, stopped)
    # A kernel that wins alone can lose among the others, which share the cache and the device with it.
    if keeping and result.tunings and no_slower(1, result.speedup, result.before.ties(result.after)):
        return replace(result, kept=keep_or_warn(result.keep))
    return result


def _kernels(plan: Plan, values: Mapping[str, Any]) -> list[Kernel]:
    """Those with knobs to choose among, by their share of a run."""
    walks = [[(done.step, done.seconds) for done in plan.walk(values)] for _ in range(_WALKS)]
    found: dict[tuple[Device, Task], Kernel] = {}
    for visits in zip(*walks):
        step = visits[0][0]
        for task in step.tasks:
            if (step.target, task) not in found:
                threads = plan.options.threads if step.device == "cpu" else None
                work = Work(task, step.device, _about(step, task), threads, cold=False)
                found[step.target, task] = Kernel(work, step.target)
            kernel = found[step.target, task]
            kernel.nodes += [name for name in step.sources if name not in kernel.nodes]
            kernel.calls += 1
            kernel.seconds += min(seconds for _, seconds in visits) / len(step.tasks)
    return sorted(filter(_is_tunable, found.values()), key=lambda kernel: -kernel.seconds)


def _is_tunable(kernel: Kernel) -> bool:
    """Threads alone are left to the plan: a step that is timed by itself does not pay for moving data between cores."""
    task = kernel.work.task
    if not all(view.size for view in (*task.inputs, *task.outputs)):
        return False
    return Space(kernel.work, kernel.device, {"threads": 1} if kernel.device.name == "cpu" else None).size > 1


def _about(step: Step, task: Task) -> About:
    x, work = (*task.inputs, *task.outputs)[0], type(task).__name__
    if isinstance(task, Pooling | Convolution):
        window = f"{dims(task.window.kernel)} stride {dims(axis.stride for axis in task.window)}"
        work = f"{task.kind} pool {window}" if isinstance(task, Pooling) else f"conv {window} to {task.y.shape[1]}"
    name = f"{step.op} {step.sources[0]!r}" if step.sources else step.op
    return About(name, work, dims(x.shape), step.layout, x.dtype.name)
