"""Each candidate's answer, held against the reference on a poisoned output.

A quick check passes the right ones. `Problem.fault` then says what is wrong with any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tractlab.core.match import TOLERANCE
from tractlab.core.view import Array, View
from tractlab.device.base import Address, Device, Kernel
from tractlab.device.calls import program_of
from tractlab.device.check import POISON, Problem, place
from tractlab.device.gpu.device import GpuDevice, GpuKernel, Stage
from tractlab.device.gpu.launch import Launch, Operand
from tractlab.device.gpu.source import assemble
from tractlab.tasks.base import Task
from tractlab.tuning.problem import Memory

_DIFFER_THREADS = 64
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Differ(Task):
    """What kernels/differ.c computes, for a `y` that it finds all poison."""

    y: View

    @property
    def inputs(self) -> tuple[View, ...]:
        return self.y, View.dense(np.promote_types(self.y.dtype, np.float32), (1,))

    @property
    def outputs(self) -> tuple[View, ...]:
        return self.y, View.dense(np.uint32, (1,))

    @property
    def launch(self) -> Launch:
        buffers = {name: Operand(position) for position, name in enumerate(("expected", "allowed", "y", "differs"))}
        return Launch("differ.c", (self.y.size, 1, 1), (_DIFFER_THREADS, 1, 1), buffers)

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        poison = np.full_like(inputs[0], np.nan)
        return poison, np.array([not _agree(poison, inputs[0], inputs[1].item())], np.uint32)


def differ_kernel(device: Device, output: Memory) -> Kernel | None:
    """Where a GPU can check this output itself. Reading a large one back takes longer than timing its kernel."""
    dtype = output.view.dtype
    if not isinstance(device, GpuDevice) or dtype.kind != "f":
        return None
    task = Differ(View.dense(dtype, (output.data.size // dtype.itemsize,)))
    function = device.driver.compile(assemble(task, task.launch, device.driver.prelude), _DIFFER_THREADS)
    return GpuKernel(task, {}, 0, (Stage(task.launch, function, {}),))


class _Output:
    """A poisoned output on the device, with the answer that belongs there."""

    def __init__(self, device: Device, memory: Memory, images: Array, differ: Kernel | None) -> None:
        self.device, self.memory, self.address = device, memory, memory.upload(device)
        memory.fill(images)
        largest = float(np.abs(images).max(initial=0, where=np.isfinite(images)))
        self.allowed = TOLERANCE.get(images.dtype.name, 0) * largest
        self.differ = None
        if differ:
            self.flag = place(device, differ.task.outputs[1], np.zeros(1, np.uint32))
            allowed = place(device, differ.task.inputs[1], np.array(self.allowed))
            operands = Address(memory.upload(device).buffer), allowed, Address(self.address.buffer), self.flag
            self.differ = program_of(device, differ, operands)
        else:
            self.found = np.empty_like(memory.data)

    def is_right(self) -> bool:
        """It leaves the output poisoned again."""
        if self.differ:
            self.differ.run()
            self.device.read(self.flag, flag := np.zeros(1, np.uint32))
            if flag[0]:
                self.device.write(self.flag, np.zeros_like(flag))
            return not flag[0]
        whole, dtype = Address(self.address.buffer), self.memory.view.dtype
        self.device.read(whole, self.found)
        right = _agree(self.found.view(dtype), self.memory.data.view(dtype), self.allowed)
        self.found.fill(POISON)
        self.device.write(whole, self.found)
        return right


class Verifier:
    def __init__(
        self,
        device: Device,
        task: Task,
        few: Problem,
        inputs: Sequence[Memory],
        outputs: Sequence[tuple[Memory, Kernel | None]],
    ) -> None:
        """`few` is the problem on the first images. `outputs` are still all poison, and each has its differ."""
        for memory, images in zip(inputs, few.inputs):
            memory.fill(images)
        self._device = device
        self._outputs = [_Output(device, m, images, differ) for (m, differ), images in zip(outputs, few.expected)]
        self._operands = [*(memory.upload(device) for memory in inputs), *(each.address for each in self._outputs)]
        self._problem = Problem(task, [m.array for m in inputs], few.weights, [m.array for m, _ in outputs])

    def fault(self, kernel: Kernel) -> str | None:
        program_of(self._device, kernel, self._operands).run()
        # Every output is looked at, since that also poisons it again.
        if sum(not output.is_right() for output in self._outputs):
            return self._problem.fault(self._device, kernel) or "its answer differs from run to run"
        return None


def _agree(got: Array, wanted: Array, allowed: float) -> bool:
    """In chunks that stay in the cache. Most hold equal bits, which settles them at once."""
    bits = f"u{got.itemsize}"
    for start in range(0, got.size, _CHUNK):
        a, b = got[start : start + _CHUNK], wanted[start : start + _CHUNK]
        if np.array_equal(a.view(bits), b.view(bits)):
            continue
        if not (allowed and np.allclose(a, b, rtol=0, atol=allowed, equal_nan=True)):
            return False
    return True
