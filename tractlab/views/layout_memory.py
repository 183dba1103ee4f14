"""Where the elements of an NCHW tensor, or of a slice or transpose of it, lie in each layout."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.view import Array, Shape, View, channels_last
from tractlab.ops.poolspec import PoolSpec

LAYOUTS = ("NCHW", "NHWC", "PHWC4")
OVERLAYS = ("none", "window", "threads_width", "threads_channels")
GROUP = 4
"""The channels in one group of PHWC4."""
THREADS = 32
MAX_READS = 2**21
"""The most reads that an overlay counts."""

_SLICE = re.compile(r"(-?\d{1,19})?(?::(-?\d{1,19})?(?::(-?\d{1,19})?)?)?")


@dataclass(frozen=True)
class Tensor:
    """`x[picks].transpose(axes)`, where `x` has the logical `shape`. A source index is one into `x`."""

    shape: Shape
    dtype: np.dtype[Any]
    picks: tuple[range, ...]
    axes: Shape

    @classmethod
    def parse(cls, shape: Shape, dtype: np.dtype[Any], index: str, transpose: str) -> Self:
        """`index` is what goes in the brackets, such as `:, 1:3, ::2`. `transpose` is like `0, 2, 3, 1`."""
        entries = [entry for entry in index.replace(" ", "").split(",") if entry]
        if entries.count("...") == 1:
            at = entries.index("...")
            entries[at : at + 1] = [":"] * (5 - len(entries))
        if len(entries) > 4:
            raise ArgumentError(f"the slice has {len(entries)} entries, but the tensor has 4 axes")
        axes = re.findall(r"[^\s,()]+", transpose) or list("0123")
        if sorted(axes) != list("0123"):
            raise ArgumentError(f"the transpose must name each of 0, 1, 2 and 3 once, got {transpose!r}")
        return cls(shape, dtype, tuple(map(_picked, [*entries, *"::::"], shape)), tuple(map(int, axes)))

    @property
    def seen(self) -> Shape:
        """The shape after slicing and transposing."""
        return tuple(len(self.picks[axis]) for axis in self.axes)

    @cached_property
    def is_whole(self) -> bool:
        return self.axes == (0, 1, 2, 3) and self.picks == tuple(map(range, self.shape))

    @cached_property
    def _dense(self) -> dict[str, View]:
        """PHWC4 has five axes: N, the group, H, W and the channel within the group."""
        n, c, h, w = self.shape
        return {
            "NCHW": View.dense(self.dtype, self.shape),
            "NHWC": View.dense(self.dtype, self.shape, channels_last(4)),
            "PHWC4": View.dense(self.dtype, (n, math.ceil(c / GROUP), h, w, GROUP)),
        }

    def size(self, layout: str) -> int:
        return self._dense[layout].size

    def source(self, index: Sequence[Any]) -> tuple[Any, ...]:
        """The source index of an index, or of arrays of them."""
        return tuple(picks.start + picks.step * index[self.axes.index(a)] for a, picks in enumerate(self.picks))

    def index(self, source: Shape) -> Shape | None:
        """The inverse of `source`; None for an element that the slice leaves out."""
        inside = all(i in picks for i, picks in zip(source, self.picks))
        return tuple(self.picks[axis].index(source[axis]) for axis in self.axes) if inside else None

    def terms(self, layout: str, source: Sequence[Any]) -> list[tuple[Any, int]]:
        """The (coordinate, stride) pairs whose products add up to an element's offset."""
        n, c, h, w = source
        coordinates = (n, c // GROUP, h, w, c % GROUP) if layout == "PHWC4" else source
        return list(zip(coordinates, self._dense[layout].strides))

    def offset(self, layout: str, source: Sequence[Any]) -> Any:
        return sum(coordinate * stride for coordinate, stride in self.terms(layout, source))

    def start(self, layout: str) -> int:
        """The offset of the view's first element."""
        return int(self.offset(layout, self.source((0, 0, 0, 0))))

    def element(self, layout: str, offset: int) -> Shape:
        """The source index at an offset. In the padding of PHWC4, its channel is past the last."""
        view = self._dense[layout]
        n, c, h, w, *lane = (offset // stride % size for size, stride in zip(view.shape, view.strides))
        return (n, c * GROUP + lane[0] if lane else c, h, w)

    def strides(self, layout: str) -> tuple[int | None, ...]:
        """In elements. None for an axis whose steps are uneven, as the channels of PHWC4 are across groups."""
        strides = []
        for axis in self.axes:
            # Steps repeat after one group, so the first few tell.
            picks = self.picks[axis][: GROUP + 1] if len(self.picks[axis]) > 1 else range(2)
            offsets = [self.offset(layout, [i * (a == axis) for a in range(4)]) for i in picks]
            steps = {b - a for a, b in itertools.pairwise(offsets)}
            strides.append(steps.pop() if len(steps) == 1 else None)
        return tuple(strides)

    def story(self, source: Shape) -> str:
        """An element's index, and how the strides give its offset in each layout."""
        if source[1] >= self.shape[1]:
            return (
                f"zero padding at offset {self.offset('PHWC4', source):,}: PHWC4 fills the last group to four channels"
            )
        index = self.index(source)
        head = f"x{list(source)}"
        if not self.is_whole:
            head = f"{head} is outside the slice" if index is None else f"view{list(index)} is {head}"
        sums = (
            f"{layout:<6}offset {' + '.join(f'{i}×{stride}' for i, stride in self.terms(layout, source))}"
            f" = {self.offset(layout, source)}"
            for layout in LAYOUTS
        )
        return "\n".join((head, *sums))


def _picked(entry: str, size: int) -> range:
    """A single position keeps its axis, with size 1."""
    match = _SLICE.fullmatch(entry)
    if match is None:
        raise ArgumentError(f"{entry!r} is not a slice; write entries such as 2, 1:3 or ::-1, with commas between")
    start, stop, step = (None if text is None else int(text) for text in match.groups())
    if step == 0:
        raise ArgumentError(f"the step of {entry!r} cannot be 0")
    if ":" not in entry and start is not None:
        stop = start + 1 or None
    if not (picks := range(size)[start:stop:step]):
        raise ArgumentError(f"{entry!r} picks nothing from an axis of size {size}")
    return picks if len(picks) > 1 else range(picks.start, picks.start + 1)


def reads(tensor: Tensor, pool: PoolSpec, overlay: str, at: Shape) -> tuple[Array, ...]:
    """The source indices that an overlay reads, as four arrays.

    It starts at the last window that begins at or before `at`. In a group, each thread computes one output.
    """
    if overlay == "none" or 0 in (window := pool.window(tensor.seen)).out:
        return (np.zeros(0, np.int64),) * 4
    shape = (*tensor.seen[:2], *window.out)
    first = (*at[:2], *(min(axis.out - 1, (p + axis.before) // axis.stride) for axis, p in zip(window, at[2:])))
    walk = View.dense(tensor.dtype, shape, channels_last(4) if overlay == "threads_channels" else None)
    count = 1 if overlay == "window" else min(THREADS, walk.size)
    start = min(sum(i * stride for i, stride in zip(first, walk.strides)), walk.size - count)
    blocks = []
    for thread in range(start, start + count):
        n, c, *output = (thread // stride % size for size, stride in zip(shape, walk.strides))
        spans = [axis.span(o) for axis, o in zip(window, output)]
        if count * math.prod(map(len, spans)) > MAX_READS:
            raise ArgumentError(f"this overlay reads over {MAX_READS:,} cells, too many to count; choose another")
        blocks.append(np.array(np.meshgrid([n], [c], *spans), np.int64).reshape(4, -1))
    return tensor.source(list(np.concatenate(blocks, axis=1)))
