"""A bench in another process, with a time limit, so that an edited kernel may crash or hang.

`python -m tractlab.tuning.isolated` is that process. Pickles go each way on its standard streams.
"""

import math
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import IO, Any

from tractlab.core.errors import DeviceError, TractlabError
from tractlab.device.cpu.target import cores
from tractlab.measure.timer import Timing
from tractlab.tuning.bench import Bench
from tractlab.tuning.work import Candidate, Trial, Work

_START_SECONDS = 120


class _TimedOut(ChildProcessError):
    pass


class _Child:
    def __init__(self, work: Work) -> None:
        command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # In a session of its own, a notebook's interrupt does not reach it.
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment, start_new_session=True
        )
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._sending = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()
        self.send(work)

    def send(self, message: object) -> None:
        assert self._process.stdin
        with self._sending, suppress(OSError, ValueError):  # Its death shows in the reply.
            _send(self._process.stdin, message)

    def reply(self, seconds: float) -> Any:
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise _TimedOut(
                f"it did not finish in {seconds:g} s; look for an endless loop, or raise timeout="
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def kill(self) -> None:
        self._process.kill()

    def _listen(self) -> None:
        assert self._process.stdout
        with suppress(OSError), self._process:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._replies.put(pickle.load(self._process.stdout))
            self.kill()
        code = self._process.wait()
        ending = f"signal {-code}" if code < 0 else f"status {code}"
        self._replies.put(ChildProcessError(f"its process ended with {ending}; look for an access out of bounds"))


class Isolated:
    """A `Runner`. The process starts on first use, and again after each crash."""

    def __init__(self, work: Work, kind: str, timeout: float) -> None:
        self.work, self.timeout, self.width = work, timeout, cores() if kind == "gpu" else 1
        self._thread = ThreadPoolExecutor(1, "tractlab tuner")
        self._child: _Child | None = None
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
        except ChildProcessError as error:
            return Trial(candidate, "timed out" if isinstance(error, _TimedOut) else "crashed", note=str(error))
        return trial

    def _ask(self, seconds: float, *message: object) -> Any:
        child = self._child or self._start()
        child.send(message)
        try:
            return child.reply(seconds)
        except (ChildProcessError, DeviceError) as error:
            # A device that has reported a fault may refuse all further work from that process.
            self._drop()
            raise error if isinstance(error, ChildProcessError) else ChildProcessError(str(error)) from None

    def _start(self) -> _Child:
        self._child = child = _Child(self.work)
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


def _send(stream: IO[bytes], message: object) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()


def _serve() -> None:
    """The main thread only listens, so the process ends with its parent even while a kernel hangs."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A kernel may print.

    def answer(future: Future[Any], shown: Callable[[Any], Any] = lambda result: result) -> None:
        _send(replies, future.exception() or shown(future.result()))

    try:
        bench = Bench(pickle.load(sys.stdin.buffer))
        bench.ready.add_done_callback(partial(answer, shown=lambda data: None))
        while True:
            method, *arguments = pickle.load(sys.stdin.buffer)
            if future := getattr(bench, method)(*arguments):
                future.add_done_callback(answer)
    except TractlabError as error:
        _send(replies, error)
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve()
