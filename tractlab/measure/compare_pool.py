"""A pool as each side of a comparison runs it."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.layout import Layout
from tractlab.core.text import dims
from tractlab.core.view import Array
from tractlab.device.registry import find_device
from tractlab.measure.peers import Runner, pool_runner, torch_device
from tractlab.measure.sides import Side
from tractlab.ops.poolspec import PoolSpec
from tractlab.runtime.arrays import to_device
from tractlab.runtime.operands import receive
from tractlab.runtime.pooling import Pool

MAX_ELEMENTS = 1 << 29
"""The plain rule that checks the answers works in float64."""

_OPTIONS = ("device", "layout", "precision", "threads", "threadgroup")


def pool_input(pool: PoolSpec, given: Any) -> tuple[PoolSpec, Array, list[Array]]:
    """The pool, its input on the host (seeded, if a shape is given), and the right results."""
    is_shape = isinstance(given, tuple | list) and all(isinstance(size, int | np.integer) for size in given)
    x = None if is_shape else receive(given).numpy()
    shape = tuple(given) if x is None else x.shape
    if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
        raise ArgumentError(f"cannot compare on shape {dims(shape)}: it may hold 0 to {MAX_ELEMENTS:,} elements")
    task = pool.task(shape, np.float32 if x is None else x.dtype)
    x = np.random.default_rng(0).standard_normal(shape, np.float32) if x is None else np.ascontiguousarray(x)
    results = task.reference([_relaid(x, pool.layout, _canonical(pool))])
    return pool, x, [_relaid(y, _canonical(pool), pool.layout) for y in results]


def pool_side(pool: PoolSpec, x: Array, everyone: Sequence[Side], side: Side) -> Runner:
    """The input is put in the side's layout, type and device beforehand. A call ends when its result is there."""
    if unknown := side.options.keys() - _OPTIONS:
        raise ArgumentError(f"a pool takes no option {min(unknown)!r}; its options are {', '.join(_OPTIONS)}")
    if side.peer:
        devices = [find_device(other.options.get("device", "auto")).name for other in everyone if not other.peer]
        device = torch_device(devices) if side.peer == "torch" else "cpu"
        return pool_runner(side.peer, pool, x, side.options.get("threads"), device)
    own = Pool(**{field.name: getattr(pool, field.name) for field in fields(pool)})
    own = replace(own, layout=side.options.get("layout", pool.layout))
    if (precision := side.options.get("precision")) not in (None, "float16", "float32"):
        raise ArgumentError(f"precision must be None, 'float32' or 'float16', got {precision!r}")
    data: Any = np.ascontiguousarray(_relaid(x, pool.layout, own.layout), precision)
    target = find_device(side.options.get("device", "auto"))
    settings = {name: side.options.get(name) for name in ("threads", "threadgroup")}
    run = partial(own, data if target.name == "cpu" else to_device(data, target.name), **settings)
    last = np.empty(min(1, math.prod(own.output_shape(data.shape))), data.dtype)

    def results() -> list[Any]:
        return list(run()) if pool.indices else [run()]

    def outputs() -> list[Array]:
        return [_relaid(np.asarray(y), own.layout, pool.layout) for y in results()]

    run()
    return Runner(run if target.name == "cpu" else lambda: target.read(results()[0].address, last), outputs)


def _canonical(pool: PoolSpec) -> str:
    return Layout(pool.axes.spatial, channels_last=False).name


def _relaid(x: Array, source: str, target: str) -> Array:
    """A view of `x` with its axes in another layout."""
    if set(source) - {"N"} != set(target) - {"N"} or (len(source) > len(target) and len(x) != 1):
        raise ArgumentError(f"a {source} array of {dims(x.shape)} has no form in the layout {target}")
    x, source = (x, source) if "N" in source else (x[None], f"N{source}")
    moved = x.transpose([source.index(axis) for axis in f"N{target.removeprefix('N')}"])
    return moved if "N" in target else moved[0]
