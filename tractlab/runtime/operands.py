"""The arrays that people pass to functions such as `max_pool`: taken in, run through kernels, and handed back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tractlab.core.errors import ArgumentError
from tractlab.core.layout import Layout
from tractlab.core.view import Array, View
from tractlab.device.array import DeviceArray, from_dlpack, is_cuda
from tractlab.device.base import Address, Buffer, Device, Program, Slot
from tractlab.device.calls import program_of
from tractlab.device.cpu import results
from tractlab.device.cpu.threads import checked_threads
from tractlab.device.registry import find_device
from tractlab.tasks.base import Task
from tractlab.tasks.copy import Copy

Settings = tuple[tuple[str, Any], ...]
"""Given knobs, in a form that can be a key."""

_OVERLAP_WORK = 1 << 20
"""Proving that interleaved arrays are apart can take exponential time. Past this many steps they count as sharing."""

_clearers: list[Callable[[], None]] = []


def remembered[F: Callable[..., Any]](function: F) -> F:
    """A bounded cache that `forget_calls` clears."""
    cached: Any = lru_cache(256, typed=True)(function)
    _clearers.append(cached.cache_clear)
    wrapper: F = cached
    return wrapper


def forget_calls() -> None:
    """Make later calls on arrays ask the device for their knobs again, as they must after a tuning is kept."""
    for clear in _clearers:
        clear()


def launcher(device: Device, task: Task, settings: Settings, offsets: Sequence[int]) -> Callable[..., None]:
    """A function that runs one task on buffers. Each thread that is in it at one time has a program of its own."""
    operands = tuple(Address(Slot(position), offset) for position, offset in enumerate(offsets))
    idle: list[Program] = []

    def launch(*buffers: Buffer) -> None:
        try:
            program = idle.pop()
        except IndexError:
            program = _record(device, task, dict(settings), operands)
        program.run(*buffers)
        idle.append(program)

    return launch


_known_launcher = remembered(launcher)


def _record(device: Device, task: Task, given: dict[str, Any], operands: tuple[Address, ...]) -> Program:
    if device.name != "cpu":
        from tractlab.device.gpu.standin import record_soon

        return record_soon(device, task, given or None, operands)
    return program_of(device, device.compile(task, given), operands)


def run(task: Task, arrays: Sequence[DeviceArray], settings: Settings = ()) -> None:
    buffers, offsets = zip(*(array.address for array in arrays))
    _known_launcher(arrays[0].device, task, settings, offsets)(*buffers)


def copy(source: DeviceArray, target: DeviceArray, settings: Settings = ()) -> None:
    run(Copy(source.view, target.view), [source, target], settings)


def thread_limit(device: Device, threads: int | None) -> Settings:
    """`threads` counts CPU threads, so it means nothing to another device."""
    if threads is None:
        return ()
    settings = (("threads", checked_threads(threads)),)
    return settings if device.name == "cpu" else ()


def host_view(dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int]) -> View | None:
    """The view of a NumPy array, unless its bytes are swapped or its strides split elements.

    CPU kernels rely on no alignment, so the address plays no part.
    """
    if not dtype.isnative or dtype.hasobject or not dtype.itemsize or any(s % dtype.itemsize for s in strides):
        return None
    return View(dtype, tuple(shape), tuple(stride // dtype.itemsize for stride in strides))


def canonical_view(view: View, layout: Layout) -> View:
    """The same memory with its axes as (N, C, ...)."""
    return replace(view, shape=layout.canonical(view.shape, 1), strides=layout.canonical(view.strides, 0))


def receive(x: Any, name: str = "x", *, written: bool = False) -> DeviceArray:
    """Any array as one on its device. What is to be `written` must be the caller's own memory, never a copy."""
    if isinstance(x, DeviceArray):
        return x
    if hasattr(x, "is_neg") and x.is_neg():  # PyTorch may leave a sign to be applied, which DLPack drops.
        if written:
            raise ArgumentError(f"{name} is a negated view; pass {name}.resolve_neg()")
        x = x.resolve_neg()
    if getattr(x, "is_meta", False):
        raise ArgumentError(f"{name} is a meta tensor, which has no values; pass a CPU or CUDA tensor")
    if not isinstance(x, np.ndarray) and is_cuda(x):
        return from_dlpack(x)
    array = _as_numpy(x, name)
    if array.dtype.hasobject or array.itemsize not in (1, 2, 4, 8) or array.dtype.kind in "SU":
        raise ArgumentError(f"{name} must be an array of numbers of up to 8 bytes, got {array.dtype}")
    view = host_view(array.dtype, array.shape, array.strides)
    if written and not (view and array.flags.writeable and hasattr(x, "__dlpack__")):
        raise ArgumentError(f"{name} must be a writable array in the machine's byte order")
    if view is None:
        return receive(array.astype(array.dtype.newbyteorder("=")))
    return _wrapped(array, view)


