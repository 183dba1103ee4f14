"""The short way for arrays that are already where their kernel runs. DLPack and the checks outlast most kernels."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from tractlab.core.view import Shape, View
from tractlab.device import tensors
from tractlab.device.array import DeviceArray
from tractlab.device.base import Address, Device
from tractlab.device.registry import find_device
from tractlab.runtime.operands import remembered

Launching = tuple[Sequence[View], Callable[..., None]]
"""The dense views of the results, and a function of the input's buffer and theirs."""
Recipe = Callable[..., Launching | None]
"""A function of the input's device, view and offset, then of any options. None sends the call the long way."""


class _Pointer:
    """All that a CUDA program reads of a buffer."""

    __slots__ = ("pointer",)

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer


def on_gpu(x: Any, recipe: Recipe, *options: Any) -> list[Any] | None:
    """The results for a device array or a plain PyTorch tensor on a GPU, of the same kind. None for anything else."""
    return (_on_array if type(x) is DeviceArray else _on_tensor)(x, recipe, options)


def _on_array(x: DeviceArray, recipe: Recipe, options: Sequence[Any]) -> list[DeviceArray] | None:
    device, (buffer, offset) = x.device, x.address
    if not (call := _array_call(recipe, device, x.view, offset, *options)):
        return None
    sized, launch = call
    results = [DeviceArray(device, Address(device.allocate(nbytes)), view) for view, nbytes in sized]
    launch(buffer, *[result.address.buffer for result in results])
    return results


@remembered
def _array_call(
    recipe: Recipe, device: Device, view: View, offset: int, *options: Any
) -> tuple[list[tuple[View, int]], Callable[..., None]] | None:
    found = device.name != "cpu" and recipe(device, view, offset, *options)
    return ([(result, result.nbytes) for result in found[0]], found[1]) if found else None


def _on_tensor(x: Any, recipe: Recipe, options: Sequence[Any]) -> list[Any] | None:
    if not (memory := tensors.gpu_memory(x)):
        return None
    ordinal, pointer, form = memory
    if not (call := _tensor_call(recipe, ordinal, form, *options)):
        return None
    forms, launch = call
    try:
        results = [x.new_empty_strided(shape, strides, dtype=dtype) for shape, strides, dtype in forms]
    except RuntimeError:  # Our own pool may have the room, and else says how much is missing.
        return None
    launch(_Pointer(pointer), *[_Pointer(result.data_ptr()) for result in results])
    return results


@remembered
def _tensor_call(
    recipe: Recipe, ordinal: int, form: tensors.Form, *options: Any
) -> tuple[list[tuple[Shape, Shape, Any]], Callable[..., None]] | None:
    torch, view = sys.modules["torch"], tensors.view_of(form)
    found = view and recipe(find_device(f"cuda:{ordinal}"), view, 0, *options)
    return ([(v.shape, v.strides, getattr(torch, v.dtype.name)) for v in found[0]], found[1]) if found else None
