"""What every device offers: memory, kernels compiled from tasks, and programs that run them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from tractlab.core.errors import TractlabError
from tractlab.core.view import Array
from tractlab.device.store import winner
from tractlab.tasks.base import Task

Buffer = Any
"""A device's own memory object, freed when dropped. On the CPU it is a NumPy array."""

Knobs = Mapping[str, Any]
"""How to run a task, as ints, strings and tuples of ints: `strategy`, `threadgroup`, `vector`, `threads` and so on."""


class Slot(NamedTuple):
    """Stands for the buffer at this position among the arguments of `Program.run`."""

    position: int


class Address(NamedTuple):
    buffer: Buffer | Slot
    offset: int = 0
    """In bytes, to element [0, ..., 0] of the view."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """A task compiled for one device, with its packed weights. Many programs may run it at once."""

    task: Task
    knobs: Knobs
    scratch: int
    """The bytes of working memory that each call must be given."""


class Call(NamedTuple):
    kernel: Kernel
    operands: tuple[Address, ...]
    """The task's inputs, its outputs, then 64-byte-aligned scratch if the kernel wants any."""
    after: tuple[int, ...] | None = None
    """The earlier calls that it must wait for. None means all; a device may always run calls in order."""


class Request(NamedTuple):
    task: Task
    knobs: Knobs | None = None
    weights: Sequence[Array] = ()


class Program(Protocol):
    """A fixed list of calls that runs with no Python between them. One thread uses it at a time."""

    def run(self, *buffers: Buffer) -> None:
        """Start it. Later reads and programs on the same device see its results."""

    def time(self, *buffers: Buffer) -> float:
        """Run it to its end, and return the seconds it took by the device's `clock`."""


@dataclass(eq=False, repr=False)
class Device(ABC):
    """A device is opened once per process, and may be used from several threads."""

    name: str
    """`cpu`, or a GPU API with `:index` past the first."""
    kind: Literal["cpu", "gpu"]
    """What the hardware is: OpenCL on a CPU driver is a `cpu`."""
    description: str
    version: str
    """Of the driver or compiler. Whatever is stored for this device is keyed by it."""
    clock: Literal["device", "wall"] = "wall"
    limits: Mapping[str, int] = field(default_factory=dict)

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """Uninitialised memory, aligned to 64 bytes or more, or `OutOfMemoryError`."""

    @abstractmethod
    def write(self, target: Address, array: Array) -> None:
        """Copy a contiguous array's bytes in, after all work started so far."""

    @abstractmethod
    def read(self, source: Address, array: Array) -> None:
        """Fill a contiguous array, after all work started so far."""

    @abstractmethod
    def default_knobs(self, task: Task, given: Knobs) -> Knobs:
        """`given`, completed by rule. Compiles nothing, so it also answers whether a task is supported.

        Raises `UnsupportedError` for a task with no kernel here, and `ArgumentError` for knobs that cannot work.
        """

    @abstractmethod
    def space(self, task: Task, strategy: str | None = None) -> Mapping[str, Sequence[Any]]:
        """Per knob, the values worth trying under a strategy, by default the rule's. `strategy` lists them all."""

    @abstractmethod
    def fingerprint(self, task: Task) -> str:
        """A hash of the source that this task's kernels come from."""

    @abstractmethod
    def source(self, task: Task, knobs: Knobs) -> str:
        """The text that is compiled for complete `knobs`."""

    @abstractmethod
    def build(self, task: Task, knobs: Knobs, weights: Sequence[Array] = ()) -> Kernel:
        """Compile with complete `knobs`, through the device's caches."""

    @abstractmethod
    def record(self, calls: Sequence[Call]) -> Program:
        """The program keeps the kernels and buffers alive. Calls with nothing to write are skipped."""

    def knobs(self, task: Task, given: Knobs | None = None) -> Knobs:
        """The knobs that a call will use: a kept winner, unless more is given than a limit on threads."""
        given = given or {}
        if given.keys() <= {"threads"} and (kept := winner(self, task, given.get("threads"))):
            # A winner that no longer fits must not break the call.
            with suppress(TractlabError, TypeError):
                return self.default_knobs(task, kept)
        return self.default_knobs(task, given)

    def compile(self, task: Task, knobs: Knobs | None = None, weights: Sequence[Array] = ()) -> Kernel:
        return self.build(task, self.knobs(task, knobs), weights)

    def fuse(self, first: Task, second: Task, threads: int | None = None) -> Task | None:
        """One task for both, where that is faster. Only `second` reads the output of `first`, as its first input.

        The new task takes their other inputs and their weights, in order.
        """
        return None

    def compile_all(self, requests: Sequence[Request]) -> list[Kernel]:
        """Devices whose compilers can work side by side override this."""
        return [self.compile(*request) for request in requests]

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.description}>"
