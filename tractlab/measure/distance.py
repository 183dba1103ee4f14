"""How far apart two tensors are, and how much of that their inputs explain."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tractlab.core.view import Array
from tractlab.measure.summary import is_numeric


def split_error(
    a: Any, b: Any, refereed: Sequence[Any] | None, poisoned: bool, least: float
) -> tuple[float, float, float, float]:
    """The whole, own and inherited error, and the scale. `refereed` is None if both sides had the same inputs."""
    together = [a, b, *(refereed or ())]
    if not all(is_numeric(value) and value.shape == a.shape for value in together):
        error, came_in = (0.0 if same(*pair) else math.inf for pair in ((a, b), refereed or (a, a)))
        return error, 0.0 if came_in else error, came_in, math.nan
    if a.dtype == np.float32 and (found := _finite_errors(a, b, refereed or (a, a), least)):
        return found
    a, b, *wide = (value.astype(np.float64) for value in together)
    scale = float(np.abs(a).max(initial=least, where=np.isfinite(a)))
    whole = own = _distance(a, b)
    inherited = _distance(*wide) if wide else np.zeros(())
    if wide:
        with np.errstate(invalid="ignore", over="ignore"):
            residue = np.abs((b - a) - (wide[1] - wide[0]))
        explained = poisoned | np.isinf(inherited)
        own = np.where(np.isfinite(residue), residue, np.where(explained, 0, whole))
    error, added, carried = (float(part.max(initial=0)) / (scale or 1) for part in (whole, own, inherited))
    return error, added, carried, scale


def _finite_errors(
    a: Array, b: Array, refereed: Sequence[Array], least: float
) -> tuple[float, float, float, float] | None:
    """The same in a third of the passes, or None if a NaN or an inf is about."""
    with np.errstate(invalid="ignore", over="ignore"):
        whole, inherited = b - a, refereed[1] - refereed[0]
        *errors, scale = (
            float(max(part.max(initial=0), -part.min(initial=0))) for part in (whole, whole - inherited, inherited, a)
        )
    scale = max(scale, least)
    error, added, carried = (error / (scale or 1) for error in errors)
    return (error, added, carried, scale) if math.isfinite(sum(errors)) else None


def _distance(a: Array, b: Array) -> Array:
    """NaN matches only NaN, and an infinity only itself."""
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.asarray(np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap))


def same(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    has_nan = is_numeric(a) and is_numeric(b) and a.dtype.kind == "f" and bool(np.isnan(a).any())
    return np.array_equal(a, b, equal_nan=has_nan)


def differ_in_kind(a: Any, b: Any) -> bool:
    """Whether one has a NaN or an inf where the other has not."""
    return bool(not_finite(a) or not_finite(b)) and not np.array_equal(np.isfinite(a), np.isfinite(b))


def not_finite(value: Any) -> int:
    return int(value.size - np.count_nonzero(np.isfinite(value))) if is_numeric(value) else 0
