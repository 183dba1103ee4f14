"""The processor that code is generated for."""

import ctypes
import os
import sys
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int
    """How many float32 values one vector holds."""
    registers: int
    """How many vector registers there are."""

    @property
    def cache_bytes(self) -> int:
        """How much of the second-level cache one core can count on, for processors of this kind."""
        return 1 << 20 if self.masks or "apple" in self.triple else 1 << 19

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def masks(self) -> bool:
        """Whether masked loads and stores, and any shuffle of two vectors, take one instruction: AVX-512."""
        return self.has("avx512bw")

    @property
    def half(self) -> bool:
        """Whether it has instructions that convert float16."""
        return not self.x86 or self.has("f16c")

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    def width(self, dtype: DTypeLike) -> int:
        """How many values of a type one vector holds while they are worked on. float16 is worked on as float32."""
        dtype = np.dtype(dtype)
        return self.lanes if dtype == np.float16 else self.lanes * 4 // dtype.itemsize


NEON = Target("arm64-apple-darwin", "apple-m1", "+neon", 4, 32)
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c", 8, 16)
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+fma,+f16c,+avx512f,+avx512bw", 16, 32)


@cache
def host(lanes: int | None = None) -> Target:
    """This processor, with vectors of its own width unless `lanes` or `TRACTLAB_CPU_LANES` says otherwise.

    Fewer than 16 lanes also switch AVX-512 off, so that the code is what a narrower processor would get.
    """
    features = llvm.get_host_cpu_features()
    found = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), 4, 32)
    own = 16 if found.masks else 8 if found.has("avx2") else 4
    asked = str(lanes or os.environ.get("TRACTLAB_CPU_LANES") or own)
    if asked not in ("4", "8", "16"):
        raise ArgumentError(f"TRACTLAB_CPU_LANES must be 4, 8 or 16, got {asked!r}")
    if found.masks and asked != "16":
        found = replace(found, features=found.features.replace("+avx512", "-avx512").replace("+avx10", "-avx10"))
    return replace(found, lanes=int(asked), registers=16 if found.x86 and not found.masks else 32)


def cores() -> int:
    """How many processors this process may run on, without a Mac's efficiency cores, which would lag behind."""
    count = ctypes.c_int(os.process_cpu_count() or 1)
    if sys.platform == "darwin":
        size = ctypes.c_size_t(ctypes.sizeof(count))
        ctypes.CDLL(None).sysctlbyname(
            b"hw.perflevel0.logicalcpu", ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0)
        )
    return count.value
