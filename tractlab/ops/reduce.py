"""Reductions and softmax."""

import math
from collections.abc import Sequence
from typing import Literal

from tractlab.core.errors import UnsupportedError
from tractlab.core.view import channels_last
from tractlab.ops.base import Site, axes_in, axis_in
from tractlab.ops.elementwise import emit_formula
from tractlab.ops.lowering import DType, Lowering, Tensor
from tractlab.ops.pool import emit_global_pool
from tractlab.tasks.base import FLOATS
from tractlab.tasks.formula import IDENTITY as X
from tractlab.tasks.formula import Formula, apply, argument
from tractlab.tasks.pool import Kind
from tractlab.tasks.reduce import Reduction, Softmax

Combine = Literal["add", "mul", "max", "min"]

_REDUCTIONS: dict[str, tuple[Combine, Formula, Formula]] = {
    "ReduceSum": ("add", X, X),
    "ReduceMean": ("add", X, X),
    "ReduceProd": ("mul", X, X),
    "ReduceMax": ("max", X, X),
    "ReduceMin": ("min", X, X),
    "ReduceL1": ("add", apply("abs", X), X),
    "ReduceL2": ("add", X * X, apply("sqrt", X)),
    "ReduceSumSquare": ("add", X * X, X),
    "ReduceLogSum": ("add", X, apply("log", X)),
    "ReduceLogSumExp": ("add", apply("exp", X), apply("log", X)),
}
_POOLS: dict[str, Kind] = {"ReduceMean": "avg", "ReduceMax": "max"}


def reduced_axes(site: Site) -> list[int]:
    rank, given = len(site.shape()), site.ints(1, "axes")
    if not given and site.get("noop_with_empty_axes"):
        raise UnsupportedError("it reduces over no axis")
    return sorted(axes_in(given, rank)) if given else list(range(rank))


def pooled_axes(site: Site) -> tuple[int, ...] | None:
    """If the node is a global pool, the transpose that makes its input canonical."""
    rank, axes = len(site.shape()), reduced_axes(site)
    if site.node.op not in _POOLS or not 3 <= rank <= 5 or site.dtype() not in FLOATS:
        return None
    if axes == list(range(2, rank)):
        return tuple(range(rank))
    return (0, rank - 1, *range(1, rank - 1)) if axes == list(range(1, rank - 1)) else None


def emit_reduction(
    plan: Lowering, x: Tensor, axes: Sequence[int], combine: Combine, before: Formula, after: Formula, dtype: DType
) -> Tensor:
    y = plan.temporary(dtype, [1 if axis in axes else n for axis, n in enumerate(x.shape)], x.view.order)
    plan.emit(Reduction(x.view, y.view, combine, before, after), x, y)
    return y


def reduction(site: Site, plan: Lowering) -> None:
    op, shape, axes = site.node.op, site.shape(), reduced_axes(site)
    combine, before, after = _REDUCTIONS[op]
    if canonical := pooled_axes(site):
        y = emit_global_pool(plan, plan.input(0).transposed(canonical), _POOLS[op])
        y = y if canonical[1] == 1 else y.transposed(channels_last(len(shape)))
    elif op == "ReduceLogSumExp":
        # Shifting by the largest element keeps exp in range. An infinite one would shift to NaN.
        x = plan.floats(0)
        finite = apply("if_less", apply("abs", X), math.inf, X, 0)
        top = emit_reduction(plan, x, axes, "max", X, finite, x.dtype)
        shifted, y = (plan.temporary(x.dtype, sizes, x.view.order) for sizes in (shape, top.shape))
        emit_formula(plan, X - argument(1), [x, top], shifted)
        logs = emit_reduction(plan, shifted, axes, combine, before, after, x.dtype)
        emit_formula(plan, X + argument(1), [logs, top], y)
    else:
        after = X / math.prod(shape[axis] for axis in axes) if op == "ReduceMean" else after
        x = plan.floats(0)
        y = emit_reduction(plan, x, axes, combine, before, after, x.dtype)
    kept = y.shape if site.get("keepdims", 1) else [n for axis, n in enumerate(shape) if axis not in axes]
    plan.alias(0, plan.reshape(y, kept))


def softmax(site: Site, plan: Lowering) -> None:
    x = plan.floats(0)
    shape, axis = x.shape, axis_in(site.get("axis", -1 if site.opset >= 13 else 1), x.rank)
    # Before opset 13 it ran over all the axes from `axis` on.
    if site.opset < 13 and math.prod(shape[axis + 1 :]) > 1:
        x = plan.reshape(x, (*shape[:axis], math.prod(shape[axis:])))
    y = plan.temporary(x.dtype, x.shape, x.view.order)
    plan.emit(Softmax(x.view, y.view, axis, log=site.node.op == "LogSoftmax"), x, y)
    plan.alias(0, plan.reshape(y, shape))


RULES = {**dict.fromkeys(_REDUCTIONS, reduction), "Softmax": softmax, "LogSoftmax": softmax}
