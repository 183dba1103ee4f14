"""Convolutions that feed one another, as one task, so that what passes between them can stay in cache."""

from collections.abc import Sequence
from dataclasses import dataclass

from tractlab.core.view import Array, Shape, View
from tractlab.tasks.base import Task
from tractlab.tasks.conv import Convolution


@dataclass(frozen=True)
class Chain(Task):
    """Each stage's `x` is the float32 `y` of the one before, which is never stored whole.

    The inputs are the first `x` and then every stage's extras. The weights are every stage's, in order.
    """

    stages: tuple[Convolution, ...]

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.stages[0].x, *(extra for stage in self.stages for extra in stage.extras))

    @property
    def outputs(self) -> tuple[View, ...]:
        return (self.stages[-1].y,)

    @property
    def weights(self) -> tuple[Shape, ...]:
        return tuple(shape for stage in self.stages for shape in stage.weights)

    @property
    def flops(self) -> int:
        return sum(stage.flops for stage in self.stages)

    def reference(self, inputs: Sequence[Array], weights: Sequence[Array] = ()) -> tuple[Array, ...]:
        x, *extras = inputs
        for number, stage in enumerate(self.stages):
            own, extras = extras[: len(stage.extras)], extras[len(stage.extras) :]
            (x,) = stage.reference([x, *own], weights[2 * number : 2 * number + 2])
        return (x,)
