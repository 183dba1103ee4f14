"""Another Python process, with pickles going each way on its standard streams.

`multiprocessing` would run the caller's main script again in it, and cannot stop one task that hangs.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any


class TimedOut(ChildProcessError):
    pass


class Child:
    """`python -m module`, whose main function calls `streams`."""

    def __init__(self, module: str, **variables: str) -> None:
        command, pipe = [sys.executable, "-m", module], subprocess.PIPE
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **variables}
        # In a session of its own, a notebook's interrupt does not reach it.
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment, start_new_session=True
        )
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._sending = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: object) -> None:
        assert self._process.stdin
        with self._sending, suppress(OSError, ValueError):  # Its death shows in the reply.
            _send(self._process.stdin, message)

    def reply(self, seconds: float) -> Any:
        """The next message from it. One that is an exception is raised, as is its death."""
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise TimedOut(f"it did not finish in {seconds:g} s") from None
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
        self._replies.put(ChildProcessError(f"its process ended with {ending}"))


def streams() -> tuple[Callable[[], Any], Callable[[object], None]]:
    """In the child: functions that receive and send. Receiving raises `EOFError` once the parent has gone."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A kernel may print.
    return lambda: pickle.load(sys.stdin.buffer), lambda message: _send(replies, message)


def _send(stream: IO[bytes], message: object) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()
