"""Seeded random pools and copies over awkward views, with random knobs."""

from dataclasses import replace

import numpy as np

from tests.nn_cases import pick, strided
from tractlab.core.errors import ArgumentError
from tractlab.core.view import View, channels_last
from tractlab.core.window import Window
from tractlab.tasks.copy import Copy
from tractlab.tasks.pool import Pooling

STRATEGIES = ["block", "separable", "cooperative", "axes", "direct", "tract"]


def _window(rng, strategy):
    rank = pick(rng, 1, 2, 2, 2, 2, 2 if strategy == "separable" else 3)
    sizes = [pick(rng, 1, 2, 5, 8, 9, 16, 19, 24) for _ in range(rank)]
    sizes[-1] = pick(rng, sizes[-1], sizes[-1], 40, 67, 320) if rank < 3 else sizes[-1]
    if strategy == "cooperative" and rng.random() < 0.6:
        return Window.resolve(sizes, sizes)
    kernel = [pick(rng, 1, 2, 3, 3, 4, 5, 3 if strategy == "block" else 13) for _ in sizes]
    stride, dilation = [pick(rng, 1, 1, 2, 2, 3) for _ in sizes], [pick(rng, 1, 1, 1, 2, 3) for _ in sizes]
    pads = [tuple(rng.integers(0, k + 2 * (strategy in ("direct", "tract")), 2)) for k in kernel]
    padding = "valid" if strategy == "cooperative" else pick(rng, "same", "valid", pads, pads)
    return Window.resolve(sizes, kernel, stride, padding, dilation, pick(rng, False, True))


def _pooling(rng, strategy, float64):
    window, kind = _window(rng, strategy), pick(rng, "max", "max", "avg", "avg", "sum", "lp")
    dtype = pick(rng, "float32", "float32", "float16", "float16", "float64" if float64 else "float32")
    dtype = pick(rng, "int8", "uint8", "int16", "int32", "int64") if kind == "max" and rng.random() < 0.25 else dtype
    lead, rank = (pick(rng, 1, 2, 3), pick(rng, 1, 3, 8, 12, 40)), window.rank + 2
    order, unit = pick(rng, (None, rank - 1), (channels_last(rank), 1))
    dense = rng.random() < 0.4
    x, y = (
        View.dense(dtype, shape, order) if dense else strided(rng, dtype, shape, order, pick(rng, unit, unit, None))
        for shape in ((*lead, *window.sizes), (*lead, *window.out))
    )
    task = Pooling(x, y, kind, window, pick(rng, False, kind == "avg"), pick(rng, 1.0, 2.0, 3.0, 1.5))
    if kind == "max" and strategy in ("direct", "tract") and rng.random() < 0.6:
        return replace(task, indices=View.dense("int64", y.shape, order), storage_order=pick(rng, 0, 1))
    return task


def _copy(rng, float64):
    shape = [pick(rng, 1, 2, 3, 8, 16, 37) for _ in range(rng.integers(0, 5))]
    floats = ["float16", "float32", *["float64"] * float64]
    same = pick(rng, "uint8", "int16", "float16", "float32", "int64", "float64")
    types = pick(rng, (same, same), (pick(rng, *floats), pick(rng, *floats)))
    return Copy(*(strided(rng, t, shape, pick(rng, None, tuple(map(int, rng.permutation(len(shape)))))) for t in types))


def case(device, strategy, seed):
    """A task that `strategy` suits, and knobs for it: the rule's for an even seed, else drawn from the whole space."""
    rng = np.random.default_rng([seed, *strategy.encode()])
    float64 = device.limits["float64"]
    while True:
        try:
            task = _copy(rng, float64) if strategy == "copy" else _pooling(rng, strategy, float64)
            name = pick(rng, *device.space(task)["strategy"]) if strategy == "copy" else strategy
            drawn = {knob: pick(rng, *values) for knob, values in device.space(task, name).items() if seed % 2}
            if task.y.size:
                return task, device.knobs(task, {**drawn, "strategy": name})
        except ArgumentError:
            continue
