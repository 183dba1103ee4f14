"""The matrices of Winograd's convolution along one axis, from Toom-Cook interpolation."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tractlab.core.view import Array

_POINTS = {
    1: (1.0,),
    2: (0.625, 1.5),
    3: (0.5, 1.0, 2.0),
    4: (0.375, 0.875, 1.25, 2.5),
    5: (0.375, 0.625, 1.0, 1.5, 3.0),
}
_POINTS_WITHOUT_ZERO = {
    1: (1.0,),
    2: (0.375, 1.25),
    3: (0.25, 0.875, 1.75),
    4: (0.25, 0.625, 1.125, 2.0),
    5: (0.25, 0.625, 0.875, 1.5, 2.5),
}
"""By their number, the pairs ±p of short binary fractions that give the least `Scheme.noise`."""
MAX_POINTS = 12


@dataclass(frozen=True, eq=False)
class Scheme:
    """A tile of outputs is `output @ ((kernel @ taps) * (input @ cells))`, with one multiplication per point."""

    input: Array
    kernel: Array
    output: Array

    @property
    def points(self) -> int:
        return len(self.input)

    @property
    def noise(self) -> float:
        """How many times larger its rounding error is than that of the plain sum."""
        sizes = (self.kernel**2).sum(1) * (self.input**2).sum(1)
        return float(np.sqrt((self.output**2 @ sizes).mean() / self.kernel.shape[1]))


@cache
def scheme(outputs: int, taps: int, stride: int = 1) -> Scheme:
    """With one output or one tap, it is the plain sum."""
    if outputs == 1:
        return Scheme(np.eye(taps), np.eye(taps), np.ones((1, taps)))
    if stride > 1:
        return _interleaved(outputs, taps, stride)
    if taps == 1:
        return Scheme(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    count = outputs + taps - 1
    pairs, zero = divmod(count - 1, 2)
    points = [0.0] * zero + [p * sign for p in (_POINTS if zero else _POINTS_WITHOUT_ZERO)[pairs] for sign in (1, -1)]

    def powers(columns: int) -> Array:
        """The last row stands for the point at infinity."""
        return np.vstack([np.vander(points, columns, increasing=True), np.eye(columns)[-1]])

    # Each row of the input transform is a monic polynomial that vanishes at the other points, which keeps it exact.
    input, scales = np.zeros((count, count)), np.ones(count)
    for row in range(count):
        others = points[:row] + points[row + 1 :]
        input[row, : len(others) + 1] = np.poly(others)[::-1]
        if row < len(points):
            scales[row] = np.prod(points[row] - np.array(others))
    return Scheme(input, powers(taps) / scales[:, None], powers(outputs).T)


def _interleaved(outputs: int, taps: int, stride: int) -> Scheme:
    """A strided convolution is the sum of `stride` plain ones, each over every so many cells and taps."""
    cells, kernel = np.eye((outputs - 1) * stride + taps), np.eye(taps)
    phases = [scheme(outputs, len(kernel[phase::stride])) for phase in range(stride)]
    return Scheme(
        np.vstack([each.input @ cells[phase::stride] for phase, each in enumerate(phases)]),
        np.vstack([each.kernel @ kernel[phase::stride] for phase, each in enumerate(phases)]),
        np.hstack([each.output for each in phases]),
    )
