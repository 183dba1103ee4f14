"""What is tuned, and what comes of trying one candidate on it."""

import math
import operator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError
from tractlab.core.text import card, dims
from tractlab.device.base import Knobs
from tractlab.measure.timer import Timing, time_text
from tractlab.ops.poolspec import PoolSpec
from tractlab.tasks.base import Task

MAX_ELEMENTS = 1 << 29

Status = Literal["ok", "dropped", "wrong", "uncompilable", "oversized", "invalid", "crashed", "timed out"]


class About(NamedTuple):
    """The work in words. `name` is that of a model's node, with its op in front."""

    name: str
    work: str
    shape: str
    layout: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}{', ' * bool(self.name)}{self.work} on {self.shape} {self.dtype}"


@dataclass(frozen=True)
class Work:
    """All that another process needs to measure candidates."""

    task: Task
    device: str
    about: About
    threads: int | None = None
    edits: tuple[tuple[str, str], ...] = ()
    cold: bool = True
    """Whether a GPU finds the input in its memory, and not in its cache as a model's step does."""

    @property
    def given(self) -> Knobs:
        return {"threads": self.threads} if self.threads else {}


def pool_task(pool: PoolSpec, shape: Any, dtype: DTypeLike, name: str = "") -> tuple[Task, About]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise ArgumentError(f"shape must be whole numbers in the layout {pool.layout}, got {shape!r}") from None
    try:
        dtype = np.dtype(dtype)
    except TypeError:
        raise ArgumentError(f"dtype {dtype!r} is unknown; use one such as 'float32' or 'float16'") from None
    if min(sizes, default=1) < 1 or math.prod(sizes) > MAX_ELEMENTS:
        raise ArgumentError(f"cannot tune on shape {dims(sizes)}: it may hold 1 to {MAX_ELEMENTS:,} elements")
    task = pool.task(sizes, dtype)
    if not 0 < task.y.size <= MAX_ELEMENTS:
        raise ArgumentError(f"cannot tune for {task.y.size:,} outputs: there may be 1 to {MAX_ELEMENTS:,}")
    return task, About(name, repr(pool), dims(sizes), pool.layout, dtype.name)


def _place(name: str) -> tuple[bool, bool, bool, str]:
    return name != "strategy", name != "threadgroup", name != "vector", name


@dataclass(frozen=True)
class Candidate:
    """Knobs as a key, and whether they run a person's edit of the kernel."""

    settings: tuple[tuple[str, Any], ...]
    edited: bool = False

    @classmethod
    def of(cls, knobs: Knobs, edited: bool = False) -> Self:
        return cls(tuple(sorted(knobs.items(), key=lambda knob: _place(knob[0]))), edited)

    @property
    def knobs(self) -> dict[str, Any]:
        return dict(self.settings)


COPY = Candidate.of({"strategy": "copy"})
"""Stands for a plain copy that moves as many bytes as the work must."""


@dataclass(frozen=True, repr=False)
class Trial:
    """A candidate and its fate. Only one whose answer was right has a `timing`."""

    candidate: Candidate
    status: Status
    timing: Timing | None = None
    note: str = ""
    verdict: str = ""
    """Of a finalist: `best`, `tie` or `slower`."""
    found_s: float = 0
    """How far into the sweep it was measured."""

    @property
    def knobs(self) -> dict[str, Any]:
        return self.candidate.knobs

    @property
    def threadgroup(self) -> tuple[int, int, int] | None:
        return self.knobs.get("threadgroup")

    @property
    def seconds(self) -> float:
        return self.timing.median if self.timing else math.inf

    @property
    def time_us(self) -> float:
        return self.timing.median * 1e6 if self.timing else math.nan

    def __repr__(self) -> str:
        return f"<Trial {knobs_text(self.knobs)}: {time_text(self.seconds) if self.timing else self.status}>"

    def _repr_html_(self) -> str:
        return card(time_text(self.seconds) if self.timing else f"{self.status}: {self.note}", self.knobs)


def knobs_text(knobs: Knobs) -> str:
    """`block, threadgroup 32x4x1, vector 4`."""
    words = (value if name == "strategy" else f"{name} {value_text(value)}" for name, value in knobs.items())
    return ", ".join(map(str, words))


def value_text(value: Any) -> str:
    return dims(value) if isinstance(value, tuple) else str(value)
