"""A graph compiled for one set of input shapes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tractlab.core.graph import Graph, Node
from tractlab.device.base import Address, Buffer
from tractlab.passes.pipeline import Change, rewrite
from tractlab.runtime.execution import Executed, Workspace
from tractlab.runtime.memory import plan_memory
from tractlab.runtime.options import Options
from tractlab.runtime.placement import place_nodes
from tractlab.runtime.residence import fresh
from tractlab.runtime.steps import Runner, Step, Storage


class Schedule:
    """Steps, kernels and a memory plan. Runs share all that; each borrows a workspace of its own."""

    def __init__(self, source: Graph, bound: Graph, options: Options, runner: Callable[[Node], Runner]) -> None:
        self.graph, changes = rewrite(bound, options.passes)
        self.changes = [Change.between("fold_constants", source, bound), *changes]
        self.steps = place_nodes(self.graph, options, runner)
        _name_formulas(self.steps, source)
        _compile(self.steps)
        self.regions = plan_memory(self.steps)
        self.constants = _upload_constants(self.steps)
        self._idle: list[Workspace] = []

    @property
    def peak_bytes(self) -> dict[str, int]:
        peaks: dict[str, int] = {}
        for region in set(self.regions.values()):
            peaks[region.device.name] = peaks.get(region.device.name, 0) + region.nbytes
        return peaks

    def _borrow(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace(self.graph, self.steps, self.regions, self.constants)

    def run(self, values: dict[str, Any], resident: bool = False) -> list[Any]:
        """The outputs, in order. A workspace whose run was cut short is dropped."""
        workspace = self._borrow()
        outputs = workspace.run(values, resident)
        self._idle.append(workspace)
        return outputs

    def walk(self, values: dict[str, Any]) -> Iterator[Executed]:
        workspace = self._borrow()
        yield from workspace.walk(values)
        self._idle.append(workspace)


def _name_formulas(steps: Sequence[Step], source: Graph) -> None:
    """A fused formula goes by the ops it was made from. Of a convolution, only the bias can end up in one."""
    ops = {node.name: node.op for node in source.nodes}
    for step in steps:
        if step.op == "Formula":
            step.op = "+".join(dict.fromkeys(ops.get(name, "Formula").replace("Conv", "Add") for name in step.sources))


def _compile(steps: Sequence[Step]) -> None:
    for device in {step.target for step in steps if step.jobs}:
        jobs = [job for step in steps if step.target is device for job in step.jobs]
        for job, kernel in zip(jobs, device.compile_all([job.request for job in jobs])):
            job.kernel = kernel
            if kernel.scratch:
                job.operands.append(fresh(device, np.dtype(np.uint8), (kernel.scratch,)))


def _upload_constants(steps: Sequence[Step]) -> dict[Storage, Buffer]:
    buffers: dict[Storage, Buffer] = {}
    for step in steps:
        for storage in step.storages:
            if storage.constant is None or storage in buffers:
                continue
            buffers[storage] = array = np.require(storage.constant, requirements=["C", "A"])
            if storage.device.name != "cpu":
                buffers[storage] = storage.device.allocate(array.nbytes)
                storage.device.write(Address(buffers[storage]), array)
    return buffers
