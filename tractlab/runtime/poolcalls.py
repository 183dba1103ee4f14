"""From a pool and an array to a task and a launch: short ways for the host and GPUs, and the way for everything."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError, OutOfMemoryError, TractlabWarning, UnsupportedError
from tractlab.core.text import dims
from tractlab.core.view import Array, Shape, View, channels_last
from tractlab.core.window import Sizes
from tractlab.device.array import DeviceArray
from tractlab.device.base import Device
from tractlab.device.cpu import results
from tractlab.device.registry import find_device
from tractlab.device.selftest import family_fault
from tractlab.ops.poolspec import PoolSpec
from tractlab.runtime import operands
from tractlab.runtime.operands import Settings, canonical_view, host_view, remembered
from tractlab.runtime.shortcut import Launching
from tractlab.tasks.pool import Pooling

_MOST_CELLS = 1 << 56
"""Not even an empty array can have axes that multiply to much more."""


@dataclass(frozen=True)
class Fit:
    """How a pool meets one view of an input. The views here have their axes in the pool's layout."""

    task: Pooling
    outputs: tuple[View, ...]
    """Dense, and in the input's memory order, so that a transposed array keeps the speed of its true layout."""
    runs: bool
    """Whether the input has its channels or its rows in runs, which the CPU's fast kernels need."""

    def into(self, pool: PoolSpec, targets: Sequence[View]) -> Pooling | None:
        """The task that writes straight into these arrays, if they lie enough like `outputs`."""
        views = [canonical_view(view, pool.axes) for view in targets]
        if all(view.is_dense(own.order) for view, own in zip(views, self.task.outputs)):
            views = [replace(own, align=view.align) for view, own in zip(views, self.task.outputs)]
        elif pool.indices or views[0].strides[1 if self.task.channels_last else -1] != 1:
            return None
        return replace(self.task, y=views[0], indices=views[1] if pool.indices else None)


@remembered
def _fit(pool: PoolSpec, view: View) -> Fit:
    layout, task = pool.axes, pool.task(view.shape, view.dtype)
    if math.prod(filter(None, task.y.shape)) > _MOST_CELLS:
        raise OutOfMemoryError(f"there is no room for a result of shape {dims(task.y.shape)}; check the padding")
    x = canonical_view(view, layout)
    innermost = next((axis for axis in reversed(range(2, x.rank)) if x.shape[axis] > 1), None)
    across, along = x.shape[1] > 1 and x.strides[1] == 1, innermost is not None and x.strides[innermost] == 1
    order = channels_last(x.rank) if (across if across != along else layout.channels_last) else None
    # An axis of size 1 gets the stride of a dense array, so that equal work is one task.
    usual = View.dense(x.dtype, x.shape, order).strides
    x = replace(x, strides=tuple(stride if n > 1 else own for n, stride, own in zip(x.shape, x.strides, usual)))
    y, *indices = outputs = [View.dense(output.dtype, output.shape, order) for output in task.outputs]
    arranged = tuple(replace(v, shape=layout.arrange(v.shape), strides=layout.arrange(v.strides)) for v in outputs)
    runs = across or along or innermost is None or not x.size
    return Fit(replace(task, x=x, y=y, indices=next(iter(indices), None)), arranged, runs)


@remembered
def host_call(
    pool: PoolSpec,
    threads: int | None,
    dtype: np.dtype[Any],
    shape: Shape,
    strides: Shape,
    out: tuple[np.dtype[Any], Shape, Shape] | None = None,
) -> Callable[[Array, Any], Any] | None:
    """A function of `x` and `out` with all decisions made, or None if the arrays need more than one kernel."""
    view, cpu = host_view(dtype, shape, strides), find_device("cpu")
    if view is None or not (fit := _fit(pool, view)).runs:
        return None
    task: Pooling | None = fit.task
    if out:
        target = host_view(*out)
        alike = target and [(target.dtype, target.shape)] == [(output.dtype, output.shape) for output in fit.outputs]
        task = fit.into(pool, [target]) if target and alike and not target.overlaps_itself else None
    if task is None:
        return None
    launch = operands.launcher(cpu, task, operands.thread_limit(cpu, threads), [0] * (1 + len(fit.outputs)))
    new_values, *new_indices = map(results.maker, fit.outputs)

    def call(x: Array, y: Array | None) -> Array:
        if y is None:
            y = new_values()
        launch(x, y)
        return y

    def call_with_indices(x: Array, _: None) -> tuple[Array, Array]:
        pair = new_values(), new_indices[0]()
        launch(x, *pair)
        return pair

    return call_with_indices if pool.indices else call


