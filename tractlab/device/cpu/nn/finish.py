"""What happens to a finished sum: the epilogue, then the store."""

from collections.abc import Sequence
from typing import NamedTuple

from tractlab.device.cpu.memory import Pointer
from tractlab.device.cpu.nn.functions import cycles, evaluate
from tractlab.device.cpu.nn.script import Arguments, Place, Strided
from tractlab.device.cpu.values import Index, Value
from tractlab.tasks.formula import IDENTITY, Formula

_UNROLLED_CYCLES = 3


class Finish(NamedTuple):
    """`places` gives the type and the channel stride of `y`, and then of each extra argument of the epilogue."""

    epilogue: Formula = IDENTITY
    places: tuple[tuple[str, int], ...] = (("f", 1),)

    @classmethod
    def of(cls, epilogue: Formula, places: Sequence[Place]) -> Finish:
        """The channels are the last axis of `places`."""
        return cls(epilogue, tuple((place.dtype.char, place.strides[-1]) for place in places))

    @property
    def is_long(self) -> bool:
        """Whether a product writes the epilogue once per vector of a pixel, in a loop, to keep its code small."""
        return cycles(self.epilogue) > _UNROLLED_CYCLES

    def read(self, arguments: Arguments, rank: int) -> list[Strided]:
        return [arguments.place(rank, dtype) for dtype, _ in self.places]

    def store(self, total: Value, pixel: Sequence[Pointer], channel: Index, count: int) -> None:
        """Finish `count` channels of the pixel that these pointers, one for each place, point at."""
        (y, _), *extras = ((at + channel * stride, stride) for at, (_, stride) in zip(pixel, self.places))
        values = [extra.load(total.lanes, count, stride) for extra, stride in extras]
        y.store(evaluate(total.builder, self.epilogue, [total, *values], total.lanes), count)
