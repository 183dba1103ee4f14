"""Resize, Pad and Gather."""

from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.view import Array
from tractlab.ops.base import Site, axes_in, axis_in
from tractlab.ops.elementwise import emit_formula
from tractlab.ops.lowering import Lowering, Tensor
from tractlab.tasks.formula import constant
from tractlab.tasks.resample import Resample, Taps

_LONGEST = 1 << 20
"""The longest axis for which a table of taps is made."""

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _emit(plan: Lowering, x: Tensor, axes: list[Taps | None]) -> None:
    if sum(bool(taps and taps.high) for taps in axes) > 3:
        raise UnsupportedError("its kernel blends along at most three axes")
    y = plan.output(0, x.dtype, [len(taps.low) if taps else n for taps, n in zip(axes, x.shape)], x.view.order)
    plan.emit(Resample(x.view, y.view, tuple(axes)), x, y)


def _check_length(length: float) -> int:
    if not 0 < length <= _LONGEST:
        raise UnsupportedError(f"its kernel makes axes of 1 to {_LONGEST:,} elements")
    return int(length)


def _targets(site: Site) -> dict[int, tuple[int, np.float32]]:
    """Per resized axis, its new length and its scale."""
    shape, modern = site.shape(), site.node.op == "Resize" and site.opset >= 11
    axes = axes_in(site.get("axes", range(len(shape))), len(shape))
    sizes = site.ints(3, "sizes") if modern else None
    given = sizes or site.operand(2 if modern else 1, "scales", [])
    if len(given) != len(axes):
        raise ArgumentError(f"it needs scales or sizes for {len(axes)} axes, but has {given}")
    if sizes and site.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("its kernel does not keep aspect ratios")
    if sizes:
        return {axis: (_check_length(n), np.float32(n) / np.float32(shape[axis])) for axis, n in zip(axes, sizes)}
    return {axis: (_check_length(np.floor(np.float32(s) * shape[axis])), np.float32(s)) for axis, s in zip(axes, given)}


def _coordinates(mode: str, size: int, length: int, scale: np.float32) -> Array:
    """Where each output falls in the input. In float32, as other engines have it, so that ties round alike."""
    x = np.arange(length, dtype=np.float32)
    if length == 1 and mode in ("pytorch_half_pixel", "align_corners"):
        return x
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return (x + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        return np.asarray(size / 2 * (1 - length / (scale * size)) + (x + 0.5) / scale - 0.5)
    if mode == "align_corners":
        return x * (size - 1) / (length - 1)
    if mode in ("asymmetric", "tf_half_pixel_for_nn"):
        return (x + 0.5 * (mode != "asymmetric")) / scale
    raise UnsupportedError(f"its kernel lacks the coordinate mode {mode}")


def resize(site: Site, plan: Lowering) -> None:
    x, mode, modern = plan.floats(0), site.get("mode", "nearest"), site.node.op == "Resize" and site.opset >= 11
    if mode not in ("nearest", "linear") or site.get("antialias") or site.get("exclude_outside"):
        raise UnsupportedError("its kernel does nearest and linear resizing, without antialiasing")
    transform = site.get("coordinate_transformation_mode", "half_pixel") if modern else "asymmetric"
    axes: list[Taps | None] = [None] * x.rank
    for axis, (length, scale) in _targets(site).items():
        size = x.shape[axis]
        positions = _coordinates(transform, size, length, scale).clip(0, size - 1)
        if scale == 1:
            continue
        if mode == "nearest":
            rounding = site.get("nearest_mode", "round_prefer_floor") if modern else "ceil" if scale < 1 else "floor"
            if rounding not in _ROUNDINGS:
                raise ArgumentError(f"nearest_mode {rounding!r} is unknown")
            axes[axis] = Taps(tuple(_ROUNDINGS[rounding](positions).astype(int).clip(0, size - 1).tolist()))
        else:
            low = positions.astype(int).clip(0, size - 1)
            axes[axis] = Taps(*(tuple(part.tolist()) for part in (low, np.minimum(low + 1, size - 1), positions - low)))
    _emit(plan, x, axes)


def pad_widths(site: Site) -> list[tuple[int, int]]:
    """Per axis, the cells added before and after. Negative ones crop."""
    rank = len(site.shape())
    axes, pads = axes_in(site.ints(3, "axes", range(rank)), rank), site.ints(1, "pads", site.get("paddings", []))
    if len(pads) != 2 * len(axes):
        raise ArgumentError(f"pads {pads} must have two entries for each of {len(axes)} axes")
    widths = dict(zip(axes, zip(pads, pads[len(axes) :])))
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


def pad_value(site: Site) -> float:
    return float((site.operand(2, "value") or [0])[0])


def pad(site: Site, plan: Lowering) -> None:
    x, mode, widths = plan.floats(0), site.get("mode", "constant"), pad_widths(site)
    for axis, (before, after) in enumerate(widths):
        x = x.sliced(axis, range(max(0, -before), x.shape[axis] - max(0, -after)))
    if 0 in x.shape:
        raise UnsupportedError("it crops its whole input away")
    widths = [(max(0, before), max(0, after)) for before, after in widths]
    shape = [n + sum(width) for n, width in zip(x.shape, widths)]
    if mode in ("edge", "reflect", "wrap"):
        _check_length(max(shape, default=1))
        tables = (np.pad(np.arange(n), width, mode) if any(width) else None for n, width in zip(x.shape, widths))
        _emit(plan, x, [None if table is None else Taps(tuple(table.tolist())) for table in tables])
        return
    if mode != "constant":
        raise ArgumentError(f"mode {mode!r} is unknown")
    inner = plan.output(0, x.dtype, shape, x.view.order)
    for axis, (before, _) in enumerate(widths):
        end = before + x.shape[axis]
        for border in (range(before), range(end, shape[axis])):
            emit_formula(plan, constant(pad_value(site)), [], inner.sliced(axis, border))
        inner = inner.sliced(axis, range(before, end))
    plan.copy(x, inner)


def gather(site: Site, plan: Lowering) -> None:
    """Evenly spaced indices are a view, and others a table of taps."""
    if site.node.input(1) not in site.constants:
        raise UnsupportedError("its indices are not constant")
    shape, indices = site.shape(), site.value(1)
    axis = axis_in(site.get("axis", 0), len(shape))
    _check_length(indices.size)
    picks = [index + shape[axis] if index < 0 else index for index in site.ints(1, "indices")]
    if min(picks) < 0 or max(picks) >= shape[axis]:
        raise ArgumentError(f"its indices run from {indices.min()} to {indices.max()} on an axis of {shape[axis]}")
    step = (picks[1] - picks[0] if picks[1:] else 0) or 1
    if list(run := range(picks[0], picks[0] + step * len(picks), step)) == picks:
        y = plan.input(0).sliced(axis, run)
    else:
        x = plan.floats(0)
        y = plan.temporary(x.dtype, (*shape[:axis], len(picks), *shape[axis + 1 :]), x.view.order)
        plan.emit(
            Resample(x.view, y.view, tuple(Taps(tuple(picks)) if a == axis else None for a in range(x.rank))), x, y
        )
    plan.alias(0, plan.reshape(y, (*shape[:axis], *indices.shape, *shape[axis + 1 :])))


RULES = {"Gather": gather, "Resize": resize, "Upsample": resize, "Pad": pad}