def gpu_call(
    device: Device, view: View, offset: int, pool: PoolSpec, wanted: str | None, threads: int | None
) -> Launching | None:
    """A recipe for `on_gpu`. It leaves out calls that would move to another device."""
    fit = _fit(pool, view)
    if wanted is not None and (_is_auto(wanted) or find_device(wanted) is not device):
        return None
    settings = operands.thread_limit(device, threads)
    if _refusal(device, fit.task, settings):
        return None
    return fit.outputs, operands.launcher(device, fit.task, settings, [offset] + [0] * len(fit.outputs))


def pool_anywhere(
    pool: PoolSpec, x: Any, device: str | None, threads: int | None, threadgroup: Sizes | None, out: Any
) -> Any:
    given = operands.receive(x)
    fit = _fit(pool, given.view)
    outs = _listed(out, len(fit.outputs))
    targets = [operands.receive(array, "out", written=True) for array in outs]
    operands.check_targets(given, targets, fit.outputs)
    runner = given.device if device is None else find_device(device)
    settings = _settings(runner, threads, threadgroup)
    if _is_auto(device) and family_fault(runner, fit.task):
        runner = find_device("cpu")
        settings = _settings(runner, threads, None)
    if reason := _refusal(runner, fit.task, settings):
        warnings.warn(f"{reason}, so this pool runs on the CPU", TractlabWarning, stacklevel=3)
        runner = find_device("cpu")
        settings = _settings(runner, threads, None)
    outputs = _pooled(pool, operands.moved(given, runner), targets, settings)
    for output, target, array in zip(outputs, targets, outs):
        if output is not target:
            operands.copy(operands.moved(output, target.device), target, operands.thread_limit(target.device, threads))
        operands.hand_back(target, array)  # This orders a CUDA library's stream after the kernel.
    returned = outs or [operands.hand_back(operands.moved(output, given.device), x) for output in outputs]
    return tuple(returned) if pool.indices else returned[0]


def _pooled(
    pool: PoolSpec, x: DeviceArray, targets: Sequence[DeviceArray], settings: Settings
) -> Sequence[DeviceArray]:
    """The results on the device of `x`: the targets themselves, where the kernel can write to them."""
    fit = _fit(pool, x.view)
    if not fit.runs and x.device.name == "cpu":
        dense = operands.empty(x.device, View.dense(x.dtype, x.shape))
        operands.copy(x, dense, settings)
        x, fit = dense, _fit(pool, dense.view)
    here = bool(targets) and all(target.device is x.device for target in targets)
    task = fit.into(pool, [target.view for target in targets]) if here else None
    outputs = targets if task else [operands.empty(x.device, view) for view in fit.outputs]
    operands.run(task or fit.task, [x, *outputs], settings)
    return outputs


def _is_auto(device: str | None) -> bool:
    return str(device).strip().lower() == "auto"


def _listed(out: Any, count: int) -> list[Any]:
    if out is None:
        return []
    if count == 1:
        return [out]
    if not isinstance(out, tuple | list) or len(out) != count:
        raise ArgumentError("with indices=True, out must be a pair of arrays: the values and their int64 indices")
    return list(out)


def _settings(device: Device, threads: int | None, threadgroup: Sizes | None) -> Settings:
    if threadgroup is None:
        return operands.thread_limit(device, threads)
    if device.name == "cpu":
        raise ArgumentError("threadgroup= is for GPUs, but this pool runs on the CPU; pass device=, or use threads=")
    from tractlab.device.gpu.knobs import as_threadgroup

    return (("threadgroup", as_threadgroup(threadgroup)),)


@remembered
def _refusal(device: Device, task: Pooling, settings: Settings) -> str | None:
    try:
        device.knobs(task, dict(settings))
    except UnsupportedError as error:
        return str(error)
    return None
