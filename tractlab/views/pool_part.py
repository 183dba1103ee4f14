"""The part of a pool that fits on screen, and what each of its cells does. All geometry comes from `Window`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tractlab.core.text import count_text, dims
from tractlab.core.view import Array, Shape
from tractlab.core.window import Axis, Window
from tractlab.ops.poolspec import PoolSpec

# By rank, the most positions drawn along each axis.
_ROOM = {1: (24,), 2: (16, 16), 3: (4, 8, 8)}
_LISTED = 9


def number(value: Any, digits: int = 4) -> str:
    if isinstance(value, int | np.integer):
        return str(value)
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e5 else f"{value:.{digits}g}".replace("e+0", "e")


def readers(axis: Axis, position: int) -> range:
    """The outputs with a tap on a position, which may lie in the padding."""
    last = min(axis.out - 1, (position + axis.before) // axis.stride)
    first = max(0, -((axis.extent - 1 - position - axis.before) // axis.stride))
    period = axis.dilation // math.gcd(axis.stride, axis.dilation)
    hits = (output for output in range(first, last + 1)[:period] if position in reach(axis, output))
    return range(next(hits, last + 1), last + 1, period)


def reach(axis: Axis, output: int) -> range:
    """The positions of all of an output's taps, inside the input or not."""
    return range(axis.start(output), axis.start(output) + axis.extent, axis.dilation)


