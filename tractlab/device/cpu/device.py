"""The CPU as a device."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.forking import imported
from tractlab.core.view import Array, View
from tractlab.device.base import Address, Call, Device, Kernel, Knobs, Program
from tractlab.device.cpu import buffers, jit
from tractlab.device.cpu.family import Family
from tractlab.device.cpu.program import CpuKernel, CpuProgram, Entry
from tractlab.device.cpu.target import Target, cores, host
from tractlab.device.cpu.threads import MAX_THREADS, checked_threads
from tractlab.tasks.base import Task
from tractlab.tasks.copy import Copy
from tractlab.tasks.pool import Pooling, Unpooling

_HOMES: Mapping[type[Task], str] = {Copy: "copy", Pooling: "pool", Unpooling: "pool"}
"""The module whose `FAMILIES` has each type of task; `nn` has the rest. Each is imported on first use."""


def family(task: Task) -> Family:
    module = imported(f"device.cpu.{_HOMES.get(type(task), 'nn')}")
    families: Mapping[type[Task], Family] = module.FAMILIES
    if type(task) not in families:
        raise UnsupportedError(f"the CPU has no kernel for {type(task).__name__}")
    return families[type(task)]


class CpuDevice(Device):
    """Any target can give `source`; only `host()`, at any number of lanes, can build and run."""

    def __init__(self, target: Target) -> None:
        self.target, self.cores = target, min(cores(), MAX_THREADS)
        vectors = {16: "AVX-512", 8: "AVX2", 4: "SSE"}[target.lanes] if target.x86 else "NEON"
        super().__init__(
            "cpu",
            "cpu",
            f"{target.cpu}, {self.cores} threads, {vectors}",
            f"LLVM {jit.LLVM_VERSION}",
            limits={"threads": self.cores, "lanes": target.lanes},
        )

    def allocate(self, nbytes: int) -> Array:
        return buffers.allocate(nbytes)

    def write(self, target: Address, array: Array) -> None:
        _window(target, array)[...] = array

    def read(self, source: Address, array: Array) -> None:
        array[...] = _window(source, array)

    def default_knobs(self, task: Task, given: Knobs) -> Knobs:
        limit = {"threads": checked_threads(given.get("threads", self.cores))}
        knobs = {**limit, **family(task).knobs(task, {**given, **limit}, self.target)}
        if unknown := sorted(given.keys() - knobs.keys()):
            raise ArgumentError(f"this kernel has no {' or '.join(unknown)} on the CPU; it has {', '.join(knobs)}")
        return knobs

    def space(self, task: Task, strategy: str | None = None) -> Mapping[str, Sequence[Any]]:
        counts = sorted({self.cores, *(1 << power for power in range(self.cores.bit_length()))})
        return {**family(task).space(task, strategy, self.target), "threads": counts}

    def fingerprint(self, task: Task) -> str:
        return jit.generator_hash()

    def source(self, task: Task, knobs: Knobs) -> str:
        return family(task).design(task, knobs, self.target).source(task, self.target)

    def build(self, task: Task, knobs: Knobs, weights: Sequence[Array] = ()) -> Kernel:
        if not any(view.size for view in task.outputs):
            return CpuKernel(task, knobs, 0)
        design = family(task).design(task, knobs, self.target)
        key = design.key or (task, repr(sorted(knobs.items())))
        code = jit.load(key, self.target, partial(design.source, task, self.target))
        routines = [jit.load(r.key, self.target, partial(r.source, self.target)) for r in design.routines]
        entries = [
            Entry(code.address(f"stage{number}"), stage.items, stage.nanoseconds, stage.local)
            for number, stage in enumerate(design.stages)
        ]
        packed = design.pack(weights)
        constants = [*(routine.address("routine") for routine in routines), *(array.ctypes.data for array in packed)]
        return CpuKernel(task, knobs, design.scratch, entries, constants, (code, routines, packed))

    def fuse(self, first: Task, second: Task, threads: int | None = None) -> Task | None:
        from tractlab.device.cpu.nn.chain import fuse

        return fuse(first, second, threads or self.cores, self.target)

    def record(self, calls: Sequence[Call]) -> Program:
        return CpuProgram(calls)


def _window(address: Address, like: Array) -> Array:
    """The memory at an address, seen as a contiguous array like this one."""
    return View.dense(like.dtype, like.shape).over(np.asarray(address.buffer), address.offset)


def open_devices() -> list[Device]:
    return [CpuDevice(host())]
