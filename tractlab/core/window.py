"""The geometry of a sliding window, resolved once for shape rules, kernels and pictures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tractlab.core.errors import ArgumentError
from tractlab.core.text import dims

Sizes = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]

MAX_EXTENT = 2**31 - 1
"""The largest kernel, stride, dilation or pad along one axis."""

_MODES = {"valid": "valid", "same": "same_upper", "same_upper": "same_upper", "same_lower": "same_lower"}


@dataclass(frozen=True, slots=True)
class Axis:
    """One spatial axis. Tap `t` of output `o` reads input position `start(o) + t * dilation`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    out: int

    @classmethod
    def unit(cls, size: int = 1) -> Self:
        """An axis that the window passes through unchanged."""
        return cls(size, 1, 1, 1, 0, 0, size)

    @property
    def extent(self) -> int:
        """The length of the dilated kernel."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the end padding. Only ceil mode does that."""
        return max(0, self.start(self.out - 1) + self.extent - self.size - self.after) if self.out else 0

    @property
    def interior(self) -> range:
        """The outputs whose taps all lie inside the input."""
        first = min(self.out, -(-self.before // self.stride))
        return range(first, max(first, min(self.out, (self.size + self.before - self.extent) // self.stride + 1)))

    def start(self, output: int) -> int:
        """The input position of an output's first tap; negative in the padding before."""
        return output * self.stride - self.before

    def taps(self, output: int, *, padding: bool = False) -> range:
        """Which of an output's taps lie inside the input, or with `padding` inside the padded input."""
        low, high = (-self.before, self.size + self.after) if padding else (0, self.size)
        first = min(self.kernel, max(0, -((self.start(output) - low) // self.dilation)))
        return range(first, max(first, min(self.kernel, -((self.start(output) - high) // self.dilation))))

    def span(self, output: int) -> range:
        """The input positions that an output reads."""
        taps, start = self.taps(output), self.start(output)
        return range(start + taps.start * self.dilation, start + taps.stop * self.dilation, self.dilation)

    def outputs(self, tap: int) -> range:
        """The outputs for which `tap` lies inside the input."""
        shift = self.before - tap * self.dilation
        first = min(self.out, max(0, -(-shift // self.stride)))
        return range(first, max(first, min(self.out, -(-(self.size + shift) // self.stride))))


@dataclass(frozen=True, slots=True)
class Window:
    """A window over every spatial axis of an input, outermost axis first."""

    axes: tuple[Axis, ...]

    @classmethod
    def resolve(
        cls,
        sizes: Sequence[int],
        kernel: Sizes,
        stride: Sizes = 1,
        padding: Padding = "valid",
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Self:
        """Apply the rules in docs/pooling.md to an input with these spatial `sizes`."""
        rank = len(sizes)
        kernels, strides = per_axis("kernel", kernel, rank), per_axis("stride", stride, rank)
        dilations, pads = per_axis("dilation", dilation, rank), per_axis_padding(padding, rank)
        axes = tuple(
            _resolve(
                sizes[i], kernels[i], strides[i], dilations[i], pads if isinstance(pads, str) else pads[i], ceil_mode
            )
            for i in range(rank)
        )
        if any(axis.out < 0 for axis in axes):
            dilated = f" (dilated to {dims(a.extent for a in axes)})" if max(dilations) > 1 else ""
            padded = dims(a.size + a.before + a.after for a in axes)
            raise ArgumentError(f"kernel {dims(kernels)}{dilated} does not fit the padded input {padded}")
        return cls(axes)

    def __iter__(self) -> Iterator[Axis]:
        return iter(self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def out(self) -> tuple[int, ...]:
        return tuple(axis.out for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def is_global(self) -> bool:
        """Whether one window covers exactly the whole input."""
        return all(a.out == 1 and a.before == 0 and a.kernel == a.extent == a.size for a in self.axes)


def _resolve(size: int, kernel: int, stride: int, dilation: int, pad: str | tuple[int, int], ceil_mode: bool) -> Axis:
    extent = (kernel - 1) * dilation + 1
    if pad == "valid":
        pad, ceil_mode = (0, 0), False
    if isinstance(pad, str):
        out = -(-size // stride)
        total = max(0, (out - 1) * stride + extent - size)
        before = total // 2 if pad == "same_upper" else total - total // 2
        return Axis(size, kernel, stride, dilation, before, total - before, out)
    room = size + sum(pad) - extent
    out = (-(-room // stride) if ceil_mode else room // stride) + 1
    if ceil_mode and (out - 1) * stride >= size + pad[0]:
        out -= 1
    return Axis(size, kernel, stride, dilation, *pad, out)


def _entries(value: Any, count: int) -> list[Any]:
    """The entries of a list, tuple or array, or anything else `count` times."""
    ordered = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return list(value) if ordered or getattr(value, "ndim", False) else [value] * count


def _listed(name: str, value: Any, rank: int) -> list[Any]:
    values = _entries(value, rank)
    if len(values) != rank:
        hint = "; (before, after) pairs must nest, as in ((1, 2), (0, 1))" if name == "padding" else ""
        raise ArgumentError(f"{name} {value!r} has {len(values)} entries, but the input has {rank} spatial axes{hint}")
    return values


def _whole(name: str, value: Any, least: int) -> int:
    """Equal values meet in caches, so 2.0 must mean what 2 does."""
    try:
        number = int(value)
    except TypeError, ValueError, OverflowError:
        number = None
    if number is None or number != value:
        raise ArgumentError(f"{name} must be made of whole numbers, got {value!r}")
    if not least <= number <= MAX_EXTENT:
        raise ArgumentError(f"{name} must be from {least} to {MAX_EXTENT:,}, got {number}")
    return number


def per_axis(name: str, value: Sizes, rank: int) -> tuple[int, ...]:
    """A kernel, stride or dilation as one positive int per axis."""
    return tuple(_whole(name, entry, 1) for entry in _listed(name, value, rank))


def per_axis_padding(padding: Padding, rank: int) -> str | tuple[tuple[int, int], ...]:
    """`"valid"`, `"same_upper"`, `"same_lower"`, or one `(before, after)` pair per axis."""
    if isinstance(padding, str) or padding is True:
        if (mode := _MODES.get(str(padding).strip().lower())) is None:
            raise ArgumentError(f"padding {padding!r} is unknown; use numbers or one of {', '.join(_MODES)}")
        return mode
    pairs = []
    for entry in _listed("padding", padding, rank):
        pair = _entries(entry, 2)
        if len(pair) != 2:
            raise ArgumentError(f"padding for one axis is an int or a (before, after) pair, got {entry!r}")
        pairs.append((_whole("padding", pair[0], 0), _whole("padding", pair[1], 0)))
    return tuple(pairs)
