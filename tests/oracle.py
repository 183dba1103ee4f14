"""Pooling read straight from its rules, in plain loops and float64. It shares no code with tractlab."""

import itertools
import math

import numpy as np


def geometry(size, kernel, stride, dilation, padding, ceil_mode):
    """The output length and the pads of one axis. `padding` is a (before, after) pair or a mode's name."""
    dilated = (kernel - 1) * dilation + 1
    if padding == "valid":
        return math.floor((size - dilated) / stride) + 1, 0, 0
    if isinstance(padding, str):
        length = math.ceil(size / stride)
        total = max(0, (length - 1) * stride + dilated - size)
        small, large = total // 2, total - total // 2
        return (length, large, small) if padding == "same_lower" else (length, small, large)
    before, after = padding
    steps = (size + before + after - dilated) / stride
    length = (math.ceil(steps) if ceil_mode else math.floor(steps)) + 1
    if ceil_mode and (length - 1) * stride - before >= size:
        length -= 1
    return length, before, after


def pool(kind, x, kernel, stride, padding="valid", dilation=None, ceil_mode=False, count_include_pad=False, p=2):
    """The values, and for a max pool the indices, over an (N, C, ...) array. Sizes are given per axis.

    Raises ValueError where the kernel does not fit.
    """
    sizes = x.shape[2:]
    dilation = dilation or [1] * len(sizes)
    pads = [padding] * len(sizes) if isinstance(padding, str) else padding
    axes = [geometry(*settings, ceil_mode) for settings in zip(sizes, kernel, stride, dilation, pads)]
    shape = (*x.shape[:2], *(length for length, _, _ in axes))
    values, indices = np.empty(shape, x.dtype), np.full(shape, -1, np.int64)
    flat, plane = x.ravel().tolist(), math.prod(sizes)
    for output in np.ndindex(shape[2:]):
        cells, padded = [], 0
        for tap in itertools.product(*map(range, kernel)):
            at = [o * s + t * d - axis[1] for o, s, t, d, axis in zip(output, stride, tap, dilation, axes)]
            padded += all(i < size + axis[2] for i, size, axis in zip(at, sizes, axes))
            if all(0 <= i < size for i, size in zip(at, sizes)):
                cells.append(int(np.ravel_multi_index(at, sizes)))
        for number, (n, c) in enumerate(np.ndindex(shape[:2])):
            window = [flat[number * plane + cell] for cell in cells]
            if kind == "max" and window:
                winner = _first_maximum(window)
                values[n, c, *output], indices[n, c, *output] = window[winner], number * plane + cells[winner]
            elif kind == "max":
                values[n, c, *output] = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
            elif kind == "avg":
                count = padded if count_include_pad else len(window)
                values[n, c, *output] = sum(window) / count if count else math.nan
            else:
                values[n, c, *output] = sum(window) if kind == "sum" else sum(abs(v) ** p for v in window) ** (1 / p)
    return values, indices


def _first_maximum(window):
    best = 0
    for position, value in enumerate(window):
        if math.isnan(value):
            return position
        if value > window[best]:
            best = position
    return best
