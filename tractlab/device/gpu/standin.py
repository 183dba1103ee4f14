"""A pool's first calls on a new shape: tract's kernel, which suits every shape, serves while a better one compiles."""

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from tractlab.device.base import Address, Buffer, Device, Knobs, Program
from tractlab.device.calls import program_of
from tractlab.tasks.base import Task
from tractlab.tasks.pool import Pooling

_GRACE = 0.01
"""Seconds in which a kernel that is only being loaded from a cache arrives."""
_MOST_TAPS, _MOST_WORK = 1024, 2**31
"""Past these, one thread per output can take longer than the compiler."""
_STAND_IN: Knobs = {"strategy": "tract", "threadgroup": (32, 1, 1)}


def record_soon(device: Device, task: Task, given: Knobs | None, operands: Sequence[Address]) -> Program:
    """A program of one call, with its scratch. Knobs that were asked for are always the ones that run."""

    def record(knobs: Knobs) -> Program:
        return program_of(device, device.build(task, knobs), operands)

    def start(knobs: Knobs) -> Future[Program]:
        future: Future[Program] = Future()

        def work() -> None:
            try:
                future.set_result(record(knobs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, name="tractlab compiler").start()
        return future

    knobs = device.knobs(task, given)
    # A CPU driver has no idle core to compile on.
    if given or device.kind != "gpu" or not isinstance(task, Pooling):
        return record(knobs)
    if task.window.taps > _MOST_TAPS or task.flops > _MOST_WORK:
        return record(knobs)
    better = start(knobs)
    if wait([better], _GRACE).done:
        return better.result()
    stand_in = start(device.default_knobs(task, _STAND_IN))
    wait([better, stand_in], return_when=FIRST_COMPLETED)
    return better.result() if better.done() else _Handover(stand_in.result(), better)


class _Handover:
    def __init__(self, stand_in: Program, better: Future[Program]) -> None:
        self._stand_in = self._current = stand_in
        self._better = better

    def run(self, *buffers: Buffer) -> None:
        if self._current is self._stand_in and self._better.done():
            self._current = self._better.result()
        self._current.run(*buffers)

    def time(self, *buffers: Buffer) -> float:
        return self._better.result().time(*buffers)
