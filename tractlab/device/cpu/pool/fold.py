"""What each kind of pool does with values, apart from the loops that visit them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add, and_, or_
from typing import Any, Self

import numpy as np

from tractlab.device.cpu.builder import Builder
from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.values import Type, Value
from tractlab.tasks.pool import Pooling

Partial = Value | None
"""The fold of some cells, or None where there are none."""

_LONG_SUM = 4096
"""Past this many terms in a row, float32 would lose digits that the result needs."""
_HALF_NANS = 0x3FF
"""How many float16 bit patterns of each sign are NaN."""


@dataclass(frozen=True)
class Fold:
    """Cells are read as `stored`, `enter`, are combined as `working` values, and `leave`."""

    kind: str
    p: float
    stored: np.dtype[Any]
    working: np.dtype[Any]
    ranked: bool = False
    """Whether float16 is compared as integers in the same order, which needs no conversion and half the vectors."""

    @classmethod
    def of(cls, task: Pooling, terms: int = 0) -> Self:
        """`terms` is the length of the longest chain of additions."""
        dtype = task.x.dtype
        if task.kind == "max" and dtype == task.y.dtype == np.float16 and not task.indices:
            return cls("max", task.p, np.dtype(np.int16), np.dtype(np.int16), ranked=True)
        powers_overflow = task.kind == "lp" and task.p != 1 and not (task.p == 2 and dtype == np.float16)
        if powers_overflow or (task.kind != "max" and terms > _LONG_SUM):
            return cls(task.kind, task.p, dtype, np.dtype(np.float64))
        return cls(task.kind, task.p, dtype, np.dtype(np.float32) if dtype == np.float16 else dtype)

    @property
    def neutral(self) -> float:
        if self.kind != "max":
            return 0
        return -np.inf if self.working.kind == "f" else int(np.iinfo(self.working).min)

    @property
    def weight(self) -> int:
        """About how many instructions it takes to read one vector and fold it in."""
        if self.kind == "lp":
            return 6 if self.p in (1, 2) else 20
        return 4 if self.ranked else 3 if self.kind == "max" else 2

    def operand(self, pointer: Pointer) -> Pointer:
        return pointer.view(self.stored) if self.ranked else pointer

    def nothing(self, b: Builder, lanes: int) -> Value:
        return b.constant(self.neutral, Type.of(self.working, lanes))

    def load(self, source: Pointer, lanes: int, run: range | None = None, stride: int = 1) -> Value:
        """Entered cells. Only elements in the `run`, counted from `source`, may be read; other lanes are neutral."""
        b = source.builder
        valid = range(lanes) if run is None else range(max(0, run.start), min(lanes, run.stop))
        if run is None or len(valid) == lanes:
            return self._enter(source.load(lanes, stride=stride))
        if b.target.masks:
            mask = b.mask(valid, lanes)
            cells = self._enter(source.load_where(mask))
            return b.select(mask, cells, self.neutral) if self.neutral else cells
        # A whole vector from further inside the run is quicker than pieces of one.
        start = max(run.start, min(0, run.stop - lanes))
        cells = self._enter((source + start).load(lanes, min(lanes, len(run))))
        picks = [lane - start if lane in valid else lanes + lane for lane in range(lanes)]
        return cells.pick(picks, self.nothing(b, lanes))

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
        if self.ranked:
            return _sign_folded(total + _HALF_NANS)
        if self.kind != "lp" or self.p == 1:
            return total
        return total.builder.intrinsic("sqrt", total) if self.p == 2 else _power(total, 1 / self.p)

    def _enter(self, cells: Value) -> Value:
        if self.ranked:
            # The subtraction wraps the negative NaNs round to the top, and leaves -inf as the least integer.
            rank: Value = _sign_folded(cells) - _HALF_NANS
            return rank
        cells = cells.to(self.working)
        return _power(abs(cells), self.p) if self.kind == "lp" else cells


def _sign_folded(bits: Value) -> Value:
    """From sign and magnitude to two's complement, and back."""
    folded: Value = bits ^ (bits >> 15 & 0x7FFF)
    return folded


def _power(base: Value, exponent: float) -> Value:
    b = base.builder
    if exponent == 1:
        return base
    if exponent.is_integer() and exponent <= 64:
        root = _power(base, exponent // 2)
        result: Value = root * root * base if exponent % 2 else root * root
        return result
    # The C library takes one value at a time, and a loop keeps the code short.
    cells = b.stack(np.float64, base.lanes)
    cells.store(base)
    with b.loop(0, base.lanes) as lane:
        (cells + lane).store(b.intrinsic("pow", (cells + lane).load(), exponent))
    return cells.load(base.lanes)
