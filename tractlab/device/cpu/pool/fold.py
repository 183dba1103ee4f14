"""What each kind of pool does with values, apart from the loops that visit them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, and_, or_
from typing import Any, Self

import numpy as np

from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.elementary import exp, log
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.values import Type, Value
from tractlab.tasks.pool import Pooling

Partial = Value | None
"""The fold of some cells, or None where there are none."""

_LONG_SUM = 4096
"""Past this many terms in a row, float32 would lose digits that the result needs."""


@dataclass(frozen=True)
class Fold:
    """Cells `enter`, are combined as `working` values, and `leave`."""

    task: Pooling
    working: np.dtype[Any]

    @classmethod
    def of(cls, task: Pooling, terms: int = 0) -> Self:
        """`terms` is the length of the longest chain of additions."""
        dtype = task.x.dtype
        powers_overflow = task.kind == "lp" and task.p != 1 and not (task.p == 2 and dtype == np.float16)
        if powers_overflow or (task.kind != "max" and terms > _LONG_SUM):
            return cls(task, np.dtype(np.float64))
        return cls(task, np.dtype(np.float32) if dtype == np.float16 else dtype)

    @property
    def kind(self) -> str:
        return self.task.kind

    @property
    def neutral(self) -> float:
        if self.kind != "max":
            return 0
        return -np.inf if self.working.kind == "f" else int(np.iinfo(self.working).min)

    @property
    def weight(self) -> int:
        """About how many instructions it takes to read one vector and fold it in."""
        if self.kind == "lp":
            return 6 if self.task.p in (1, 2) else 20
        return 3 if self.kind == "max" else 2

    @property
    def parting(self) -> int:
        """About how many instructions it takes to finish one vector and store it."""
        return self.weight if self.kind == "lp" else 2

    def bound(self, operands: Sequence[Pointer]) -> tuple[Self, Pointer, Pointer]:
        """This fold for the code of one stage, with the input and output to `load` from and `store` to."""
        return self, operands[0], operands[1]

    def nothing(self, b: Builder, lanes: int) -> Value:
        return b.constant(self.neutral, Type.of(self.working, lanes))

    def present(self, b: Builder, total: Partial, lanes: int) -> Value:
        return self.nothing(b, lanes) if total is None else total

    def load(self, source: Pointer, lanes: int, run: range | None = None, stride: int = 1) -> Value:
        """Entered cells. Only elements in the `run`, counted from `source`, may be read; other lanes are neutral."""
        b = source.builder
        valid = range(lanes) if run is None else range(max(0, run.start), min(lanes, run.stop))
        if run is None or len(valid) == lanes:
            return self._enter(source.load(lanes, stride=stride), source, stride)
        if b.target.masks:
            return self.load_where(source, b.mask(valid, lanes))
        # A whole vector from further inside the run is quicker than pieces of one.
        start = max(run.start, min(0, run.stop - lanes))
        cells = self._enter((source + start).load(lanes, min(lanes, len(run))), source + start, 1)
        picks = [lane - start if lane in valid else lanes + lane for lane in range(lanes)]
        return cells.pick(picks, self.nothing(b, lanes))

    def load_where(self, source: Pointer, mask: Value) -> Value:
        cells = self._enter(source.load_where(mask), source, 1)
        return source.builder.select(mask, cells, self.neutral) if self.neutral else cells

    def only_if(self, keep: Value, cells: Value) -> Value:
        """The cells, or neutral values if the scalar `keep` is false. A select on a scalar would become a branch."""
        bits = np.dtype(f"i{self.working.itemsize}")
        mask = (0 - keep.to(bits)).splat(cells.lanes)
        kept: Value = cells.view(bits) & mask
        if self.neutral:
            kept |= self.nothing(cells.builder, cells.lanes).view(bits) & ~mask
        return kept.view(self.working)

    def combine(self, *parts: Value) -> Value:
        if self.kind != "max":
            return reduce(add, parts)
        b = parts[0].builder
        largest: Value = reduce(b.maximum, parts)
        if len(parts) == 1 or self.working.kind != "f" or not b.target.x86:
            return largest
        # x86 keeps only the NaN of the last operand. One comparison finds that of two others.
        others = parts[:-1]
        pairs = [(others[i], others[min(i + 1, len(others) - 1)]) for i in range(0, len(others), 2)]
        if b.target.masks or largest.lanes == 1:
            return b.select(reduce(and_, (first.ordered(second) for first, second in pairs)), largest, np.nan)
        bits = np.dtype(f"i{self.working.itemsize}")
        ones = (0 - first.unordered(second).to(bits) for first, second in pairs)
        poisoned: Value = reduce(or_, ones, largest.view(bits))
        return poisoned.view(self.working)

    def all(self, parts: Iterable[Partial]) -> Partial:
        present = [part for part in parts if part is not None]
        return self.combine(*present) if present else None

    def leave(self, total: Value) -> Value:
        """The result, but for the average's division."""
        if self.kind != "lp":
            return total
        return total.builder.intrinsic("sqrt", total) if self.task.p == 2 else self._power(total, 1 / self.task.p)

    def store(self, place: Pointer, result: Value, count: int | None = None, stride: int = 1) -> None:
        place.store(result, count, stride)

    def _enter(self, cells: Value, source: Pointer, stride: int) -> Value:
        cells = cells.to(self.working)
        return self._power(abs(cells), self.task.p) if self.kind == "lp" else cells

    def _power(self, base: Value, exponent: float) -> Value:
        """Of a base that is not negative."""
        if exponent == 1:
            return base
        if exponent % 1 == 0 and exponent <= 64:
            root = self._power(base, exponent // 2)
            result: Value = root * root * base if exponent % 2 else root * root
            return result
        # The final root multiplies an error by 1 / p.
        logs, exps = (10, 13) if self.task.y.dtype == np.float64 or self.task.p < 0.5 else (5, 8)
        name = "power" if exponent == self.task.p else "root"
        return base.builder.outlined(name, lambda x: exp(log(x, logs) * exponent, exps), base)
