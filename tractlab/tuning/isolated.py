"""A bench in another process, with a time limit, so that an edited kernel may crash or hang."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tractlab.core.errors import DeviceError, TractlabError
from tractlab.device.cpu.target import cores
from tractlab.measure.timer import Timing
from tractlab.tuning.bench import Bench
from tractlab.tuning.child import Child, TimedOut, streams
from tractlab.tuning.work import Candidate, Trial, Work

_START_SECONDS = 120


class Isolated:
    """A `Runner`. The process starts on first use, and again after each crash."""

    def __init__(self, work: Work, kind: str, timeout: float) -> None:
        self.work, self.timeout, self.width = work, timeout, cores() if kind == "gpu" else 1
        self._thread = ThreadPoolExecutor(1, "tractlab tuner")
        self._child: Child | None = None
        self._waiting: list[Candidate] = []
        self._closed = False

    def screen(self, candidate: Candidate, best: float = math.inf) -> Future[Trial]:
        self._waiting.append(candidate)
        return self._thread.submit(self._screen, candidate, best)

    def race(self, candidates: Sequence[Candidate], budget: float) -> Future[list[Timing]]:
        return self._thread.submit(self._ask, self.timeout * len(candidates) + budget, "race", candidates, budget)

    def ahead(self, candidates: Sequence[Candidate]) -> None:
        if child := self._child:
            child.send(("ahead", candidates))

    def is_compiled(self, candidate: Candidate) -> bool:
        return False

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._drop()

    def _screen(self, candidate: Candidate, best: float) -> Trial:
        self._waiting.remove(candidate)
        if self.width > 1:
            self.ahead(self._waiting[-self.width :])
        try:
            trial: Trial = self._ask(self.timeout, "screen", candidate, best)
        except TimedOut as error:
            return Trial(candidate, "timed out", note=f"{error}; look for an endless loop, or raise timeout=")
        except ChildProcessError as error:
            return Trial(candidate, "crashed", note=f"{error}; look for an access out of bounds")
        return trial

    def _ask(self, seconds: float, *message: object) -> Any:
        child = self._child or self._start()
        child.send(message)
        try:
            return child.reply(seconds)
        except ChildProcessError:
            self._drop()
            raise
        except DeviceError as error:
            # A device may refuse all work from a process after a fault. The advice to restart applies to that one.
            self._drop()
            raise ChildProcessError(str(error).partition(";")[0]) from None

    def _start(self) -> Child:
        child = Child(__name__)
        child.send(self.work)
        self._child = child  # Only now may `ahead`, on another thread, send to it.
        try:
            if self._closed:
                raise ChildProcessError("the tuner was closed")
            child.reply(_START_SECONDS)
        except (ChildProcessError, TractlabError) as error:
            self._drop()
            raise DeviceError(f"the process for edited kernels did not start: {error}") from None
        return child

    def _drop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()


def _serve() -> None:
    """The main thread only listens, so the process ends with its parent even while a kernel hangs."""
    receive, send = streams()
    try:
        bench = Bench(receive())
        bench.ready.add_done_callback(lambda done: send(done.exception()))
        while True:
            method, *arguments = receive()
            if future := getattr(bench, method)(*arguments):
                future.add_done_callback(lambda done: send(done.exception() or done.result()))
    except TractlabError as error:
        send(error)
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve()
