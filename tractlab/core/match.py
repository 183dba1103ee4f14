"""Whether two arrays agree, and where they differ most."""

import numpy as np
from numpy.typing import ArrayLike

from tractlab.core.text import dims

TOLERANCE = {"float16": 4e-3, "bfloat16": 2e-2, "float32": 1e-4, "float64": 1e-11}
"""By type, the error allowed as a share of the largest finite expected value. Other types must be equal."""


def mismatch(actual: ArrayLike, expected: ArrayLike, tolerance: float | None = None) -> str | None:
    """None if they agree; else the difference in size, or the worst element's index, both values and the error.

    NaN matches only NaN, and an infinity only itself.
    """
    got, want = np.asarray(actual), np.asarray(expected)
    if got.shape != want.shape:
        return f"size mismatch: got shape {dims(got.shape)}, expected {dims(want.shape)}"
    differs = np.asarray(got != want)
    if not differs.any():
        return None
    if tolerance is None and got.dtype.name not in TOLERANCE:
        index = _index(int(differs.argmax()), got.shape)
        return f"{differs.sum()} of {got.size} elements differ; at {index}: got {got[index]}, expected {want[index]}"
    a, b = got.astype(np.float64), want.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where(differs & ~(np.isnan(a) & np.isnan(b)), np.abs(a - b), 0)
    errors = np.where(np.isnan(errors), np.inf, errors)
    share = TOLERANCE[got.dtype.name] if tolerance is None else tolerance
    allowed = share * float(np.abs(b).max(initial=0, where=np.isfinite(b)))
    index = _index(int(errors.argmax()), got.shape)
    if errors[index] <= allowed:
        return None
    return (
        f"{(errors > allowed).sum()} of {got.size} elements differ; worst at {index}: got {got[index]}, "
        f"expected {want[index]}, error {errors[index]:.3g} (allowed {allowed:.3g})"
    )


def _index(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))
