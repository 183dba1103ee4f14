"""The GPU behind both stand-ins: it runs the Metal source itself, compiled for this CPU with fast math."""

import ctypes
import mmap
import threading
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from tests.metal import clang

NAME = "Stand-in for a Metal GPU"
EXECUTION_WIDTH = 32
MAX_THREADS = 1024
MAX_BUFFER_BYTES = 1 << 34
BUFFER_BINDINGS = 31
ALWAYS_FAST_MATH = True
"""PyObjC's stand-in then runs the very code that metalcompute's does. That is the harder case, and halves the cost."""

_BUILT_INS = {"group": -1, "lane": -2, "threads": -3}
_DISPATCH = ctypes.CFUNCTYPE(
    ctypes.c_bool, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_ulong, ctypes.c_int
)
_one_at_a_time = threading.RLock()


class Crash(BaseException):
    """What would end the process on a Mac, or corrupt it. No handler in tractlab can hide this."""


class Library:
    """A compiled source with one kernel function. Raises `clang.Refused`."""

    def __init__(self, source, fast_math=True):
        code, attributes = clang.compile_for_host(source, fast_math)
        self.max_threads, self._parameters = MAX_THREADS, []
        for name, expression in attributes:
            value = eval(expression.replace("/", "//"), {}) if expression else _BUILT_INS[name]
            if name == "max_threads":
                self.max_threads = value
            elif value in self._parameters or value >= BUFFER_BINDINGS:
                raise clang.Refused(f"error: [[{name}({expression})]] is used twice or is out of bounds")
            else:
                self._parameters.append(value)
        _runtime()
        self._engine = _load(code)

    def address(self, name):
        """Of a kernel function, or 0."""
        with _one_at_a_time:
            return self._engine.get_function_address(name)

    def dispatch(self, name, buffers, groups, threads):
        """`buffers` maps an index to a uint8 array."""
        if missing := [index for index in self._parameters if index >= 0 and index not in buffers]:
            raise Crash(f"nothing is bound at buffer index {missing[0]}")
        given = np.array([index if index < 0 else buffers[index].ctypes.data for index in self._parameters], np.int64)
        with _one_at_a_time:
            if _runtime()[0](self.address(name), given.ctypes.data, given.size, groups, threads):
                raise Crash("some threads of a threadgroup did not reach a barrier that others did")


def allocate(nbytes):
    """Zeroed pages as a uint8 array, or None as Metal gives nil."""
    if not 0 < nbytes <= MAX_BUFFER_BYTES:
        return None
    return np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE), np.uint8)


def _load(code):
    with _one_at_a_time:
        machine = llvm.Target.from_default_triple().create_target_machine()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine


def _runtime():
    with _one_at_a_time:
        return _loaded_runtime()


@cache
def _loaded_runtime():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    code = clang.compile_runtime()
    engine = _load(code)
    precise = ("6divideEff", "3powEff", "4sqrtEf", "3expEf", "3logEf", "4tanhEf")
    for name in ("standin_barrier", *(f"_ZN5metal7precise{function}" for function in precise)):
        llvm.add_symbol(name, engine.get_function_address(name))
    return _DISPATCH(engine.get_function_address("standin_dispatch")), engine
