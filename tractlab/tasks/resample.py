"""Table-driven resampling, behind Resize and the reflecting modes of Pad."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tractlab.core.view import Array
from tractlab.tasks.base import Unary


@dataclass(frozen=True)
class Taps:
    """Along one axis, output `i` is `(1 - share[i]) * x[low[i]] + share[i] * x[high[i]]`, or just `x[low[i]]`."""

    low: tuple[int, ...]
    high: tuple[int, ...] = ()
    share: tuple[float, ...] = ()


@dataclass(frozen=True)
class Resample(Unary):
    """Float views with any strides, and per axis its taps or None for an axis that stays. At most three axes blend."""

    axes: tuple[Taps | None, ...]

    @property
    def flops(self) -> int:
        return 3 * self.y.size * ((1 << sum(bool(taps and taps.high) for taps in self.axes)) - 1)

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        y = inputs[0].astype(np.float64)
        for axis, taps in enumerate(self.axes):
            if taps and taps.high:
                share = np.reshape(taps.share, (-1, *[1] * (y.ndim - axis - 1)))
                y = (1 - share) * y.take(taps.low, axis) + share * y.take(taps.high, axis)
            elif taps:
                y = y.take(taps.low, axis)
        return (y.astype(self.y.dtype),)
