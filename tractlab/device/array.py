"""Arrays that live on a device, and their exchange with PyTorch, CuPy and others through DLPack."""

import sys
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError
from tractlab.core.text import card, dims, size_text
from tractlab.core.view import Array, Shape, View
from tractlab.device import dlpack, tensors
from tractlab.device.base import Address, Device
from tractlab.device.registry import find_device

_DEFAULT_STREAM = 1


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class DeviceArray:
    """An array in a device's memory. `.numpy()` copies it to the host, and DLPack shares it where CUDA allows."""

    device: Device
    address: Address
    view: View

    @classmethod
    def empty(cls, device: Device, view: View) -> Self:
        """Fresh memory for a view with no negative strides."""
        return cls(device, Address(device.allocate(view.reach.stop * view.dtype.itemsize)), view)

    @classmethod
    def of(cls, device: Device, array: Array) -> Self:
        """A copy of a host array with no gaps, and its axes in the same order in memory."""
        order = View.of(array).order
        result = cls.empty(device, View.dense(array.dtype, array.shape, order))
        device.write(result.address, np.ascontiguousarray(array.transpose(order)))
        return result

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.dtype

    @property
    def ndim(self) -> int:
        return self.view.rank

    @property
    def size(self) -> int:
        return self.view.size

    @property
    def nbytes(self) -> int:
        return self.view.nbytes

    def numpy(self) -> Array:
        """A copy on the host, made after all work started so far."""
        reach, width = self.view.reach, self.dtype.itemsize
        memory = np.empty(len(reach) * width, np.uint8)
        self.device.read(Address(self.address.buffer, self.address.offset + reach.start * width), memory)
        array = self.view.over(memory, -reach.start * width)
        return array if len(reach) == self.size else array.copy(order="K")

    def overlaps(self, other: DeviceArray) -> bool:
        """Whether the bytes from its lowest element to its highest meet those of another."""
        (memory, mine), (others, theirs) = self._extent(), other._extent()
        shared = self.device is other.device and memory is others
        return shared and max(mine.start, theirs.start) < min(mine.stop, theirs.stop)

    def _extent(self) -> tuple[object, range]:
        """A buffer and bytes in it. Buffers that have addresses may alias, so their bytes count from no buffer."""
        buffer: Any = self.address.buffer
        pointer = buffer.ctypes.data if isinstance(buffer, np.ndarray) else getattr(buffer, "pointer", None)
        first, reach, width = (pointer or 0) + self.address.offset, self.view.reach, self.dtype.itemsize
        return buffer if pointer is None else None, range(first + reach.start * width, first + reach.stop * width)

    def like(self, other: Any) -> Any:
        """The same memory as an array of `other`'s library, whose current stream then waits for our work."""
        if isinstance(other, DeviceArray):
            return self
        if (memory := tensors.gpu_memory(other)) and self.__dlpack_device__() == (dlpack.CUDA, memory[0]):
            return sys.modules["torch"].from_dlpack(self.__dlpack__())
        if hasattr(other, "__array_namespace__"):
            return other.__array_namespace__().from_dlpack(self)
        libraries = (sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(other).__mro__)
        take = next(filter(None, (getattr(library, "from_dlpack", None) for library in libraries)), None)
        return take(self) if take else self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError(f"an array on {self.device.name} cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        driver = _cuda_driver(self.device)
        return (dlpack.CUDA, driver.ordinal) if driver else (dlpack.HOST, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """CUDA memory and the CPU's are shared. Other devices, and requests for the host, get a copy on the host."""
        driver, (buffer, offset) = _cuda_driver(self.device), self.address
        if driver and (dl_device is None or dl_device[0] != dlpack.HOST):
            if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
                raise BufferError(f"an array on {self.device.name} can only be shared in place, or copied to the host")
            driver.lend(buffer, stream)
            memory: Any = buffer
            return dlpack.pack(memory.pointer + offset, self.view, driver.ordinal, memory)
        shared = isinstance(buffer, np.ndarray) and not copy
        if copy is False and not shared:
            raise BufferError(f"an array on {self.device.name} cannot reach the host without a copy")
        host = self.view.over(buffer, offset) if isinstance(buffer, np.ndarray) and shared else self.numpy()
        return host.__dlpack__(max_version=max_version) if max_version else host.__dlpack__()

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype} {dims(self.shape)} on {self.device.name}>"

    def _repr_html_(self) -> str:
        where = f"{self.device.name} ({self.device.description})"
        facts = {"shape": dims(self.shape), "dtype": self.dtype, "size": size_text(self.nbytes), "device": where}
        return card("DeviceArray", facts)


def is_cuda(x: Any) -> bool:
    """Whether `x` is an array in the memory of an NVIDIA GPU."""
    return hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] in dlpack.ON_CUDA


def from_dlpack(x: Any) -> DeviceArray:
    """A CUDA array of another library, without a copy. Our work on it waits for that library's current stream."""
    if isinstance(x, DeviceArray):
        return x
    if (memory := tensors.gpu_memory(x)) and (view := tensors.view_of(memory[2])):
        return _borrowed(memory[0], memory[1], view, x.untyped_storage())
    kind, ordinal = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (dlpack.HOST, 0)
    if kind not in dlpack.ON_CUDA:
        raise ArgumentError(f"expected an array on an NVIDIA GPU, got a {type(x).__name__}; pass it as a NumPy array")
    try:
        capsule = x.__dlpack__(stream=_DEFAULT_STREAM)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"this {type(x).__name__} cannot be shared: {error}") from None
    return _borrowed(ordinal, *dlpack.unpack(capsule), capsule)


def _borrowed(ordinal: int, pointer: int, view: View, owner: object) -> DeviceArray:
    device = find_device(f"cuda:{ordinal}")
    return DeviceArray(device, Address(_cuda_driver(device).borrow(pointer, owner)), view)


def _cuda_driver(device: Any) -> Any:
    return device.driver if device.name.startswith("cuda") else None
