"""The other process of a self-test: `python -m tractlab.device.trial DEVICE FAMILY` prints its `Result` as JSON."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tractlab.core.errors import TractlabError, UnsupportedError
from tractlab.core.text import dims
from tractlab.core.view import Array, View
from tractlab.device.base import Device, Knobs
from tractlab.device.check import Problem, fault
from tractlab.device.gpu.device import GpuDevice, GpuKernel, Stage
from tractlab.device.gpu.launch import Launch, Operand, Shared
from tractlab.device.gpu.source import assemble
from tractlab.device.registry import find_device
from tractlab.device.selftest import PROBE, Result
from tractlab.tasks.base import Task, Unary
from tractlab.tasks.examples import examples
from tractlab.tasks.pool import Pooling

_PROBE_THREADGROUPS = (32, 256)
"""Two, so that a driver that always runs one size cannot pass."""
_MESSAGE_LINES = 12


@dataclass(frozen=True)
class _Mirror(Unary):
    """What kernels/probe.c computes."""

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        return (np.maximum(inputs[0], inputs[0][:, ::-1]),)


def trial(device: Device, family: str) -> Result:
    passed, faults = 0, []
    for label, check in _checks(device, family):
        try:
            problem = check()
        except TractlabError as error:
            problem = "\n".join(str(error).splitlines()[:_MESSAGE_LINES])
        passed += not problem
        faults += [f"{label}: {problem}"] if problem else []
    return Result(passed, faults)


def variants(device: Device, task: Task) -> Iterator[Knobs]:
    """The rule's knobs under each strategy that the device has for a task."""
    try:
        default = device.knobs(task)
    except UnsupportedError:
        return
    yield default
    for strategy in device.space(task).get("strategy", ()):
        if strategy != default["strategy"]:
            yield device.knobs(task, {"strategy": strategy})


def _checks(device: Device, family: str) -> Iterator[tuple[str, Callable[[], str | None]]]:
    if family == PROBE:
        assert isinstance(device, GpuDevice)
        for threads in _PROBE_THREADGROUPS:
            yield f"a threadgroup of {threads}", partial(_probe, device, threads)
        return
    for task in examples()[family]:
        for knobs in variants(device, task):
            (y, *_), settings = task.outputs, ", ".join(f"{name}={value}" for name, value in knobs.items())
            label = f"{type(task).__name__} to {dims(y.shape)} {y.dtype} ({settings})"
            yield label, partial(fault, device, task, knobs, extremes=isinstance(task, Pooling))


def _probe(device: GpuDevice, threads: int) -> str | None:
    """Values, NaN and inf, the threadgroup size and a barrier, in one kernel that needs nothing but the preludes."""
    view = View.dense("float32", (3, threads))
    task = _Mirror(view, view)
    buffers, shared = {"x": Operand(0), "y": Operand(1)}, {"row": Shared("float32", threads)}
    launch = Launch("probe.c", (view.size, 1, 1), (threads, 1, 1), buffers, shared=shared)
    function = device.driver.compile(assemble(task, launch, device.driver.prelude), threads)
    return Problem.seeded(task, extremes=True).fault(device, GpuKernel(task, {}, 0, (Stage(launch, function, {}),)))


if __name__ == "__main__":
    print("\n" + json.dumps(trial(find_device(sys.argv[1]), sys.argv[2])))
