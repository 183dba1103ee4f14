"""Sliding a window over a sequence of vectors, with as few instructions as sharing allows.

Everything here is lazy and remembers its results: an instruction is written when it is first needed, and only once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from tractlab.core.window import Axis
from tractlab.device.cpu.pool.fold import Fold, Partial
from tractlab.device.cpu.shuffles import floor_power, gather
from tractlab.device.cpu.values import Value

Line = Callable[[int], Partial]
"""The vector at each index of a sequence."""


def slide(fold: Fold, axis: Axis, read: Line, count: int) -> Iterator[Partial]:
    """The results of `count` successive windows whose taps are whole vectors. The first tap is `read(0)`.

    Neighbouring windows share a core, and running folds outward from it give each the rest, as in van Herk's method.
    """
    kernel, stride = axis.kernel, axis.stride
    group = max(1, (kernel - 2) // stride + 1) if axis.dilation == 1 else 1

    def running(start: Partial, steps: Sequence[int]) -> list[Partial]:
        totals = [start]
        for at in steps:
            totals.append(fold.all([totals[-1], *map(read, range(at, at + stride))]))
        return totals

    for first in range(0, count * stride, group * stride):
        last = min(first + group * stride, count * stride) - stride
        core = fold.all(map(read, range(last, first + axis.extent, axis.dilation)))
        heads = running(core, range(first, last, stride)[::-1])[::-1]
        tails = running(None, range(first + kernel, last + kernel, stride))
        yield from map(fold.all, zip(heads, tails))


@dataclass(frozen=True)
class Sweep:
    """Slides a window along the lanes of a line whose pixels have `channels` elements each."""

    fold: Fold
    nothing: Value
    channels: int

    def window(self, line: Line, kernel: int, stride: int, dilation: int) -> Line:
        """Pixel `i` of the result folds pixels `i * stride + tap * dilation` of the line."""
        if stride == 1:
            return self._dense(line, kernel, dilation * self.channels)
        if dilation == 1 and kernel % 2 == stride % 2 == 0:
            pairs = self._folded(self._every(line, 2, 0), self._every(line, 2, 1))
            return self.window(pairs, kernel // 2, stride // 2, 1)
        if dilation == 1 and stride <= min(3, kernel):
            # Taps that are a stride apart slide densely over one phase of the line.
            phases = [(self._every(line, stride, phase), len(range(phase, kernel, stride))) for phase in range(stride)]
            return self._folded(*(self._dense(phase, taps, self.channels) for phase, taps in phases))
        return self._every(self._dense(line, kernel, dilation * self.channels), stride, 0)

    def _dense(self, line: Line, kernel: int, step: int) -> Line:
        """Element `i` folds `i + tap * step`. A wide window is made of windows half as wide."""
        if kernel <= 3:
            return self._folded(*(self._shifted(line, tap * step) for tap in range(kernel)))
        # A maximum may count a cell twice, so its halves can overlap.
        part = floor_power(kernel - 1) if self.fold.kind == "max" and kernel > 5 else kernel // 2
        half = self._dense(line, part, step)
        if 2 * part >= kernel:
            return self._folded(half, self._shifted(half, (kernel - part) * step))
        return self._folded(half, self._shifted(half, part * step), self._shifted(line, 2 * part * step))

    def _folded(self, *lines: Line) -> Line:
        return cache(lambda index: self.fold.all(line(index) for line in lines))

    def _shifted(self, line: Line, by: int) -> Line:
        return self._moved(line, lambda element: element + by)

    def _every(self, line: Line, stride: int, phase: int) -> Line:
        channels = self.channels
        return self._moved(line, lambda element: (element // channels * stride + phase) * channels + element % channels)

    def _moved(self, line: Line, source: Callable[[int], int]) -> Line:
        lanes = self.nothing.lanes

        def present(index: int) -> Value:
            vector = line(index)
            return self.nothing if vector is None else vector

        @cache
        def moved(index: int) -> Partial:
            positions = [source(index * lanes + lane) for lane in range(lanes)]
            found = {at: line(at) is not None for at in dict.fromkeys(position // lanes for position in positions)}
            if not any(found.values()):
                return None
            # All absent vectors are alike, so one of them serves.
            absent = next((at for at, there in found.items() if not there), 0)
            return gather(present, lanes, [p if found[p // lanes] else absent * lanes + p % lanes for p in positions])

        return moved
