"""Moving arrays between devices and between layouts."""

from dataclasses import replace
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.layout import Layout
from tractlab.core.text import dims
from tractlab.core.view import View
from tractlab.device.array import DeviceArray
from tractlab.device.registry import find_device
from tractlab.runtime.operands import (
    canonical_view,
    copy,
    empty,
    hand_back,
    moved,
    on_host,
    receive,
    thread_limit,
    viewed,
)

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
    array = receive(x)
    old, new = _parsed(source), _parsed(target)
    cells, count = _canonical(array.view, old, channels)
    batch, spatial = cells.shape[0], cells.shape[2 : 2 + (old.spatial if old else 2)]
    if len(spatial) != (new.spatial if new else 2):
        raise ArgumentError(f"{old or PACKED} and {new or PACKED} have different numbers of spatial axes")
    if new and not new.batched and batch != 1:
        raise ArgumentError(f"{new} has no batch axis, but the input's batch is {batch}; use N{new}")
    batched = old.batched if old else array.view.rank == 5
    shape = new.arrange((batch, count, *spatial)) if new else (batch, -(-count // 4), *spatial, 4)[not batched :]
    result = empty(array.device, View.dense(array.dtype, shape))
    places, settings = _canonical(result.view, new, count)[0], thread_limit(array.device, threads)
    if old and new:
        copy(viewed(array, cells), viewed(result, places), settings)
        return hand_back(result, x)
    planes, rest = divmod(count, 4)
    for chosen, width in ((range(planes), 4), (range(planes, planes + bool(rest)), rest)):
        copy(_planes(array, cells, old, chosen, width), _planes(result, places, new, chosen, width), settings)
    if rest and not new:
        filling = _planes(result, places, new, range(planes, planes + 1), 4)
        filling = viewed(filling, *filling.view.sliced(4, range(rest, 4)))
        zero = moved(receive(np.zeros(1, array.dtype)), array.device)
        copy(viewed(zero, zero.view.broadcast(filling.shape)), filling, settings)
    return hand_back(result, x)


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
    return view, allowed[allowed.index(channels)]


def _planes(array: DeviceArray, view: View, layout: Layout | None, planes: range, width: int) -> DeviceArray:
    """The first `width` channels of some planes, as (N, P, H, W, width), from a canonical view in any layout."""
    if layout:
        n, c, h, w = view.strides
        view = replace(view, shape=(view.shape[0], planes.stop, *view.shape[2:], 4), strides=(n, 4 * c, h, w, c))
    return viewed(array, *view.sliced(4, range(width))[0].sliced(1, planes))
