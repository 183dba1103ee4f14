"""What a family of CPU kernels provides: knobs, and a design made of stages."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tractlab.core.view import Array
from tractlab.device.base import Knobs
from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import INDEX, Value
from tractlab.tasks.base import Task

BYTES_PER_NANOSECOND = 80
"""About how fast one core moves data through its caches, for `Stage.nanoseconds`."""


@dataclass(frozen=True)
class Frame:
    """What the code of a stage is given. `scratch` and `local` point at bytes, aligned to 64."""

    first: Value
    last: Value
    """It does the work items from `first` up to, but not including, `last`. There is at least one."""
    operands: Sequence[Pointer]
    """The task's inputs, then its outputs, each with its view's type."""
    scratch: Pointer
    """`Design.scratch` bytes that all stages and threads of one call share."""
    local: Pointer
    """`Stage.local` bytes for this thread alone. They keep nothing from one range of items to the next."""
    routines: Sequence[Pointer]
    """The functions of `Design.routines`, for `Builder.call`."""
    weights: Pointer

    def weight(self, index: int, dtype: Any = np.float32) -> Pointer:
        """One of the arrays that `Design.pack` returned."""
        return (self.weights + index).follow(dtype)


@dataclass(frozen=True)
class Stage:
    """Independent work items, which threads share in ranges. A stage starts when the one before has ended."""

    emit: Callable[[Builder, Frame], None]
    items: int
    nanoseconds: float
    """Roughly how long all items take one core. It decides how many threads are worth waking."""
    local: int = 0


@dataclass(frozen=True)
class Routine:
    """A function that is compiled once for all the kernels that call it. `emit` writes a function named `routine`."""

    key: Hashable
    """A value whose repr says everything that the code depends on, the target aside."""
    emit: Callable[[Builder], None]

    def source(self, target: Target) -> str:
        b = Builder(target)
        self.emit(b)
        return str(b)


@dataclass(frozen=True)
class Design:
    """A kernel before any code is written. Making one must be cheap, since a warm cache needs nothing else."""

    stages: Sequence[Stage]
    scratch: int = 0
    pack: Callable[[Sequence[Array]], Sequence[Array]] = lambda weights: ()
    """From the task's weights to the arrays that the code reads, which the kernel keeps as they are."""
    routines: Sequence[Routine] = ()
    key: Hashable = None
    """Like a routine's, where kernels of different tasks or knobs can share their code."""

    def source(self, task: Task, target: Target) -> str:
        b = Builder(target)
        views = (*task.inputs, *task.outputs)
        for number, stage in enumerate(self.stages):
            with b.function(f"stage{number}", np.int64, INDEX, INDEX, np.uint8) as (table, first, last, local):
                operands = [(table + i).follow(view.dtype) for i, view in enumerate(views)]
                rest = table + len(views)
                scratch, *routines = ((rest + i).follow(np.uint8) for i in range(1 + len(self.routines)))
                stage.emit(b, Frame(first, last, operands, scratch, local, routines, rest + (1 + len(routines))))
        return str(b)


@dataclass(frozen=True)
class Family:
    """The kernels of one type of task. The device adds and checks the knob `threads`, an upper limit."""

    design: Callable[[Any, Knobs, Target], Design]
    knobs: Callable[[Any, Knobs, Target], Knobs] = lambda task, given, target: {}
    """Its own knobs: those given, completed by rule. `given` always has `threads`. Others that it omits are refused."""
    space: Callable[[Any, str | None, Target], Mapping[str, Sequence[Any]]] = lambda task, strategy, target: {}
