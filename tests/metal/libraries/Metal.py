"""A stand-in for the part of pyobjc-framework-Metal 13.1 that the driver uses. test_names.py holds it to the real one.

A command buffer runs only once something waits for it, which is the latest that Metal allows.
"""

import threading
import time
from collections import deque
from typing import NamedTuple

import numpy as np
from objc import _Object, _selector, varlist

from tests.metal import clang, host

MTLResourceStorageModeShared = 0
MTLLanguageVersion2_3 = 131075
MTLCommandBufferErrorOutOfMemory = 8

_SIZE = "{MTLSize=QQQ}"
_MOST_UNFINISHED = 64
_MOST_INLINE_BYTES = 4096


class MTLSize(NamedTuple):
    width: int
    height: int
    depth: int


def MTLCopyAllDevices():
    return [_Device()]


class MTLCompileOptions(_Object):
    _fast_math, _version = True, None

    @classmethod
    def new(cls):
        return cls()

    @_selector("v", "Z")
    def setFastMathEnabled_(self, enabled):
        self._fast_math = enabled

    @_selector("v", "Q")
    def setLanguageVersion_(self, version):
        self._version = version


class _Error(_Object):
    def __init__(self, text, code=1):
        self._text, self._code = text, code

    @_selector("@", autoreleases=True)
    def localizedDescription(self):
        return self._text

    @_selector("q")
    def code(self):
        return self._code


class _Device(_Object):
    @_selector("@")
    def name(self):
        return host.NAME

    @_selector("Z")
    def isLowPower(self):
        return False

    @_selector(_SIZE)
    def maxThreadsPerThreadgroup(self):
        return MTLSize(*[host.MAX_THREADS] * 3)

    @_selector("Q")
    def maxThreadgroupMemoryLength(self):
        return 32768

    @_selector("Q")
    def maxBufferLength(self):
        return host.MAX_BUFFER_BYTES

    @_selector("@")
    def newCommandQueue(self):
        return _Queue()

    @_selector("@", "Q", "Q")
    def newBufferWithLength_options_(self, length, options):
        memory = host.allocate(length)
        return None if memory is None else _Buffer(memory, shared=options == MTLResourceStorageModeShared)

    @_selector("@", "@", "@", "^@", autoreleases=True)
    def newLibraryWithSource_options_error_(self, source, options, error):
        if options._version != MTLLanguageVersion2_3:
            return None, _Error("the stand-in knows only Metal 2.3")
        fast_math = options._fast_math
        if host.ALWAYS_FAST_MATH and not fast_math:
            source, fast_math = source.replace("#define SAFE_MATH\n", "", 1), True
        try:
            return _Library(host.Library(source, fast_math)), _Error("Compilation succeeded with: warning: unused")
        except clang.Refused as refusal:
            return None, _Error(str(refusal))

    @_selector("@", "@", "^@", autoreleases=True)
    def newComputePipelineStateWithFunction_error_(self, function, error):
        if function is None:
            raise host.Crash("computeFunction must not be nil")
        return _Pipeline(function), None


class _Buffer(_Object):
    def __init__(self, memory, shared):
        self._memory, self._shared = memory, shared

    @_selector("^v")
    def contents(self):
        return varlist(self._memory) if self._shared else None


class _Library(_Object):
    def __init__(self, library):
        self._library = library

    @_selector("@", "@")
    def newFunctionWithName_(self, name):
        return _Function(self._library, name) if self._library.address(name) else None


class _Function(_Object):
    def __init__(self, library, name):
        self._library, self._name = library, name


class _Pipeline(_Object):
    def __init__(self, function):
        self._function = function

    @_selector("Q")
    def maxTotalThreadsPerThreadgroup(self):
        return self._function._library.max_threads


class _Queue(_Object):
    def __init__(self):
        self._committed, self._lock = deque(), threading.Lock()

    @_selector("@", autoreleases=True)
    def commandBuffer(self):
        if len(self._committed) >= _MOST_UNFINISHED:
            self._committed[0].waitUntilCompleted()
        return _CommandBuffer(self)


class _CommandBuffer(_Object):
    def __init__(self, queue):
        self._queue, self._launches, self._encoding = queue, [], False
        self._start, self._end, self._error = 0.0, 0.0, None

    @_selector("@", autoreleases=True)
    def computeCommandEncoder(self):
        self._encoding = True
        return _Encoder(self)

    @_selector("v")
    def commit(self):
        if self._encoding:
            raise host.Crash("commit command buffer with uncommitted encoder")
        self._queue._committed.append(self)

    @_selector("v")
    def waitUntilCompleted(self):
        with self._queue._lock:
            while self in self._queue._committed:
                self._queue._committed.popleft()._execute()
        if not self._end:
            raise host.Crash("waiting for a command buffer that was never committed would hang")

    @_selector("@")
    def error(self):
        return self._error

    @_selector("d")
    def GPUStartTime(self):
        return self._start

    @_selector("d")
    def GPUEndTime(self):
        return self._end

    def _execute(self):
        self._start = time.perf_counter()
        try:
            for function, *launch in self._launches:
                function._library.dispatch(function._name, *launch)
        except host.Crash as fault:
            self._error = _Error(str(fault))
        self._launches, self._end = [], time.perf_counter()


class _Encoder(_Object):
    def __init__(self, work):
        self._work, self._buffers, self._pipeline = work, {}, None

    @_selector("v", "@")
    def setComputePipelineState_(self, pipeline):
        self._pipeline = pipeline

    @_selector("v", "@", "Q", "Q")
    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        self._buffers[index] = buffer._memory[offset:]

    @_selector("v", "^v", "Q", "Q")
    def setBytes_length_atIndex_(self, data, length, index):
        if length > min(len(data), _MOST_INLINE_BYTES):
            raise host.Crash(f"setBytes cannot take {length} bytes")
        self._buffers[index] = np.frombuffer(data, np.uint8, length).copy()

    @_selector("v", _SIZE, _SIZE)
    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, threads):
        if groups[1:] != (1, 1) or threads[1:] != (1, 1) or not groups[0]:
            raise host.Crash("the kernels take a flat grid that is not empty")
        # An oversized threadgroup fails without a word.
        if threads[0] <= self._pipeline.maxTotalThreadsPerThreadgroup():
            self._work._launches.append((self._pipeline._function, dict(self._buffers), groups[0], threads[0]))

    @_selector("v")
    def endEncoding(self):
        self._work._encoding = False
