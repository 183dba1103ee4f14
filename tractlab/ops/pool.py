"""The pooling ops, and the ops that are pools in disguise."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.graph import Dim, TensorType
from tractlab.core.text import dims
from tractlab.core.view import Array, Shape, View, channels_last
from tractlab.core.window import Window, per_axis, per_axis_padding
from tractlab.ops.base import Site
from tractlab.ops.elementwise import emit_formula
from tractlab.ops.lowering import Lowering, Tensor
from tractlab.ops.window import window_settings
from tractlab.tasks.base import FLOATS
from tractlab.tasks.formula import apply, argument
from tractlab.tasks.pool import Kind, Pooling, Unpooling

KINDS: dict[str, Kind] = {
    "MaxPool": "max",
    "AveragePool": "avg",
    "LpPool": "lp",
    "SumPool": "sum",
    "GlobalMaxPool": "max",
    "GlobalAveragePool": "avg",
    "GlobalLpPool": "lp",
}


def global_settings(sizes: Shape) -> dict[str, Any]:
    """One window over everything. An empty axis is padded to one cell, which leaves the window with no input."""
    return {"kernel": [max(n, 1) for n in sizes], "stride": 1, "padding": [(0, int(n == 0)) for n in sizes]}


def pool_settings(site: Site, sizes: Shape) -> dict[str, Any]:
    """The arguments of `Window.resolve` for a pool node on these spatial sizes."""
    if not sizes:
        raise ArgumentError(f"its input needs a batch, a channel and a spatial axis, but is {site.type()}")
    if site.node.op.startswith("Global"):
        return global_settings(sizes)
    return window_settings(site, per_axis("kernel_shape", site.need("kernel_shape"), len(sizes)))


def pool_task(site: Site) -> Pooling:
    """The node's work on row-major tensors."""
    shape, dtype, kind = site.shape(), site.dtype(), KINDS[site.node.op]
    if not (dtype in FLOATS or dtype.name == "bfloat16" or (kind == "max" and dtype.kind in "iu")):
        raise ArgumentError(f"it cannot pool {dtype}")
    p = site.get("p", 2)
    if not (isinstance(p, int | float) and 0 < p < math.inf):
        raise ArgumentError(f"p must be a positive, finite number, got {p!r}")
    window = Window.resolve(shape[2:], **pool_settings(site, shape[2:]))
    out = (*shape[:2], *window.out)
    return Pooling(
        View.dense(dtype, shape),
        View.dense(dtype, out),
        kind,
        window,
        count_include_pad=bool(site.get("count_include_pad")),
        p=float(p),
        indices=View.dense(np.int64, out) if kind == "max" and any(site.node.outputs[1:]) else None,
        storage_order=int(bool(site.get("storage_order"))),
    )


def pool_types(site: Site) -> list[TensorType]:
    """Output types from whatever is known, so that named dimensions pass through."""
    known = site.type()
    shape: tuple[Dim, ...] | None = None
    if known.static is not None:
        shape = pool_task(site).y.shape
    elif known.shape is not None:
        sizes = TensorType(np.dtype(int), known.shape[2:]).static
        unknown = [1 if site.node.op.startswith("Global") else None] * (len(known.shape) - 2)
        shape = (*known.shape[:2], *(Window.resolve(sizes, **pool_settings(site, sizes)).out if sizes else unknown))
    return [TensorType(known.dtype, shape), TensorType(np.dtype(np.int64), shape)][: len(site.node.outputs)]


def evaluate_pool(site: Site) -> list[Array]:
    task, x = pool_task(site), site.value(0)
    if x.dtype.name != "bfloat16":
        return list(task.reference([x]))
    wide = replace(task, y=View.dense(np.float32, task.y.shape))
    y, *indices = wide.reference([x.astype(np.float32)])
    return [y.astype(x.dtype), *indices]