@dataclass(frozen=True)
class Stretch:
    """The input positions and outputs that are drawn along one axis."""

    axis: Axis
    positions: range
    outputs: range

    @classmethod
    def around(cls, axis: Axis, output: int, room: int) -> Self:
        """The whole axis if it fits in `room`, else the page of it that holds `output`."""
        end = axis.size + axis.after + axis.overhang
        if axis.before + end <= room:
            return cls(axis, range(-axis.before, end), range(axis.out))
        length = min(room, max(axis.extent, room * 3 // 4, 4))
        count = max(1, (length - axis.extent) // axis.stride + 1)
        first = max(0, min(output // count * count, axis.out - count))
        start = axis.start(first) if axis.extent <= length else max(axis.start(first), -min(axis.before, length // 4))
        start = min(start, end - length)
        return cls(axis, range(start, start + length), range(first, min(axis.out, first + count)))

    @property
    def zoomed(self) -> bool:
        return len(self.positions) < self.axis.before + self.axis.size + self.axis.after + self.axis.overhang

    @cached_property
    def taps(self) -> dict[int, list[int]]:
        """Per drawn output, its drawn taps."""
        return {o: [p for p in self.positions if p in reach(self.axis, o)] for o in self.outputs}

    @cached_property
    def feeds(self) -> dict[int, range]:
        """Per drawn position, every output that reads it."""
        return {position: readers(self.axis, position) for position in self.positions}

    def zone(self, position: int) -> str:
        if position >= self.axis.size + self.axis.after:
            return "overhang"
        return "before" if position < 0 else "after" if position >= self.axis.size else "input"


class Result(NamedTuple):
    value: Any
    winner: Shape | None
    story: str


@dataclass(frozen=True, eq=False)
class Part:
    pool: PoolSpec
    window: Window
    plane: Array
    stretches: tuple[Stretch, ...]

    @classmethod
    def around(cls, pool: PoolSpec, plane: Array, cursor: Sequence[int]) -> Self:
        window = pool.window(pool.axes.arrange((1, 1, *plane.shape)))
        return cls(pool, window, plane, tuple(map(Stretch.around, window, cursor, _ROOM[window.rank])))

    @property
    def names(self) -> str:
        return "DHW"[-self.window.rank :]

    @property
    def zoomed(self) -> bool:
        """Whether rows or columns are left out. Slices have their own buttons."""
        return any(stretch.zoomed for stretch in self.stretches[-2:])

    def cells(self) -> Iterator[Shape]:
        return itertools.product(*(stretch.positions for stretch in self.stretches))

    def reads(self, cell: Shape) -> int:
        """How many windows have a tap on a cell."""
        return math.prod(len(stretch.feeds[position]) for stretch, position in zip(self.stretches, cell))

    def zone(self, cell: Shape) -> str:
        """`input`, `unread`, or where outside the input a cell lies."""
        zones = [stretch.zone(position) for stretch, position in zip(self.stretches, cell)]
        outside = next((zone for zone in ("overhang", "before", "after") if zone in zones), None)
        return outside or ("input" if self.reads(cell) else "unread")

    def is_interior(self, output: Shape) -> bool:
        return all(o in axis.interior for axis, o in zip(self.window, output))

    @cached_property
    def results(self) -> dict[Shape, Result]:
        """Each drawn output, in row-major order."""
        with np.errstate(all="ignore"):
            return {at: self._result(at) for at in itertools.product(*(s.outputs for s in self.stretches))}

    def _result(self, output: Shape) -> Result:
        spans = [axis.span(o) for axis, o in zip(self.window, output)]
        block = self.plane[tuple(slice(span.start, span.stop, span.step) if span else slice(0) for span in spans)]
        terms = [number(v) for v in block.flat] if block.size <= _LISTED else [f"{block.size:,} cells"]
        head, kind, p = f"output {list(output)} =", self.pool.kind, self.pool.p
        if kind == "max":
            if not block.size:
                least = -np.inf if block.dtype.kind == "f" else np.iinfo(block.dtype).min
                return Result(least, None, f"{head} {least}: the window holds no input cell, and padding never wins")
            tap = np.unravel_index(block.argmax(), block.shape)
            winner = tuple(span[t] for span, t in zip(spans, tap))
            story = f"{head} max({', '.join(terms)}) = {number(block[tap])}, from input {list(winner)}"
            return Result(block[tap], winner, story)
        if kind == "lp":
            total = (np.abs(block, dtype=np.float64) ** p).sum()
            value = total ** (1 / p)
            story = f"{head} (sum of |x|^{p:g} over {', '.join(terms) or 'no cells'})^(1/{p:g})"
            return Result(value, None, f"{story} = {number(total)}^(1/{p:g}) = {number(value)}")
        total, added = block.sum(dtype=np.float64), " + ".join(terms).replace("+ -", "- ") or "0"
        added = added if block.size <= _LISTED else f"sum of {added}"
        if kind == "sum":
            return Result(total, None, f"{head} {added} = {number(total)}")
        padded = self.pool.count_include_pad
        divisor = math.prod(len(axis.taps(o, padding=padded)) for axis, o in zip(self.window, output))
        counted = f"; the divisor counts {divisor - block.size:,} of padding" if divisor > block.size else ""
        story = f"{head} ({added}) / {divisor} = {number(total)} / {divisor} = {number(total / divisor)}{counted}"
        return Result(total / divisor, None, story)

    def story(self, cell: Shape) -> str:
        """What an input or padding cell is, and the outputs it feeds."""
        zone, count = self.zone(cell), self.reads(cell)
        outside = {"before": "padding before", "after": "padding after", "overhang": "ceil-mode overhang"}
        if zone in outside:
            return f"{list(cell)} is {outside[zone]}, under {count_text(count, 'window')}; it holds no value"
        head = f"input {list(cell)} = {number(self.plane[cell])}"
        if not count:
            return f"{head} is read by no window, so it cannot affect the output"
        fed = itertools.product(*(s.feeds[position][:_LISTED] for s, position in zip(self.stretches, cell)))
        listed = ", ".join(str(list(output)) for output in itertools.islice(fed, _LISTED))
        return f"{head} feeds {count_text(count, 'output')}: {listed}{', …' * (count > _LISTED)}"

    def formulas(self) -> list[str]:
        """The rule for the output size, then each axis with its numbers filled in."""
        same = self.pool.padding in ("same_upper", "same_lower")
        rounding, rounded = ("ceil", math.ceil) if self.pool.ceil_mode else ("floor", math.floor)
        lines = [
            "out = ceil(size / stride), padded as needed"
            if same
            else f"out = {rounding}((size + before + after - window) / stride) + 1"
        ]
        for name, a in zip(self.names, self.window):
            if same:
                line = f"ceil({a.size} / {a.stride}) = {a.out}, padded {a.before} before and {a.after} after"
            else:
                plain = rounded((a.size + a.before + a.after - a.extent) / a.stride) + 1
                line = f"{rounding}(({a.size} + {a.before} + {a.after} - {a.extent}) / {a.stride}) + 1 = {plain}"
                line += f", less one that would start past the input = {a.out}" * (plain != a.out)
            dilated = f"; window = ({a.kernel} - 1) × {a.dilation} + 1 = {a.extent}" * (a.dilation > 1)
            lines.append(f"{name}: {line}{dilated}")
        return lines

    def notes(self) -> list[str]:
        """What a reader could otherwise miss."""
        notes = []
        if not math.prod(self.window.out):
            notes.append(f"The window does not fit, so the output is empty ({dims(self.window.out)}).")
        elif any(s.axis.extent > len(s.positions) for s in self.stretches):
            notes.append("The window is larger than the zoomed part, so only some of its taps are drawn.")
        return notes
