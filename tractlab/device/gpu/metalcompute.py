"""The Metal driver on metalcompute, which has no threadgroup argument, no clock and no error status.

The threadgroup size is an attribute of the kernel, and each launch reports the size that it really ran with.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from tractlab.core.errors import CompileError, DeviceError
from tractlab.device.base import Buffer, Device, Program, Slot
from tractlab.device.gpu import metalbase
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.driver import ENTRY_POINT, Dispatch, Function, Limits
from tractlab.device.gpu.metalbase import MetalDriver, SharedBuffer
from tractlab.device.selftest import self_tested

_ADVICE = "it builds with Xcode's command line tools: pip install metalcompute"
_EMPTY_KERNEL = f"kernel void {ENTRY_POINT}(device uint *unused [[buffer(0)]]) {{}}"
_EMPTY_LAUNCHES_PER_TIMING = 8
"""A timed launch repeats its work until that takes as long as this many empty launches."""
_MOST_REPEATS = 256

# Metal's completion handler walks a table that a new launch alters, unguarded. So a process runs one launch at a time.
_one_launch = threading.Lock()


def open_devices() -> list[Device]:
    """Every GPU that passes its self-test."""
    library = metalbase.load_module("metalcompute", _ADVICE)
    try:
        devices = [GpuDevice(MetalCompute(library, gpu, index)) for index, gpu in enumerate(library.get_devices())]
    except library.error as error:
        raise DeviceError(f"metalcompute could not open the GPU: {error}") from None
    return self_tested(devices)


class MetalCompute(MetalDriver):
    clock: Literal["device", "wall"] = "wall"

    def __init__(self, library: Any, gpu: Any, index: int) -> None:
        # metalcompute reports few limits. The first two hold on every Apple GPU.
        limits = Limits(
            max_threads=1024,
            shared_bytes=32 * 1024,
            compute_units=metalbase.estimated_cores(gpu.deviceName),
            max_buffer_bytes=gpu.recommendedWorkingSetSize,
            thread_multiple=32,
            float64=False,
        )
        super().__init__("metalcompute", index, gpu.deviceName, f"metalcompute {version('metalcompute')}", limits)
        self._error, self._gpu = library.error, library.Device(index)
        self._ran_with = self.allocate(4)

    def allocate(self, nbytes: int) -> Buffer:
        try:
            # A NumPy integer would be taken for eight bytes of data.
            handle = self._gpu.buffer(int(nbytes))
        except self._error:
            raise self.out_of_memory(nbytes) from None
        return SharedBuffer(handle, np.frombuffer(handle, np.uint8))

    def compile(self, source: str, threads: int) -> Function:
        try:
            return self._gpu.kernel(metalbase.STANDARD_LIBRARY + source).function(ENTRY_POINT)
        except self._error as error:
            raise CompileError(f"{self.name} could not compile a kernel: {error}") from None

    def record(self, dispatches: Sequence[Dispatch]) -> Program:
        metalbase.check_grids(dispatches)
        return _Program(self, [_Launch(dispatch, self._offsets(dispatch)) for dispatch in dispatches])

    def launch(self, launch: _Launch, buffers: Sequence[SharedBuffer], repeats: int = 1) -> float:
        """Run a grid `repeats` times over in one launch, to its end, and return the seconds on the wall clock."""
        function, groups, threads, addresses, _ = launch.dispatch
        # Only the handles will do. metalcompute copies an array of the same memory, and the results would be lost.
        own = [(buffers[bound.position] if isinstance(bound, Slot) else bound).handle for bound, _ in addresses]
        with _one_launch:
            report = self._ran_with.memory.view(np.uint32)
            report[0] = 0
            seconds = self._call(function, groups * repeats * threads, launch.offsets, self._ran_with.handle, *own)
            ran_with = int(report[0])
        if not ran_with:
            raise DeviceError(f"{self.name} did not run a kernel, and cannot say why; device='metal' can")
        if ran_with != threads:
            raise DeviceError(f"{self.name} ran threadgroups of {ran_with} threads, not {threads}; use device='metal'")
        return seconds

    def empty_launch(self) -> float:
        """The seconds that a launch costs by itself. They grow, since metalcompute never forgets a launch."""
        function = self._empty
        with _one_launch:
            return min(self._call(function, 1, self._ran_with.handle) for _ in range(2))

    @cached_property
    def _empty(self) -> Function:
        return self.compile(_EMPTY_KERNEL, 32)

    def _offsets(self, dispatch: Dispatch) -> Any:
        offsets = np.frombuffer(metalbase.offsets_of(dispatch), np.uint8)
        buffer = self.allocate(offsets.size)
        buffer.memory[:] = offsets
        return buffer.handle

    def _call(self, function: Function, threads: int, *handles: Any) -> float:
        start = time.perf_counter()
        try:
            # Dropping the run that this returns is what waits for it.
            function(int(threads), *handles)
        except self._error as error:
            raise DeviceError(f"{self.name} could not launch a kernel: {error}") from None
        return time.perf_counter() - start


@dataclass
class _Launch:
    dispatch: Dispatch
    offsets: Any
    repeats: int = 0
    """How many times over its grid runs when timed. 0 until the first timing."""


@dataclass(frozen=True)
class _Program:
    driver: MetalCompute
    launches: Sequence[_Launch]

    def run(self, *buffers: Buffer) -> None:
        for launch in self.launches:
            self.driver.launch(launch, buffers)

    def time(self, *buffers: Buffer) -> float:
        """Wall-clock seconds, less the cost of launching, which is often many times that of the work."""
        empty = self.driver.empty_launch()
        total = 0.0
        for launch in self.launches:
            # The first launch of a function also builds its pipeline, so the second one sizes the repeats.
            for _ in range(1 if launch.repeats else 3):
                seconds = self._time(launch, buffers, empty)
            total += seconds
        return total

    def _time(self, launch: _Launch, buffers: Sequence[SharedBuffer], empty: float) -> float:
        repeats = launch.repeats or 1
        # Work that is lost in the noise counts as a small share of a launch, never as nothing.
        seconds = max(self.driver.launch(launch, buffers, repeats) - empty, empty / 16) / repeats
        room = metalbase.MAX_GRID_THREADS // (launch.dispatch.groups * launch.dispatch.threads)
        launch.repeats = max(1, min(round(_EMPTY_LAUNCHES_PER_TIMING * empty / seconds), _MOST_REPEATS, room))
        return seconds
