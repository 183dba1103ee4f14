"""What a plan is made of: steps, and the storage that they read and write."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tractlab.core.graph import Node
from tractlab.core.view import Array, View
from tractlab.device.base import Device, Kernel, Request
from tractlab.ops.lowering import Tensor
from tractlab.tasks.base import Task


@dataclass(eq=False)
class Storage:
    """Memory that views share. Unless it is a constant or a host value, the memory plan finds room for it."""

    device: Device
    nbytes: int
    constant: Array | None = None
    value: str = ""
    """The tensor whose NumPy array is this memory: an input, a library's result, or one `made` anew for each run."""
    made: View | None = None


@dataclass(eq=False)
class Job:
    """One call of a kernel. Its operands are the task's inputs, its outputs, then any scratch."""

    request: Request
    operands: list[Tensor]
    kernel: Kernel | None = None

    @property
    def reads(self) -> list[Storage]:
        return [tensor.storage for tensor in self.operands[: len(self.request.task.inputs)]]

    @property
    def writes(self) -> list[Storage]:
        return [tensor.storage for tensor in self.operands[len(self.request.task.inputs) :]]


@dataclass(frozen=True)
class Transfer:
    """A copy between a tensor's NumPy array and a dense tensor on a device."""

    tensor: Tensor
    upward: bool


class Runner(Protocol):
    """Whatever runs a graph on host values."""

    @property
    def engine(self) -> str: ...

    def run(self, values: Sequence[Any]) -> Sequence[Any]: ...


@dataclass(eq=False, repr=False)
class Step:
    """One row of a plan. A step with no `nodes` is a copy that the plan added, and `reason` is its cause.

    It is kernel `jobs` (none for a view), a `transfer`, or a `runner` on the host.
    """

    op: str
    nodes: tuple[Node, ...]
    target: Device
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    reason: str = ""
    layout: str = ""
    jobs: list[Job] = field(default_factory=list)
    transfer: Transfer | None = None
    runner: Runner | None = None
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """Where its inputs and outputs lie, but for those that are only host values."""

    @property
    def device(self) -> str:
        return self.target.name

    @property
    def engine(self) -> str:
        return self.runner.engine if self.runner else "tractlab"

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the file's nodes that it runs."""
        return tuple(name for node in self.nodes for name in node.sources)

    @property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(job.request.task for job in self.jobs)

    @property
    def dtype(self) -> str:
        """The type in which its first output is stored, if a kernel or view makes it."""
        return str(self.tensors[self.outputs[0]].dtype) if self.outputs and self.outputs[0] in self.tensors else ""

    @property
    def flops(self) -> int:
        return sum(task.flops for task in self.tasks)

    @property
    def nbytes(self) -> int:
        """What it reads and writes, weights included."""
        if self.transfer:
            return self.transfer.tensor.view.nbytes
        weights = (w.size * job.operands[0].dtype.itemsize for job in self.jobs for w in job.request.weights)
        return sum(task.nbytes for task in self.tasks) + sum(weights)

    @property
    def reads(self) -> list[Storage]:
        if self.transfer:
            return [] if self.transfer.upward else [self.transfer.tensor.storage]
        return [storage for job in self.jobs for storage in job.reads]

    @property
    def writes(self) -> list[Storage]:
        if self.transfer:
            return [self.transfer.tensor.storage] if self.transfer.upward else []
        return [storage for job in self.jobs for storage in job.writes]

    @property
    def storages(self) -> list[Storage]:
        """All that it touches, even if only as a view."""
        return list(dict.fromkeys((*self.reads, *self.writes, *(tensor.storage for tensor in self.tensors.values()))))

    @property
    def values(self) -> list[str]:
        """The tensors that it needs, or gives, as NumPy arrays."""
        if self.runner or self.transfer:
            return [*self.inputs, *self.outputs]
        return [storage.value for storage in self.storages if storage.value]

    def __repr__(self) -> str:
        return f"<Step {self.op} on {self.device}: {', '.join(self.sources or self.outputs)}>"
