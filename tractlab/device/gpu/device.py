"""The one GPU device: it turns tasks into launches and sources, and leaves the rest to a driver."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import numpy as np

from tractlab.core.errors import ArgumentError, OutOfMemoryError, UnsupportedError, blame
from tractlab.core.text import size_text
from tractlab.core.view import Array
from tractlab.device.base import Address, Buffer, Call, Device, Kernel, Knobs, Program, Request
from tractlab.device.cache import MemoryCache, digest
from tractlab.device.gpu.driver import Dispatch, Driver, Function
from tractlab.device.gpu.families import family_of
from tractlab.device.gpu.knobs import as_threadgroup, threadgroup_fault
from tractlab.device.gpu.launch import Launch, Operand, Scratch, Space, Table
from tractlab.device.gpu.source import Edits, assemble, folder_hash
from tractlab.tasks.base import Task
from tractlab.tasks.copy import Copy

MAX_GROUPS = 2**31 - 1
_CACHED_FUNCTIONS = 2048


@dataclass(frozen=True)
class Stage:
    """A launch, compiled, with its tables on the device."""

    launch: Launch
    function: Function
    tables: dict[str, Buffer]

    def addresses(self, operands: Sequence[Address]) -> Iterator[Address]:
        for name, bound in self.launch.buffers.items():
            if isinstance(bound, Operand):
                yield operands[bound.position]
            elif isinstance(bound, Scratch):
                yield Address(operands[-1].buffer, operands[-1].offset + bound.offset)
            else:
                yield Address(self.tables[name])


@dataclass(frozen=True, eq=False)
class GpuKernel(Kernel):
    stages: tuple[Stage, ...]


class GpuDevice(Device):
    def __init__(self, driver: Driver) -> None:
        limits = {name: int(value) for name, value in asdict(driver.limits).items()}
        super().__init__(driver.name, driver.kind, driver.description, driver.version, driver.clock, limits)
        self.driver = driver
        self._functions: MemoryCache[Function] = MemoryCache(_CACHED_FUNCTIONS)

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes > (most := self.driver.limits.max_buffer_bytes):
            raise OutOfMemoryError(
                f"{self.name} cannot hold {size_text(nbytes)}; its largest buffer is {size_text(most)}"
            )
        return self.driver.allocate(max(1, int(nbytes)))

    def write(self, target: Address, array: Array) -> None:
        if array.size:
            self.driver.write(target, array.reshape(-1).view(np.uint8))

    def read(self, source: Address, array: Array) -> None:
        if array.size:
            self.driver.read(source, array.reshape(-1, copy=False).view(np.uint8))

    def default_knobs(self, task: Task, given: Knobs) -> Knobs:
        limits, types = self.driver.limits, {view.dtype for view in (*task.inputs, *task.outputs)}
        if not limits.float64 and np.dtype(np.float64) in types and not (isinstance(task, Copy) and len(types) == 1):
            raise UnsupportedError(f"{self.name} has no float64")
        if "threadgroup" in given:
            given = {**given, "threadgroup": as_threadgroup(given["threadgroup"])}
            if fault := threadgroup_fault(given["threadgroup"], limits):
                raise ArgumentError(f"{fault} on {self.name}")
        knobs = family_of(task).knobs(task, given, limits)
        if unknown := [name for name in given if name not in knobs]:
            raise ArgumentError(
                f"there is no knob {unknown[0]!r} for this work on {self.name}; it has {', '.join(knobs)}"
            )
        with blame(self.name):
            for launch in self.launches(task, knobs):
                if fault := self._fault(launch):
                    raise (ArgumentError if given else UnsupportedError)(fault)
        return knobs

    def space(self, task: Task, strategy: str | None = None) -> Space:
        return family_of(task).space(task, strategy, self.driver.limits)

    def launches(self, task: Task, knobs: Knobs) -> Sequence[Launch]:
        """For complete `knobs`: each launch's kernel file, grid and threadgroup."""
        if not any(view.size for view in task.outputs):
            return ()
        return [launch for launch in family_of(task).launches(task, knobs, self.driver.limits) if launch.groups]

    def fingerprint(self, task: Task) -> str:
        return folder_hash(family_of(task).folder)

    def source(self, task: Task, knobs: Knobs) -> str:
        return "\n".join(assemble(task, launch, self.driver.prelude) for launch in self.launches(task, knobs))

    def build(self, task: Task, knobs: Knobs, weights: Sequence[Array] = (), edits: Edits | None = None) -> GpuKernel:
        """`edits` replaces the text of files under kernels/, for this kernel alone."""
        stages, scratch = [], 0
        for launch in self.launches(task, knobs):
            tables = {}
            for name, bound in launch.buffers.items():
                if isinstance(bound, Table):
                    tables[name] = self._upload(np.ascontiguousarray(bound.make(weights), bound.dtype))
                elif isinstance(bound, Scratch):
                    scratch = max(scratch, bound.offset + bound.size * np.dtype(bound.dtype).itemsize, 1)
            function = self._function(assemble(task, launch, self.driver.prelude, edits), launch.threads)
            stages.append(Stage(launch, function, tables))
        return GpuKernel(task, knobs, scratch, tuple(stages))

    def compile_all(self, requests: Sequence[Request]) -> list[Kernel]:
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            return list(pool.map(lambda request: self.compile(*request), requests))

    def record(self, calls: Sequence[Call]) -> Program:
        dispatches: list[Dispatch] = []
        # Per call, the dispatches whose end means that it is done, and those that nothing waits for yet.
        ends: list[set[int]] = []
        loose: set[int] = set()
        for kernel, operands, after in calls:
            assert isinstance(kernel, GpuKernel)
            waits = set(loose) if after is None else {end for call in after for end in ends[call]}
            for stage in kernel.stages:
                launch, addresses = stage.launch, tuple(stage.addresses(operands))
                dispatches.append(Dispatch(stage.function, launch.groups, launch.threads, addresses, (*sorted(waits),)))
                loose = loose - waits | {len(dispatches) - 1}
                waits = {len(dispatches) - 1}
            ends.append(waits)
        return self.driver.record(dispatches)

    def _fault(self, launch: Launch) -> str | None:
        limits = self.driver.limits
        if launch.shared_bytes > limits.shared_bytes:
            wanted, most = size_text(launch.shared_bytes), size_text(limits.shared_bytes)
            return f"{launch.kernel} would need {wanted} of threadgroup memory, but the most is {most}"
        if launch.groups > MAX_GROUPS:
            return f"{launch.kernel} would need {launch.groups:,} threadgroups, but the most is {MAX_GROUPS:,}"
        return threadgroup_fault(launch.threadgroup, limits)

    def _function(self, source: str, threads: int) -> Function:
        return self._functions.get(digest(source), lambda: self.driver.compile(source, threads))

    def _upload(self, array: Array) -> Buffer:
        buffer = self.allocate(array.nbytes)
        self.write(Address(buffer), array)
        return buffer
