"""Launches of reductions and softmax, in which a team of threads walks each line of terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tractlab.core.view import View, merge_axes
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import (
    Define,
    Family,
    Launch,
    Operand,
    Scratch,
    Shared,
    Space,
    Triple,
    ceil_div,
    halvings,
    power_of_two,
    round_up,
    widest_vector,
)
from tractlab.device.gpu.nn.emit import FOLDER, Bound, layout, part_of, real_type
from tractlab.tasks.formula import IDENTITY
from tractlab.tasks.reduce import NEUTRAL, Reduction, Softmax

_THREADS = 256
_BUSY_THREADS = 1024
"""Per compute unit, the threads that it takes to hide the latency of memory."""
_LONG_WALK = 32
"""The loads per thread past which a second launch costs less than it saves."""


@dataclass(frozen=True)
class Lines:
    """A task's views in x's memory order, but with the `kept` axes, which count the lines, before the others."""

    x: View
    y: View
    kept: int

    @classmethod
    def of(cls, task: Reduction | Softmax) -> Self:
        walked = task.axes if isinstance(task, Reduction) else (task.axis % task.x.rank,)
        order = sorted(task.x.order, key=lambda axis: axis in walked)
        return cls(task.x.transposed(order), task.y.transposed(order), task.x.rank - len(walked))

    @property
    def count(self) -> int:
        return math.prod(self.x.shape[: self.kept])

    @property
    def terms(self) -> int:
        return math.prod(self.x.shape[self.kept :])

    @property
    def along(self) -> bool:
        """Whether a line's terms lie closer together than neighbouring lines do."""
        gaps = [abs(stride) if n > 1 and stride else math.inf for n, stride in zip(self.x.shape, self.x.strides)]
        return min(gaps[self.kept :], default=math.inf) < min(gaps[: self.kept], default=math.inf)

    @property
    def widest(self) -> int:
        """The longest vector that x is read in, and that a `y` of its shape is written in."""
        views = [self.x, self.y] if self.x.shape == self.y.shape else [self.x]
        lines, terms = (merge_axes([part_of(v, axes) for v in views]) for axes in self._halves)
        outer, inner = (lines, terms) if self.along else (terms, lines)
        joined = [replace(a, shape=a.shape + b.shape, strides=a.strides + b.strides) for a, b in zip(outer, inner)]
        return widest_vector(joined, -1) if inner[0].size > 1 else 1

    @property
    def _halves(self) -> tuple[slice, slice]:
        return slice(self.kept), slice(self.kept, None)

    def work(self, vector: int) -> tuple[int, int]:
        """The number of teams, and of loads that each makes."""
        return (self.count, self.terms // vector) if self.along else (self.count // vector, self.terms)

    def launch(self, kernel: str, knobs: Knobs, buffers: Mapping[str, Bound], defines: Mapping[str, Define]) -> Launch:
        threadgroup, vector = knobs["threadgroup"], knobs["vector"]
        team, (teams, _), parts = threadgroup[0 if self.along else 1], self.work(vector), knobs.get("parts", 1)
        lines, terms = self._halves
        geometry = {
            "ALONG": self.along,
            "VECTOR": vector,
            "LINES": self.count,
            "TERMS": self.terms,
            "PART_TERMS": round_up(ceil_div(self.terms, parts), vector),
            **layout("x_line", part_of(self.x, lines)),
            **layout("x_term", part_of(self.x, terms)),
            **layout("y_line", part_of(self.y, lines)),
        }
        grid = (team, teams, parts) if self.along else (teams, team, parts)
        meeting = Shared(real_type(self.x, self.y), math.prod(threadgroup) * (1 if self.along else vector))
        return Launch(kernel, grid, threadgroup, buffers, {**geometry, **defines}, {"meeting": meeting})


def _space(task: Reduction | Softmax, strategy: str | None, limits: Limits) -> Space:
    sizes = halvings(limits.max_threads)
    space: Space = {
        "strategy": ["team"],
        "threadgroup": [(x, y, 1) for x in sizes for y in sizes if 64 <= x * y <= min(512, limits.max_threads)],
        "vector": halvings(Lines.of(task).widest),
    }
    return {**space, "parts": halvings(1024)} if isinstance(task, Reduction) else space


def _threadgroup(lines: Lines, vector: int, limits: Limits) -> Triple:
    """Teams wide enough to read whole cache lines, and wider while the device would otherwise stand idle."""
    teams, loads = lines.work(vector)
    threads = min(_THREADS, limits.max_threads)
    wanted = power_of_two(ceil_div(_BUSY_THREADS * limits.compute_units, max(1, teams)))
    team = min(
        max(wanted, power_of_two(loads // _LONG_WALK), 16 if lines.along else 1), power_of_two(ceil_div(loads, 2))
    )
    if lines.along:
        team = min(team, threads)
        return team, threads // team, 1
    team = min(team, threads // min(8, power_of_two(teams)))
    return threads // team, team, 1


def _knobs(task: Reduction | Softmax, given: Knobs, limits: Limits) -> Knobs:
    lines, space = Lines.of(task), _space(task, None, limits)
    vector = choose(given, "vector", space["vector"], space["vector"][-1])
    threadgroup = given.get("threadgroup") or _threadgroup(lines, vector, limits)
    knobs = {
        "strategy": choose(given, "strategy", space["strategy"], "team"),
        "threadgroup": threadgroup,
        "vector": vector,
    }
    if isinstance(task, Softmax):
        return knobs
    (teams, loads), team = lines.work(vector), threadgroup[0 if lines.along else 1]
    idle = ceil_div(_BUSY_THREADS * limits.compute_units, max(1, teams * team))
    # Long float32 sums also lose digits, so those are cut up even on a full device.
    parts = max(min(idle, loads // (team * _LONG_WALK)), loads // (team * 4096))
    return {**knobs, "parts": choose(given, "parts", space["parts"], min(power_of_two(parts), space["parts"][-1]))}


def _reduce(task: Reduction, knobs: Knobs, x: Bound, y: Bound, more: Mapping[str, Define]) -> Launch:
    defines: dict[str, Define] = {"COMBINE": f"{task.combine}_real", "NEUTRAL": float(NEUTRAL[task.combine])}
    defines |= {"before": task.before, "after": task.after, **more}
    return Lines.of(task).launch("nn/reduce.c", knobs, {"x": x, "y": y}, defines)


def _reduction_launches(task: Reduction, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    if knobs["parts"] == 1:
        return [_reduce(task, knobs, Operand(0), Operand(1), {})]
    lines = Lines.of(task)
    y = part_of(lines.y, slice(lines.kept))
    partial = View.dense(real_type(task.x, task.y), (knobs["parts"], *y.shape))
    scratch = Scratch(partial.dtype, partial.size)
    rest = Reduction(partial, y.broadcast((1, *y.shape)), task.combine, IDENTITY, task.after)
    return [
        _reduce(replace(task, after=IDENTITY), knobs, Operand(0), scratch, layout("y_line", partial)),
        _reduce(rest, _knobs(rest, {"parts": 1}, limits), scratch, Operand(1), {}),
    ]


def _softmax_launches(task: Softmax, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    defines = {"LOG": task.log, "X_TERM": task.x.strides[task.axis], "Y_TERM": task.y.strides[task.axis]}
    return [Lines.of(task).launch("nn/softmax.c", knobs, {"x": Operand(0), "y": Operand(1)}, defines)]


REDUCTION = Family[Reduction](_knobs, _space, _reduction_launches, FOLDER)
SOFTMAX = Family[Softmax](_knobs, _space, _softmax_launches, FOLDER)
