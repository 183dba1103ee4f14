"""Run one kernel on seeded data and hold its answer against the task's reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tractlab.core.match import mismatch
from tractlab.core.view import ALIGN, Array, View
from tractlab.device.base import Address, Device, Kernel, Knobs
from tractlab.device.calls import program_of
from tractlab.tasks.base import Task

POISON = 0xFF
"""NaN in every float type, so that a stray read shows as well as a missing write."""
_MARGIN = 64


@dataclass(frozen=True)
class Problem:
    """A task with data, and the right answer."""

    task: Task
    inputs: Sequence[Array]
    weights: Sequence[Array]
    expected: Sequence[Array]

    @classmethod
    def of(cls, task: Task, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> Self:
        return cls(task, inputs, weights, task.reference(inputs, weights))

    @classmethod
    def seeded(cls, task: Task, seed: int = 0, *, extremes: bool = False) -> Self:
        """Random data. `extremes` strews NaN and both infinities over the float inputs."""
        rng = np.random.default_rng(seed)
        weights = [rng.standard_normal(s, np.float32) / np.float32(math.prod(s[1:]) ** 0.5) for s in task.weights]
        return cls.of(task, [_random(view, rng, extremes) for view in task.inputs], weights)

    def fault(self, device: Device, kernel: Kernel) -> str | None:
        """What is wrong with the kernel's answer, if anything."""
        operands = [place(device, view, array) for view, array in zip(self.task.inputs, self.inputs)]
        outputs = [place(device, view) for view in self.task.outputs]
        program_of(device, kernel, (*operands, *outputs)).run()
        for view, address, expected in zip(self.task.outputs, outputs, self.expected):
            memory, offset = poisoned(view)
            device.read(Address(address.buffer), memory)
            if problem := mismatch(view.over(memory, offset), expected):
                return problem
            view.over(memory, offset)[...] = np.full(view.dtype.itemsize, POISON, np.uint8).view(view.dtype)[0]
            if (memory != POISON).any():
                return f"it wrote outside its output, at byte {int(np.argmax(memory != POISON)) - offset}"
        return None


def fault(device: Device, task: Task, knobs: Knobs | None = None, *, extremes: bool = False) -> str | None:
    """Compile a task and check it on seeded data."""
    problem = Problem.seeded(task, extremes=extremes)
    return problem.fault(device, device.compile(task, knobs, problem.weights))


def place(device: Device, view: View, array: Array | None = None) -> Address:
    """Fresh device memory for a view, aligned no better than it promises, with poison all around `array`."""
    memory, offset = poisoned(view)
    if array is not None:
        view.over(memory, offset)[...] = array
    buffer = device.allocate(memory.size)
    device.write(Address(buffer), memory)
    return Address(buffer, offset)


def poisoned(view: View) -> tuple[Array, int]:
    """Host memory for a view and a margin around it, all poison, and the offset of its first element."""
    below = -view.reach.start * view.dtype.itemsize
    offset = -(-below // _MARGIN) * _MARGIN + _MARGIN + view.align % ALIGN
    return np.full(offset + view.reach.stop * view.dtype.itemsize + _MARGIN, POISON, np.uint8), offset


def _random(view: View, rng: np.random.Generator, extremes: bool) -> Array:
    shape = tuple(n if stride else min(n, 1) for n, stride in zip(view.shape, view.strides))
    if view.dtype.kind != "f":
        return np.broadcast_to(rng.integers(-100, 100, shape).astype(view.dtype), view.shape)
    values = np.asarray(rng.standard_normal(shape, np.float64 if view.dtype.itemsize == 8 else np.float32))
    if extremes and values.size:
        spots = rng.integers(0, values.size, 3 + values.size // 60)
        values.flat[spots] = np.resize([np.nan, np.inf, -np.inf], spots.size)
    return np.broadcast_to(values.astype(view.dtype), view.shape)
