"""Data for a task, laid out with poison around it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tractlab.core.view import Array, View
from tractlab.device.base import Address, Device
from tractlab.device.check import Problem, poisoned
from tractlab.tasks.base import Task
from tractlab.tasks.conv import Convolution
from tractlab.tasks.pool import Pooling

_IMAGES = 3
"""A batch repeats this many distinct images, so that the reference of a large one takes no longer than a compile."""
_SPECIALS = (np.nan, np.inf, -np.inf) * 2


class Memory(NamedTuple):
    """A view's bytes on the host, with poison all around and between its elements."""

    view: View
    data: Array
    offset: int

    @classmethod
    def of(cls, view: View, images: Array | None = None) -> Memory:
        memory = cls(view, *poisoned(view))
        if images is not None:
            memory.fill(images)
        return memory

    @property
    def array(self) -> Array:
        return self.view.over(self.data, self.offset)

    def fill(self, images: Array) -> None:
        if images.shape == self.view.shape:
            self.array[...] = images
            return
        for index, image in enumerate(images):
            self.array[index :: len(images)] = image

    def upload(self, device: Device) -> Address:
        buffer = device.allocate(self.data.size)
        device.write(Address(buffer), self.data)
        return Address(buffer, self.offset)


def few_images(task: Task) -> Task:
    """The task on the first images of its batch, where images do not affect each other."""

    def cut(view: View) -> View:
        return view.sliced(0, range(min(_IMAGES, view.shape[0])))[0]

    if isinstance(task, Convolution):
        return replace(task, x=cut(task.x), y=cut(task.y), extras=tuple(map(cut, task.extras)))
    if isinstance(task, Pooling) and not task.indices:
        return replace(task, x=cut(task.x), y=cut(task.y))
    return task


def with_traps(problem: Problem) -> Problem:
    """For a pool: channels that are negative throughout, and NaN and inf in too few planes to hide anything else."""
    if not isinstance(problem.task, Pooling) or problem.task.x.dtype.kind != "f":
        return problem
    x, rng = problem.inputs[0].copy("K"), np.random.default_rng(1)
    x[:, 1::3] = -np.abs(x[:, 1::3]) - 1
    for special in _SPECIALS[: x.shape[0] * x.shape[1] // 4]:
        x[tuple(rng.integers(x.shape))] = special
    return Problem.of(problem.task, [x])
