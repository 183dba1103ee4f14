"""NVRTC in other processes, which fill the disk cache. Threads of one process mostly wait for each other in it.

A compiler starts whenever a kernel finds none idle, and ends after a minute with no work.
"""

import os
import queue
import threading
from contextlib import suppress

from tractlab.core.errors import TractlabError
from tractlab.device.cache import cache_dir
from tractlab.device.gpu.cuda_compiler import compile_cuda, compiler_version
from tractlab.tuning.child import Child, streams

_IDLE_SECONDS = 60.0
_idle: queue.LifoQueue[Child] = queue.LifoQueue()
_room = threading.Semaphore(min(16, os.process_cpu_count() or 1))


def precompile(source: str, arch: int) -> bool:
    """Whether a compiler took it. If none did, or the source has errors, the caller's own build does the work."""
    try:
        compiler = _idle.get_nowait()
    except queue.Empty:
        if _room.acquire(blocking=False):
            threading.Thread(target=_start, daemon=True).start()
        return False
    compiler.send((source, arch, str(cache_dir())))
    try:
        compiler.reply(_IDLE_SECONDS)
    except ChildProcessError:
        compiler.kill()
        _room.release()
        return precompile(source, arch)
    _idle.put(compiler)
    return True


def _start() -> None:
    """One that fails to start keeps its room, so that it is not tried again and again."""
    with suppress(OSError):
        # With the driver's cache off, NVRTC does not open the GPU.
        compiler = Child(__name__, CUDA_CACHE_DISABLE="1", OPENBLAS_NUM_THREADS="1")
        compiler.reply(_IDLE_SECONDS)
        _idle.put(compiler)


def _serve() -> None:
    receive, send = streams()
    send(compiler_version())
    while True:
        timer = threading.Timer(_IDLE_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()
        source, arch, os.environ["TRACTLAB_CACHE_DIR"] = receive()
        timer.cancel()
        with suppress(TractlabError):
            compile_cuda(source, arch)
        send(None)


if __name__ == "__main__":
    _serve()
