"""A stand-in for metalcompute 0.2.9. It follows src/metalcompute.c and src/metalcompute.swift, traps included."""

import weakref
from typing import NamedTuple

import numpy as np

from tests.metal import clang, host

_running = weakref.WeakSet()


class error(Exception):
    pass


class _DeviceInfo(NamedTuple):
    deviceName: str
    recommendedWorkingSetSize: int
    maxTransferRate: int
    hasUnifiedMemory: bool


def get_devices():
    return (_DeviceInfo(host.NAME, host.MAX_BUFFER_BYTES, 0, True),)


class Device:
    def __init__(self, index=-1, /, **ignored):
        if index >= len(get_devices()):
            raise error("Cannot create device")

    def kernel(self, source, /):
        try:
            return _Kernel(host.Library(source))
        except clang.Refused as refusal:
            raise error(str(refusal)) from None

    def buffer(self, length_or_data, /):
        # Whatever has the buffer protocol is data to copy, a NumPy integer too. Anything else is a length.
        try:
            data = memoryview(length_or_data)
        except TypeError:
            data = None
        if data is not None and not data.c_contiguous:
            raise error("Unsupported input format")
        memory = host.allocate(int(length_or_data) if data is None else data.nbytes)
        if memory is None:
            raise error("Could not make buffer")
        if data is not None:
            memory[:] = np.frombuffer(data.tobytes(), np.uint8)
        return _Buffer(memory)


class _Buffer:
    def __init__(self, memory):
        self._memory = memory

    def __buffer__(self, flags):
        return memoryview(self._memory)


class _Kernel(NamedTuple):
    library: host.Library

    def function(self, name, /):
        if not self.library.address(name):
            raise error("Function not found")
        return _Function(self.library, name)


class _Function(NamedTuple):
    library: host.Library
    name: str

    def __call__(self, count, /, *arguments, **ignored):
        if not arguments:
            raise error("Buffer not found")
        buffers = [(given if isinstance(given, _Buffer) else Device().buffer(given))._memory for given in arguments]
        threads = self.library.max_threads // host.EXECUTION_WIDTH * host.EXECUTION_WIDTH
        if not threads:
            raise host.Crash("division by zero")
        if _running:
            raise host.Crash("a launch altered the table of runs while the handler of another could be reading it")
        return _Run(self, dict(enumerate(buffers)), -(-int(count) // threads), threads)


class _Run:
    """Its work is done only once it is dropped, which is the latest that the real one allows."""

    def __init__(self, function, *launch):
        self._function, self._launch = function, launch
        _running.add(self)

    def __del__(self):
        self._function.library.dispatch(self._function.name, *self._launch)