def _wrapped(array: Array, view: View) -> DeviceArray:
    """A NumPy array's own memory, from its lowest element to its highest, as a CPU buffer."""
    lowest = array[(*(slice(-1, None) if stride < 0 else slice(1) for stride in view.strides), np.newaxis)]
    memory = as_strided(lowest, (len(view.reach),), (array.itemsize,)).view(np.uint8)
    return DeviceArray(find_device("cpu"), Address(memory, -view.reach.start * array.itemsize), view)


def _as_numpy(x: Any, name: str) -> Array:
    if hasattr(x, "mask") and isinstance(x, np.ndarray):
        raise ArgumentError(f"{name} is a masked array, whose mask would be ignored; pass {name}.filled(value)")
    try:
        return np.from_dlpack(x) if hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray) else np.asarray(x)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"{name} cannot be read as an array ({error}); pass a NumPy array, or a CPU or CUDA tensor"
        ) from None


def empty(device: Device, view: View) -> DeviceArray:
    if device.name != "cpu":
        return DeviceArray.empty(device, view)
    return DeviceArray(device, Address(results.maker(View.dense(np.uint8, [view.nbytes]))()), view)


def on_host(array: DeviceArray) -> Array:
    """As a NumPy array, which for the CPU's memory is no copy."""
    buffer, offset = array.address
    return array.view.over(np.asarray(buffer), offset) if array.device.name == "cpu" else array.numpy()


def moved(array: DeviceArray, device: Device) -> DeviceArray:
    if array.device is device:
        return array
    return receive(array.numpy()) if device.name == "cpu" else DeviceArray.of(device, on_host(array))


def hand_back(array: DeviceArray, like: Any) -> Any:
    """A result, which lies where `like` does, as the same kind of array."""
    return on_host(array) if isinstance(like, np.ndarray) or not hasattr(like, "__dlpack__") else array.like(like)


def check_targets(x: DeviceArray, targets: Sequence[DeviceArray], wanted: Sequence[View]) -> None:
    """Refuse `out` arrays that are unlike the results, or that share memory with `x`, each other or themselves."""
    for number, (target, view) in enumerate(zip(targets, wanted)):
        if (target.shape, target.dtype) != (view.shape, view.dtype):
            raise ArgumentError(f"out must be {view.dtype} of shape {view.shape}, got {target.dtype} {target.shape}")
        if target.view.overlaps_itself:
            raise ArgumentError("out has elements that share memory, as a broadcast array does; pass a copy of it")
        if any(_overlap(target, other) for other in (x, *targets[:number])):
            raise ArgumentError("out shares memory with the input or another output; pass a separate array")


def _overlap(a: DeviceArray, b: DeviceArray) -> bool:
    if a.device is b.device and a.device.name == "cpu":
        return np.may_share_memory(on_host(a), on_host(b), max_work=_OVERLAP_WORK)
    return a.overlaps(b)