def pool_operand(plan: Lowering, x: Tensor) -> tuple[Tensor, Shape]:
    """`x` in a form that pool kernels read, and the memory order of their output."""
    first, last = tuple(range(x.rank)), channels_last(x.rank)
    lies_last = x.shape[1] > 1 and x.view.strides[1] == 1
    order = {"NCHW": first, "NHWC": last}.get(plan.layout, last if lies_last else first)
    order = order if x.shape[1] > 1 else first
    if x.view.strides[order[-1]] != 1 or min(x.view.strides) <= 0:
        x = plan.dense(x, order)
        x = replace(x, view=replace(View.dense(x.dtype, x.shape, order), align=x.view.align))
    return x, order


def pool(site: Site, plan: Lowering) -> None:
    task = pool_task(site)
    if task.window.rank > 3:
        raise UnsupportedError("pool kernels take at most three spatial axes")
    x, order = pool_operand(plan, plan.input(0))
    outputs = [plan.output(0, x.dtype, task.y.shape, order, gaps=not task.indices)]
    if task.indices:
        outputs.append(plan.output(1, task.indices.dtype, task.y.shape, order, gaps=False))
    plan.emit(replace(task, x=x.view, y=outputs[0].view, indices=task.indices and outputs[1].view), x, *outputs)


def emit_global_pool(plan: Lowering, x: Tensor, kind: Kind) -> Tensor:
    """Pool all spatial axes of a canonical tensor into a new one."""
    x, order = pool_operand(plan, x)
    window = Window.resolve(x.shape[2:], **global_settings(x.shape[2:]))
    y = plan.temporary(x.dtype, (*x.shape[:2], *window.out), order)
    plan.emit(Pooling(x.view, y.view, kind, window), x, y)
    return y


def unpooled_shape(site: Site) -> Shape:
    shape = site.shape()
    if site.shape(1) != shape or site.dtype(1) != np.int64:
        raise ArgumentError(f"its indices must be int64 {dims(shape)}, like its input, but are {site.type(1)}")
    if wanted := site.ints(2, "output_shape"):
        if len(wanted) != len(shape) or min(wanted) < 0:
            raise ArgumentError(f"output_shape {wanted} does not suit an input of {dims(shape)}")
        return tuple(wanted)
    rank = len(shape) - 2
    settings = window_settings(site, per_axis("kernel_shape", site.need("kernel_shape"), rank))
    pads, strides = per_axis_padding(settings["padding"], rank), per_axis("strides", settings["stride"], rank)
    if isinstance(pads, str):
        raise ArgumentError("it takes no auto_pad")
    sizes = [(n - 1) * s + k - sum(pad) for n, s, k, pad in zip(shape[2:], strides, settings["kernel"], pads)]
    if min(sizes, default=0) < 0:
        raise ArgumentError(f"pads {pads} are larger than the unpooled tensor")
    return (*shape[:2], *sizes)


def unpool(site: Site, plan: Lowering) -> None:
    shape = unpooled_shape(site)
    x, indices = plan.dense(plan.input(0)), plan.dense(plan.input(1))
    y = plan.output(0, x.dtype, shape, gaps=False)
    plan.emit(Unpooling(x.view, indices.view, y.view), x, indices, y)


def local_response_norm(site: Site, plan: Lowering) -> None:
    """The sum of squares over neighbouring channels is an Lp pool along the channel axis."""
    shape, size = site.shape(), site.need("size")
    if len(shape) < 3:
        raise ArgumentError(f"its input needs a batch, a channel and a spatial axis, but is {site.type()}")
    order = channels_last(len(shape))
    x = plan.dense(plan.floats(0), order)
    norms = plan.temporary(x.dtype, shape, order)
    rows = View.dense(x.dtype, (1, x.view.size // shape[1], shape[1]))
    window = Window.resolve([shape[1]], size, 1, "same_upper")
    plan.emit(Pooling(replace(rows, align=x.view.align), rows, "lp", window), x, norms)
    base = argument(1) * argument(1) * (site.get("alpha", 1e-4) / size) + site.get("bias", 1.0)
    formula = argument(0) * apply("exp", apply("log", base) * -site.get("beta", 0.75))
    emit_formula(plan, formula, [x, norms], plan.output(0, x.dtype, shape, order))


RULES = {**dict.fromkeys(KINDS, pool), "MaxUnpool": unpool, "LRN": local_response_norm}
