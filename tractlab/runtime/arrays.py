"""Moving arrays between devices and between layouts."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.layout import Layout
from tractlab.core.text import dims
from tractlab.core.view import Array, Shape, View
from tractlab.device.array import DeviceArray
from tractlab.device.base import Buffer, Device
from tractlab.device.cpu import results
from tractlab.device.cpu.threads import checked_threads
from tractlab.device.registry import find_device
from tractlab.runtime.operands import (
    canonical_view,
    empty,
    hand_back,
    host_view,
    launcher,
    on_host,
    receive,
    remembered,
    thread_limit,
)
from tractlab.runtime.shortcut import Launching, on_gpu
from tractlab.tasks.copy import Copy

_Part = tuple[View, int]
"""A view, and its offset in bytes."""

PACKED = "PHWC4"
"""(N, P, H, W, 4): planes of four channels, the last filled up with zeros. It has no N if its source had none."""


def to_device(x: Any, device: str = "auto") -> DeviceArray:
    """`x` on a device, where pools then run on it with no transfer.

    A host array is copied. An array that is already on that GPU, such as a CUDA tensor, is shared.
    """
    array, target = receive(x), find_device(device)
    if array.device.name == "cpu" and not isinstance(x, DeviceArray):
        return DeviceArray.of(target, on_host(array))
    return array if array.device is target else DeviceArray.of(target, array.numpy())


def convert_layout(x: Any, source: str, target: str, *, channels: int | None = None, threads: int | None = None) -> Any:
    """A contiguous copy of `x` in another layout, made where `x` lives and of the same kind.

    Layouts are those of the pools, such as NCHW, NHWC, CHW and HWC, or PHWC4. From PHWC4, `channels` says how many of
    the stored channels are real.
    """
    if not isinstance(channels, numbers.Integral | None):
        raise ArgumentError(f"channels must be a whole number, got {channels!r}")
    options = str(source), str(target), channels, None if threads is None else checked_threads(threads)
    if type(x) is np.ndarray and (convert := _on_host(x.dtype, x.shape, x.strides, *options)):
        return convert(x)
    if converted := on_gpu(x, _conversion, *options):
        return converted[0]
    array = receive(x)
    (view,), launch = _conversion(array.device, array.view, array.address.offset, *options)
    result = empty(array.device, view)
    launch(array.address.buffer, result.address.buffer)
    return hand_back(result, x)


@remembered
def _on_host(dtype: np.dtype[Any], shape: Shape, strides: Shape, *options: Any) -> Callable[[Array], Array] | None:
    """The short way for a NumPy array, unless it needs converting first."""
    if dtype.kind not in "biuf" or dtype.itemsize > 8 or not (given := host_view(dtype, shape, strides)):
        return None
    (view,), launch = _conversion(find_device("cpu"), given, 0, *options)
    new = results.maker(view)

    def convert(x: Array) -> Array:
        launch(x, y := new())
        return y

    return convert


@remembered
def _conversion(
    device: Device, given: View, offset: int, source: str, target: str, channels: int | None, threads: int | None
) -> Launching:
    old, new = _parsed(source), _parsed(target)
    cells, count = _canonical(given, old, channels)
    batch, spatial = cells.shape[0], cells.shape[2 : 2 + (old.spatial if old else 2)]
    if len(spatial) != (new.spatial if new else 2):
        raise ArgumentError(f"{old or PACKED} and {new or PACKED} have different numbers of spatial axes")
    if new and not new.batched and batch != 1:
        raise ArgumentError(f"{new} has no batch axis, but the input's batch is {batch}; use N{new}")
    batched = old.batched if old else given.rank == 5
    shape = new.arrange((batch, count, *spatial)) if new else (batch, -(-count // 4), *spatial, 4)[not batched :]
    result = View.dense(given.dtype, shape)
    places = _canonical(result, new, count)[0]

    def copier(x: _Part, y: _Part) -> Callable[..., None]:
        return launcher(device, Copy(x[0], y[0]), thread_limit(device, threads), [x[1], y[1]])

    if old and new:
        return [result], copier((cells, offset), (places, 0))
    whole, rest = divmod(count, 4)
    parts = [(range(whole), range(4))] * bool(whole) + [(range(whole, whole + 1), range(rest))] * bool(rest)
    copies = [copier(_planes(cells, offset, old, *part), _planes(places, 0, new, *part)) for part in parts]
    fill = None
    if rest and not new:
        filling = _planes(places, 0, new, range(whole, whole + 1), range(rest, 4))
        zero = DeviceArray.of(device, np.zeros(1, given.dtype))
        fill = partial(copier((zero.view.broadcast(filling[0].shape), 0), filling), zero.address.buffer)

    def launch(x: Buffer, y: Buffer) -> None:
        for copy in copies:
            copy(x, y)
        if fill:
            fill(y)

    return [result], launch


def _parsed(name: str) -> Layout | None:
    """None stands for PHWC4."""
    try:
        return None if str(name).strip().upper() == PACKED else Layout.parse(name)
    except ArgumentError as error:
        raise ArgumentError(f"{error}, {PACKED}") from None


def _canonical(view: View, layout: Layout | None, channels: int | None) -> tuple[View, int]:
    """The view as (N, C, ...) or as (N, P, H, W, 4), and its count of channels."""
    if layout:
        canonical = canonical_view(view, layout)
        if channels not in (None, canonical.shape[1]):
            raise ArgumentError(f"channels={channels!r}, but this {layout} array has {canonical.shape[1]}")
        return canonical, canonical.shape[1]
    if view.rank not in (4, 5) or view.shape[-1] != 4:
        raise ArgumentError(f"a {PACKED} array has the shape (N, P, H, W, 4) or (P, H, W, 4), got {dims(view.shape)}")
    view = view if view.rank == 5 else view.broadcast((1, *view.shape))
    allowed = range(max(0, 4 * view.shape[1] - 3), 4 * view.shape[1] + 1)
    if channels is None or channels not in allowed:
        raise ArgumentError(
            f"from {PACKED}, channels= must say how many are real, here {allowed[0]} to {allowed[-1]}; got {channels!r}"
        )
    return view, int(channels)


def _planes(view: View, offset: int, layout: Layout | None, planes: range, channels: range) -> _Part:
    """Some of the four channels of some planes, as (N, P, H, W, channels), from a canonical view in any layout."""
    if layout:
        n, c, h, w = view.strides
        view = replace(view, shape=(view.shape[0], planes.stop, *view.shape[2:], 4), strides=(n, 4 * c, h, w, c))
    view, to_channel = view.sliced(4, channels)
    view, to_plane = view.sliced(1, planes)
    return view, offset + to_channel + to_plane
