"""Names for the axes of an array, such as NCHW and HWC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tractlab.core.errors import ArgumentError
from tractlab.core.text import dims


@dataclass(frozen=True, slots=True)
class Layout:
    """Where an array keeps its batch, channel and spatial axes. The canonical order is N, C, then the spatial axes."""

    spatial: int
    channels_last: bool
    batched: bool = True

    @classmethod
    def parse(cls, name: object) -> Self:
        """The layout called `name`, in any letter case. `L` may stand for the `W` of a 1-D layout."""
        text = str(name).strip().upper().replace("L", "W")
        for layout in _ALL:
            if layout.name == text:
                return cls(layout.spatial, layout.channels_last, layout.batched)
        raise ArgumentError(f"layout {name!r} is unknown; use one of {', '.join(known.name for known in _ALL)}")

    @property
    def name(self) -> str:
        spatial = "DHW"[-self.spatial :]
        return "N" * self.batched + (f"{spatial}C" if self.channels_last else f"C{spatial}")

    @property
    def rank(self) -> int:
        return self.batched + 1 + self.spatial

    def __str__(self) -> str:
        return self.name

    def check(self, shape: Sequence[object]) -> None:
        """Refuse a shape of another rank, naming the layouts that would fit it."""
        if len(shape) != self.rank:
            fitting = ", ".join(layout.name for layout in _ALL if layout.rank == len(shape))
            advice = f"pass layout= one of {fitting}" if fitting else "layouts have 2 to 5 axes"
            raise ArgumentError(
                f"layout {self} has {self.rank} axes, but shape {dims(shape)} has {len(shape)}; {advice}"
            )

    def canonical[T](self, values: Sequence[T], batch: T) -> tuple[T, ...]:
        """Per-axis `values`, such as a shape or strides, in canonical order. `batch` stands in for a missing N."""
        self.check(values)
        n, *rest = values if self.batched else (batch, *values)
        return (n, rest[-1], *rest[:-1]) if self.channels_last else (n, *rest)

    def arrange[T](self, canonical: Sequence[T]) -> tuple[T, ...]:
        """The inverse of `canonical`."""
        n, c, *spatial = canonical
        return ((n, *spatial, c) if self.channels_last else (n, c, *spatial))[not self.batched :]


_ALL = tuple(Layout(rank, last, batched) for rank in (2, 1, 3) for batched in (True, False) for last in (False, True))
