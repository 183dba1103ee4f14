"""The CUDA driver. All work goes on the default stream, which PyTorch and CuPy also use unless told otherwise."""

import gc
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal

from tractlab.core.errors import DeviceError, OutOfMemoryError
from tractlab.core.text import size_text
from tractlab.core.view import Array
from tractlab.device.base import Address, Device, Program
from tractlab.device.gpu.cuda_calls import STREAM, Context, Handle, check, cu
from tractlab.device.gpu.cuda_compiler import compile_cuda, compiler_version
from tractlab.device.gpu.cuda_program import CudaProgram
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.driver import ENTRY_POINT, Dispatch, Function, Limits

_ORDERED_WITH_OURS = (None, -1, 0, 1, 2)
"""In DLPack: no stream, no ordering wanted, and the default streams."""


def open_devices() -> list[Device]:
    if cu is None:
        raise DeviceError("cuda-bindings is not installed; with an NVIDIA GPU, run: pip install 'tractlab[cuda]'")
    try:
        check(cu.cuInit(0))
        count = check(cu.cuDeviceGetCount())
    except (DeviceError, RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(f"no NVIDIA GPU with a working driver was found ({reason}); check nvidia-smi") from None
    return [GpuDevice(Cuda(ordinal)) for ordinal in range(count)]


class Memory:
    """A stretch of device memory, from the driver's pool or borrowed from an `owner` in another library."""

    __slots__ = ("_driver", "_owner", "lent", "pointer")

    def __init__(self, driver: Cuda, pointer: int, owner: object = None) -> None:
        self._driver, self._owner, self.pointer = driver, owner, pointer
        self.lent = False
        """Whether work on a stream other than ours may be using it."""

    def __del__(self) -> None:
        self._driver.release(self.pointer, self._owner, self.lent)


class Cuda:
    prelude = "prelude/cuda.h"
    kind: Literal["cpu", "gpu"] = "gpu"
    clock: Literal["device", "wall"] = "device"

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._device = ordinal, check(cu.cuDeviceGet(ordinal))
        self.name = f"cuda:{ordinal}" if ordinal else "cuda"
        self.description = check(cu.cuDeviceGetName(256, self._device)).partition(b"\0")[0].decode().strip()
        api = check(cu.cuDriverGetVersion())
        self.version = f"CUDA {api // 1000}.{api % 1000 // 10}, NVRTC {compiler_version()}"
        self.limits = Limits(
            max_threads=self._attribute("MAX_THREADS_PER_BLOCK"),
            shared_bytes=self._attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            compute_units=self._attribute("MULTIPROCESSOR_COUNT"),
            max_buffer_bytes=check(cu.cuDeviceTotalMem(self._device)),
            cuda_arch=10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.overlap = self.limits.cuda_arch >= 90 and api >= 12030
        """Whether programs recorded from now on hide each kernel's launch behind the kernel before it."""
        self.context = Context(self._device)
        self._pool: Any = None
        # Freed memory past this much goes back to the system, where other libraries can have it.
        self._kept = self.limits.max_buffer_bytes // 8
        self._opening = threading.Lock()
        self._returning: deque[tuple[Handle, object]] = deque()

    def allocate(self, nbytes: int) -> Memory:
        with self.context:
            self._return_borrowed()
            pool = self._pool or self._open_pool()
            # A hopeless request never reaches the pool, which could take all free memory on its way to failing.
            if nbytes <= self._kept or nbytes <= self._kept + check(cu.cuMemGetInfo())[0]:
                result = cu.cuMemAllocFromPoolAsync(nbytes, pool, STREAM)
                if result[0] != cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                    return Memory(self, int(check(result)))
            gc.collect()
            self._trim()
            if nbytes > (free := check(cu.cuMemGetInfo())[0]):
                raise OutOfMemoryError(
                    f"{self.name} has {size_text(free)} free, too little for {size_text(nbytes)}; use a smaller batch "
                    "or float16"
                )
            return Memory(self, int(check(cu.cuMemAllocFromPoolAsync(nbytes, pool, STREAM))))

    def write(self, target: Address, array: Array) -> None:
        with self.context:
            check(cu.cuMemcpyHtoD(_pointer(target), array.ctypes.data, array.size))

    def read(self, source: Address, array: Array) -> None:
        with self.context:
            check(cu.cuMemcpyDtoH(array.ctypes.data, _pointer(source), array.size))
            self._return_borrowed()

    def compile(self, source: str, threads: int) -> Function:
        image = compile_cuda(source, self.limits.cuda_arch)
        with self.context:
            module = Handle(self.context, check(cu.cuModuleLoadData(image)), _unload)
            return check(cu.cuModuleGetFunction(module.value, ENTRY_POINT.encode())), module

    def record(self, dispatches: Sequence[Dispatch]) -> Program:
        return CudaProgram(self.context, dispatches, self.overlap)

    def borrow(self, pointer: int, owner: object) -> Memory:
        """Another library's memory, which lives for as long as `owner` is held."""
        return Memory(self, pointer, owner)

    def lend(self, memory: Memory, stream: int | None) -> None:
        """Make another library's `stream` wait for all work started here so far."""
        if stream not in _ORDERED_WITH_OURS:
            memory.lent = True
            with self.context:
                mark = self._mark()
                check(cu.cuStreamWaitEvent(stream, mark.value, 0))

    def release(self, pointer: int, owner: object, lent: bool) -> None:
        """Give memory back once no work can be using it. A finaliser calls this, so a failure is dropped."""
        try:
            with self.context:
                if lent:
                    cu.cuCtxSynchronize()
                if owner is None:
                    cu.cuMemFreeAsync(pointer, STREAM)
                elif cu.cuStreamQuery(STREAM)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
                    # Its owner may reuse it on another stream at once.
                    self._returning.append((self._mark(), owner))
        except Exception:
            return

    def _mark(self) -> Handle:
        event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        check(cu.cuEventRecord(event, STREAM))
        return Handle(self.context, event, cu.cuEventDestroy)

    def _return_borrowed(self) -> None:
        while self._returning:
            try:
                oldest = self._returning.popleft()
            except IndexError:
                return
            if cu.cuEventQuery(oldest[0].value)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
                self._returning.appendleft(oldest)
                return

    def _open_pool(self) -> Any:
        with self._opening:
            if self._pool is None:
                properties = cu.CUmemPoolProps()
                properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
                properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
                properties.location.id = self.ordinal
                pool = check(cu.cuMemPoolCreate(properties))
                kept = cu.cuuint64_t(self._kept)
                check(cu.cuMemPoolSetAttribute(pool, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept))
                self._pool = pool
            return self._pool

    def _trim(self) -> None:
        check(cu.cuStreamSynchronize(STREAM))
        self._return_borrowed()
        check(cu.cuMemPoolTrimTo(self._pool, 0))

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cu.cuDeviceGetAttribute(attribute, self._device)))


def _pointer(address: Address) -> int:
    assert isinstance(address.buffer, Memory)
    return address.buffer.pointer + address.offset


def _unload(module: Any) -> None:
    cu.cuStreamSynchronize(STREAM)
    cu.cuModuleUnload(module)
