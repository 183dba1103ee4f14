"""Which cells each window covers, by the oracle's geometry. Shares nothing with `Window`."""

import itertools

from tests import oracle


def slide(size, kernel, stride, dilation, pads, ceil_mode):
    """Per output along one axis, the positions of its taps."""
    length, before, _ = oracle.geometry(size, kernel, stride, dilation, pads, ceil_mode)
    return [[output * stride + tap * dilation - before for tap in range(kernel)] for output in range(length)]


def windows(sizes, kernel, stride, dilation, padding, ceil_mode=False):
    """Per output index, the cells under its taps in row-major order. Every setting is per axis."""
    axes = [slide(*axis, ceil_mode) for axis in zip(sizes, kernel, stride, dilation, padding)]
    outputs = itertools.product(*(range(len(axis)) for axis in axes))
    return {at: list(itertools.product(*(axis[o] for axis, o in zip(axes, at)))) for at in outputs}


def inside(cells, sizes):
    return [cell for cell in cells if all(0 <= i < size for i, size in zip(cell, sizes))]
