"""Runs steps: the buffers of one run, and programs recorded over them."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError, ModelError
from tractlab.core.graph import Graph, TensorType
from tractlab.core.view import Array, View
from tractlab.device.array import DeviceArray
from tractlab.device.base import Address, Buffer, Call, Slot
from tractlab.device.cpu.results import maker
from tractlab.ops.lowering import Tensor
from tractlab.runtime.memory import Region, waits
from tractlab.runtime.operands import copy
from tractlab.runtime.steps import Step, Storage

Values = dict[str, Any]
"""By name, the tensors that have an array of their own."""


@dataclass(frozen=True)
class Executed:
    """A step that has just run alone. `read` gives any of its inputs and outputs, until the next step runs."""

    step: Step
    seconds: float
    read: Callable[[str], Any]


class _Kernels:
    """Neighbouring steps on one device, as one program."""

    def __init__(self, steps: Sequence[Step], address: Callable[[Tensor], Address]) -> None:
        slots = dict.fromkeys(storage for step in steps for storage in step.storages if storage.value)
        positions = {storage: Slot(index) for index, storage in enumerate(slots)}
        self.names = [storage.value for storage in slots]
        self.made = [(storage.value, maker(storage.made)) for storage in slots if storage.made]
        calls: list[Call] = []
        ends: list[int] = []
        for step, earlier in zip(steps, waits(steps)):
            after = tuple(sorted(ends[index] for index in earlier))
            for job in step.jobs:
                assert job.kernel is not None
                operands = (
                    Address(positions[t.storage], t.offset) if t.storage.value else address(t) for t in job.operands
                )
                calls.append(Call(job.kernel, tuple(operands), after))
                after = (len(calls) - 1,)
            ends.append(len(calls) - 1)
        self.program = steps[0].target.record(calls) if calls else None

    def _buffers(self, values: Values) -> list[Array]:
        for name, make in self.made:
            if name not in values:
                values[name] = make()
        return [values[name] for name in self.names]

    def __call__(self, values: Values) -> None:
        buffers = self._buffers(values)
        if self.program:
            self.program.run(*buffers)

    def time(self, values: Values) -> float:
        buffers = self._buffers(values)
        return self.program.time(*buffers) if self.program else 0.0


class Workspace:
    """The memory of one run at a time."""

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        regions: Mapping[Storage, Region],
        constants: Mapping[Storage, Buffer],
    ) -> None:
        self.graph, self.steps = graph, steps
        memory = {region: region.device.allocate(region.nbytes) for region in dict.fromkeys(regions.values())}
        self.buffers = {**constants, **{storage: memory[region] for storage, region in regions.items()}}
        self._shared = [name not in graph.producers for name in graph.outputs]
        self._read_on_host = {name for step in steps if not step.transfer for name in step.values}
        self._read_on_host |= {name for name in graph.outputs if name in graph.inputs}
        self._resident = False
        self._uploaded = {step.inputs[0] for step in steps if step.transfer and step.transfer.upward}

    def _address(self, tensor: Tensor) -> Address:
        return Address(self.buffers[tensor.storage], tensor.offset)

    def _actions(self, groups: Sequence[Sequence[Step]]) -> list[tuple[Callable[[Values], None], list[str]]]:
        """Per group of steps, what runs it and which values are not needed after it."""
        last = {name: index for index, group in enumerate(groups) for step in group for name in step.values}
        spent: list[list[str]] = [[] for _ in groups]
        for name in last.keys() - self.graph.results:
            spent[last[name]].append(name)
        return [(self._action(group), names) for group, names in zip(groups, spent)]

    def _action(self, group: Sequence[Step]) -> Callable[[Values], None]:
        step = group[0]
        if step.transfer:
            tensor = step.transfer.tensor
            if step.transfer.upward:
                return partial(self._upload, step, tensor)
            return partial(self._download, step, tensor, maker(View.dense(tensor.dtype, tensor.shape)))
        return partial(self._delegate, step) if step.runner else _Kernels(group, self._address)

    @cached_property
    def _whole(self) -> list[tuple[Callable[[Values], None], list[str]]]:
        runs = itertools.groupby(self.steps, lambda step: step if step.transfer or step.runner else step.target)
        return self._actions([list(group) for _, group in runs])

    @cached_property
    def _single(self) -> list[tuple[Callable[[Values], None], list[str]]]:
        return self._actions([[step] for step in self.steps])

    def _upload(self, step: Step, tensor: Tensor, values: Values) -> None:
        value = values[step.inputs[0]]
        if isinstance(value, DeviceArray) and value.device is step.target:
            copy(value, DeviceArray(step.target, self._address(tensor), tensor.view))
        else:
            step.target.write(self._address(tensor), value.numpy() if isinstance(value, DeviceArray) else value)

    def _download(self, step: Step, tensor: Tensor, make: Callable[[], Array], values: Values) -> None:
        name, device = step.outputs[0], step.target
        if self._resident and name not in self._read_on_host and name not in self._uploaded:
            values[name] = DeviceArray.empty(device, View.dense(tensor.dtype, tensor.shape))
            copy(DeviceArray(device, self._address(tensor), tensor.view), values[name])
        else:
            values[name] = make()
            device.read(self._address(tensor), values[name])

    def _delegate(self, step: Step, values: Values) -> None:
        assert step.runner is not None
        for name, value in zip(step.outputs, step.runner.run([values[name] for name in step.inputs])):
            if name in self._read_on_host or name in self._uploaded:
                value = _checked(step, name, value, self.graph.type(name))
            values[name] = value

    def _start(self, inputs: Values, resident: bool) -> Values:
        self._resident = resident
        if not resident:
            return dict(inputs)
        fetch = self._read_on_host
        return {n: v.numpy() if n in fetch and isinstance(v, DeviceArray) else v for n, v in inputs.items()}

    def run(self, inputs: Values, resident: bool = False) -> list[Any]:
        """The outputs, in order. With `resident`, inputs may be device arrays, and outputs made on a GPU stay there."""
        values = self._start(inputs, resident)
        for action, spent in self._whole:
            action(values)
            for name in spent:
                del values[name]
        return [
            _copied(values.get(name, self.graph.constants.get(name))) if shared else values[name]
            for name, shared in zip(self.graph.outputs, self._shared)
        ]

    def walk(self, inputs: Values) -> Iterator[Executed]:
        values = self._start(inputs, resident=False)
        for step, (action, spent) in zip(self.steps, self._single):
            if walk := getattr(step.runner, "walk", None):
                yield from walk([values[name] for name in step.inputs])
                action(values)
                continue
            start = time.perf_counter()
            seconds = action.time(values) if isinstance(action, _Kernels) else action(values)
            yield Executed(
                step, time.perf_counter() - start if seconds is None else seconds, partial(self._read, step, values)
            )
            for name in spent:
                del values[name]

    def _read(self, step: Step, values: Values, name: str) -> Any:
        if name in self.graph.constants:
            return self.graph.constants[name]
        if name not in step.tensors:
            if name not in values:
                raise ArgumentError(f"{name!r} is no input or output of {step!r}")
            return _copied(values[name])
        tensor = step.tensors[name]
        view, storage = tensor.view, tensor.storage
        if storage.device.name == "cpu":
            memory, offset = values[storage.value] if storage.value else self.buffers[storage], tensor.offset
        else:
            memory, offset = np.empty(len(view.reach), view.dtype), -view.reach.start * view.dtype.itemsize
            storage.device.read(Address(self.buffers[storage], tensor.offset - offset), memory)
        return view.over(memory, offset).astype(self.graph.type(name).dtype, order="C")


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray | list | dict) else value


def _checked(step: Step, name: str, value: Any, known: TensorType) -> Any:
    """Kernels that read a value were generated for the type it was inferred to have."""
    if known.static is None:
        return value
    if not isinstance(value, np.ndarray) or value.shape != known.shape or value.dtype != known.dtype:
        got = TensorType.of(value) if isinstance(value, np.ndarray) else type(value).__name__
        raise ModelError(f"{step.op} {step.sources[0]!r}: {name!r} came out as {got}, but should be {known}")
    return value if value.flags.c_contiguous else value.copy()
