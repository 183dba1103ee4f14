"""The Metal driver on PyObjC: any threadgroup size, one command buffer a run, and the GPU's own clock."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tractlab.core.errors import CompileError, DeviceError, OutOfMemoryError
from tractlab.device.base import Buffer, Device, Program, Slot
from tractlab.device.gpu import metalbase
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.driver import ENTRY_POINT, Dispatch, Function, Limits
from tractlab.device.gpu.metalbase import FIRST_BUFFER, OFFSETS, RAN_WITH, MetalDriver, SharedBuffer
from tractlab.device.selftest import self_tested

_ADVICE = "run: pip install 'pyobjc-framework-Metal>=13.1'"
_MOST_PENDING = 16
"""Command buffers that may be started and not yet checked. Each holds on to its buffers."""


def open_devices() -> list[Device]:
    """Every GPU that passes its self-test, low-power ones last."""
    metal, objc = (metalbase.load_module(name, _ADVICE) for name in ("Metal", "objc"))
    with objc.autorelease_pool():
        gpus = sorted(metal.MTLCopyAllDevices() or (), key=lambda gpu: gpu.isLowPower())
        devices = [GpuDevice(Metal(metal, objc, gpu, index)) for index, gpu in enumerate(gpus)]
    return self_tested(devices)


class Metal(MetalDriver):
    clock: Literal["device", "wall"] = "device"

    def __init__(self, metal: Any, objc: Any, gpu: Any, index: int) -> None:
        description = str(gpu.name())
        limits = Limits(
            max_threads=gpu.maxThreadsPerThreadgroup().width,
            shared_bytes=gpu.maxThreadgroupMemoryLength(),
            compute_units=metalbase.estimated_cores(description),
            max_buffer_bytes=gpu.maxBufferLength(),
            float64=False,
        )
        super().__init__("metal", index, description, f"PyObjC {objc.__version__}", limits)
        self._metal, self._gpu, self._autorelease_pool = metal, gpu, objc.autorelease_pool
        self._queue = gpu.newCommandQueue()
        if self._queue is None:
            raise DeviceError(f"Metal gave no command queue for {description}")
        # Dispatch sets the threadgroup size here, so nothing reads what the kernels report.
        self._ran_with = self.allocate(4)
        self._pending: deque[Any] = deque()
        self._lock = threading.Lock()

    def allocate(self, nbytes: int) -> Buffer:
        with self._autorelease_pool():
            handle = self._gpu.newBufferWithLength_options_(nbytes, self._metal.MTLResourceStorageModeShared)
            if handle is None:
                raise self.out_of_memory(nbytes)
            return SharedBuffer(handle, np.frombuffer(handle.contents().as_buffer(nbytes), np.uint8))

    def compile(self, source: str, threads: int) -> Function:
        with self._autorelease_pool():
            options = self._metal.MTLCompileOptions.new()
            options.setFastMathEnabled_(False)
            # The default version follows the SDK that Python itself was built with, which may be years old.
            options.setLanguageVersion_(self._metal.MTLLanguageVersion2_3)
            text = f"{metalbase.STANDARD_LIBRARY}#define SAFE_MATH\n{source}"
            library = self._compiled(*self._gpu.newLibraryWithSource_options_error_(text, options, None))
            function = library.newFunctionWithName_(ENTRY_POINT)
            if function is None:
                raise CompileError(f"{self.name} found no kernel function called {ENTRY_POINT!r}")
            pipeline = self._compiled(*self._gpu.newComputePipelineStateWithFunction_error_(function, None))
            # A larger threadgroup would fail without a word.
            if threads > (most := pipeline.maxTotalThreadsPerThreadgroup()):
                raise CompileError(f"{self.name} fits {most} threads of this kernel in a threadgroup, not {threads}")
            return pipeline

    def record(self, dispatches: Sequence[Dispatch]) -> Program:
        metalbase.check_grids(dispatches)
        return _Program(self, tuple(self._commands(dispatches)))

    def start(self, commands: Sequence[_Command], buffers: Sequence[SharedBuffer]) -> Any:
        """Commit one command buffer. Its encoder is serial: each dispatch sees all that the earlier ones wrote."""
        with self._lock, self._autorelease_pool():
            self._settle(_MOST_PENDING - 1)
            work = self._queue.commandBuffer()
            encoder = work.computeCommandEncoder()
            try:
                encoder.setBuffer_offset_atIndex_(self._ran_with.handle, 0, RAN_WITH)
                for pipeline, offsets, bindings, groups, threads in commands:
                    encoder.setComputePipelineState_(pipeline)
                    encoder.setBytes_length_atIndex_(offsets, len(offsets), OFFSETS)
                    for index, bound in bindings:
                        buffer = buffers[bound.position] if isinstance(bound, Slot) else bound
                        encoder.setBuffer_offset_atIndex_(buffer.handle, 0, index)
                    encoder.dispatchThreadgroups_threadsPerThreadgroup_(groups, threads)
            finally:
                # Metal ends the process when an encoder is freed while open, as it would be after an interrupt.
                encoder.endEncoding()
            work.commit()
            self._pending.append(work)
            return work

    def wait(self) -> None:
        with self._lock, self._autorelease_pool():
            self._settle(0)

    def _settle(self, keep: int) -> None:
        """Wait for all but the last `keep` command buffers. After a failure wait for all, which ran on its results."""
        failure = None
        while len(self._pending) > (keep if failure is None else 0):
            self._pending[0].waitUntilCompleted()
            error = self._pending.popleft().error()
            failure = error if failure is None else failure
        if failure is not None:
            kind = OutOfMemoryError if failure.code() == self._metal.MTLCommandBufferErrorOutOfMemory else DeviceError
            raise kind(f"{self.name} failed while running: {failure.localizedDescription()}")

    def _compiled(self, result: Any, error: Any) -> Any:
        """Warnings also come as an error, beside a good result."""
        if result is None:
            raise CompileError(f"{self.name} could not compile a kernel: {error.localizedDescription()}")
        return result

    def _commands(self, dispatches: Sequence[Dispatch]) -> Iterator[_Command]:
        # Each call through PyObjC costs microseconds, and most steps of a model use the buffers of the step before.
        bound: dict[int, SharedBuffer | Slot] = {}
        for dispatch in dispatches:
            wanted = enumerate((address.buffer for address in dispatch.addresses), FIRST_BUFFER)
            changes = tuple((index, buffer) for index, buffer in wanted if bound.get(index) is not buffer)
            bound.update(changes)
            groups, threads = (self._metal.MTLSize(int(size), 1, 1) for size in (dispatch.groups, dispatch.threads))
            yield _Command(dispatch.function, metalbase.offsets_of(dispatch), changes, groups, threads)


class _Command(NamedTuple):
    pipeline: Any
    offsets: bytes
    bindings: tuple[tuple[int, SharedBuffer | Slot], ...]
    """By buffer index, those that differ from the command before."""
    groups: Any
    threads: Any


class _Program(NamedTuple):
    driver: Metal
    commands: tuple[_Command, ...]

    def run(self, *buffers: Buffer) -> None:
        if self.commands:
            self.driver.start(self.commands, buffers)

    def time(self, *buffers: Buffer) -> float:
        if not self.commands:
            return 0.0
        work = self.driver.start(self.commands, buffers)
        self.driver.wait()
        return float(work.GPUEndTime() - work.GPUStartTime())
