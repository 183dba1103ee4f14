"""What a pool is shown on: an array, an image or a bare shape, read one channel at a time."""

import math
import numbers
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from tractlab.core.errors import ArgumentError
from tractlab.core.layout import Layout
from tractlab.core.text import dims
from tractlab.core.view import Array, Shape

MAX_PLANE = 2**28
"""The most cells in one channel."""


@dataclass(frozen=True)
class Input:
    """`shape` and `values` are in canonical order. A bare shape has no values."""

    shape: Shape
    values: Array | None

    def plane(self, batch: int, channel: int) -> Array:
        """One channel of one batch item. For a bare shape, small numbers that are the same on every call."""
        if self.values is not None:
            return np.asarray(self.values[batch, channel])
        return np.random.default_rng([batch, channel]).integers(1, 50, self.shape[2:], np.uint8)


def is_shape(x: object) -> bool:
    return isinstance(x, tuple | list) and all(isinstance(size, numbers.Integral) for size in x)


def read_input(x: Any, layout: Layout) -> Input:
    """`x` has the axes of `layout`, or only its spatial ones. An image brings its own."""
    if isinstance(x, str | os.PathLike | Image.Image):
        if layout.spatial != 2:
            raise ArgumentError(f"an image needs a 2-D pool, but this one has layout {layout}")
        x, layout = np.atleast_3d(_pixels(x)), Layout.parse("HWC")
    values = None if is_shape(x) else _numbers(x)
    shape = tuple(map(int, x)) if values is None else values.shape
    if len(shape) == layout.spatial:
        shape = (1, 1, *shape)
    else:
        shape = layout.canonical(shape, 1)
        if values is not None:
            values = values.transpose(layout.canonical(range(values.ndim), 0)[not layout.batched :])
    if min(shape) < 1:
        raise ArgumentError(f"an input of shape {dims(shape)} has no cells to show; make every size 1 or more")
    if math.prod(shape[2:]) > MAX_PLANE:
        raise ArgumentError(f"a channel of {dims(shape[2:])} has over {MAX_PLANE:,} cells; show a part of it")
    return Input(shape, None if values is None else values.reshape(shape))


def _pixels(source: str | os.PathLike[str] | Image.Image) -> Array:
    try:
        image = source if isinstance(source, Image.Image) else Image.open(source)
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)
    except (OSError, Image.DecompressionBombError) as error:
        raise ArgumentError(f"cannot read {source} as an image: {error}") from error


def _numbers(x: Any) -> Array:
    try:
        values = np.asarray(x.numpy() if hasattr(x, "numpy") else x)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"x cannot be read as an array: {error}") from error
    if values.dtype.kind not in "biuf":
        raise ArgumentError(f"x must be an array of real numbers, an image or a shape of ints, got {x!r:.60}")
    return values.view(np.uint8) if values.dtype.kind == "b" else values
