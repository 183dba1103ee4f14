"""The OpenCL driver. On PoCL it runs the GPU kernels, barriers included, on a machine with no GPU."""

import os
import re
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

from tractlab.core.errors import CompileError, DeviceError, OutOfMemoryError
from tractlab.core.view import Array
from tractlab.device.base import Address, Buffer, Device, Program, Slot
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.driver import ENTRY_POINT, Dispatch, Function, Limits
from tractlab.device.gpu.source import origin

try:
    import pyopencl as cl
except ImportError:
    cl = None

_OFFSET = struct.Struct("q")


def open_devices() -> list[Device]:
    """Every OpenCL device, real GPUs first."""
    if cl is None:
        raise DeviceError("pyopencl is not installed; run: pip install 'tractlab[opencl]'")
    # PoCL 7 otherwise recomputes values after a barrier from threadgroup memory that may have changed.
    os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")
    advice = "install your GPU's OpenCL driver, or for the CPU run: pip install 'pyopencl[pocl]'"
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise DeviceError(f"no OpenCL driver was found ({error}); {advice}") from None
    if not found:
        raise DeviceError(f"no OpenCL device was found; {advice}")
    found = [device for device in found if device.type & cl.device_type.GPU or _can_compile(device)]
    if not found:
        raise DeviceError(
            "the OpenCL driver cannot compile for this CPU, like the PoCL from pip on recent ones; install a newer "
            "one (conda install -c conda-forge pocl-cpu) and point OCL_ICD_VENDORS at its etc/OpenCL/vendors"
        )
    found.sort(key=lambda device: not device.type & cl.device_type.GPU)
    return [GpuDevice(OpenCL(device, f"opencl:{i}" if i else "opencl")) for i, device in enumerate(found)]


def _can_compile(device: Any) -> bool:
    try:
        cl.Program(cl.Context([device]), "__kernel void nothing() {}").build()
    except cl.Error:
        return False
    return True


class OpenCL:
    prelude = "prelude/opencl.h"
    clock: Literal["device", "wall"] = "device"

    def __init__(self, device: Any, name: str) -> None:
        self.name = name
        self.kind: Literal["cpu", "gpu"] = "gpu" if device.type & cl.device_type.GPU else "cpu"
        self.description = f"{device.name.strip()} ({device.platform.name.strip()})"
        self.version = f"{device.version.strip()}, driver {device.driver_version.strip()}"
        self.limits = Limits(
            max_threads=min(1024, device.max_work_group_size, device.max_work_item_sizes[0]),
            # A CPU driver reports megabytes. With a GPU's limit it makes a GPU's choices.
            shared_bytes=min(48 * 1024, device.local_mem_size),
            compute_units=device.max_compute_units,
            max_buffer_bytes=device.max_mem_alloc_size,
            float64="cl_khr_fp64" in device.extensions,
        )
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-w", "-cl-fp32-correctly-rounded-divide-sqrt"] if exact else ["-w"]
        self._device = device
        self._queue: Any = None
        self._opening = threading.Lock()

    @property
    def queue(self) -> Any:
        """Made on first use, since listing a device should take none of its memory."""
        with self._opening, self.errors():
            if self._queue is None:
                # Some drivers log a line for every kernel, which pyopencl turns into a warning.
                warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)
                self._queue = cl.CommandQueue(cl.Context([self._device]))
            return self._queue

    @cached_property
    def timing_queue(self) -> Any:
        """Apart from `queue`, since the stamps that it takes around each kernel slow a model by up to a half."""
        return cl.CommandQueue(self.queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except cl.MemoryError as error:
            raise OutOfMemoryError(f"{self.name} is out of memory ({error}); use a smaller batch") from None
        except cl.Error as error:
            raise DeviceError(f"{self.name}: {error}") from None

    def allocate(self, nbytes: int) -> Buffer:
        with self.errors():
            return cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, nbytes)

    def write(self, target: Address, array: Array) -> None:
        with self.errors():
            cl.enqueue_copy(self.queue, target.buffer, array, dst_offset=target.offset)

    def read(self, source: Address, array: Array) -> None:
        with self.errors():
            cl.enqueue_copy(self.queue, array, source.buffer, src_offset=source.offset)

    def compile(self, source: str, threads: int) -> Function:
        context = self.queue.context
        try:
            return cl.Program(context, source).build(self._options)
        except cl.Error as error:
            log = str(error).partition(">:\n")[2].partition("\n(options:")[0].strip() or str(error)
            log = re.sub(r"<kernel>:(\d+)", lambda place: origin(source, int(place[1])), log)
            raise CompileError(f"{self.name} could not compile a kernel:\n{log}") from None

    def record(self, dispatches: Sequence[Dispatch]) -> Program:
        return _Program(self, dispatches)


class _Node:
    """A dispatch with a kernel object of its own, which keeps its arguments: setting them outlasts most kernels."""

    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch, self._kernel = dispatch, cl.Kernel(dispatch.function, ENTRY_POINT)
        self._sizes = (dispatch.groups * dispatch.threads,), (dispatch.threads,)
        self._slots = []
        for index, (buffer, offset) in enumerate(dispatch.addresses):
            if isinstance(buffer, Slot):
                self._slots.append((2 * index, buffer.position))
            else:
                self._kernel.set_arg(2 * index, buffer)
            self._kernel.set_arg(2 * index + 1, _OFFSET.pack(offset))

    def enqueue(self, queue: Any, buffers: Sequence[Buffer]) -> Any:
        for argument, position in self._slots:
            self._kernel.set_arg(argument, buffers[position])
        return cl.enqueue_nd_range_kernel(queue, self._kernel, *self._sizes)


class _Program:
    def __init__(self, driver: OpenCL, dispatches: Sequence[Dispatch]) -> None:
        self._driver, self._queue = driver, driver.queue
        with driver.errors():
            self._nodes = [_Node(dispatch) for dispatch in dispatches]

    def run(self, *buffers: Buffer) -> None:
        with self._driver.errors():
            for node in self._nodes:
                node.enqueue(self._queue, buffers)
            self._queue.flush()

    def time(self, *buffers: Buffer) -> float:
        with self._driver.errors():
            self._queue.finish()
            queue = self._driver.timing_queue
            try:
                events = [node.enqueue(queue, buffers) for node in self._nodes]
            finally:  # Nothing else orders the two queues.
                queue.finish()
            # The gaps between kernels are Python's, not the device's.
            return 1e-9 * float(sum(event.profile.end - event.profile.start for event in events))
