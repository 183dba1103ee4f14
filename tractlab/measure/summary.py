"""A tensor or a model in a few numbers."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tractlab.core.graph import Graph
from tractlab.core.text import size_text
from tractlab.core.view import Array

_LISTED = 10
_SLAB = 1 << 16
"""Elements are widened this many at a time, so that they stay in the cache."""


class Summary(NamedTuple):
    """`min` to `std` cover the finite elements, and are NaN if there are none. `zeros` is a share of all elements."""

    min: float = math.nan
    max: float = math.nan
    mean: float = math.nan
    std: float = math.nan
    zeros: float = math.nan
    nan: int = 0
    inf: int = 0


def is_numeric(value: Any) -> bool:
    """Whether it is an array of real numbers, which sequences, maps and strings are not."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUSc"


def finite_slabs(array: Array) -> Iterator[Array]:
    """The finite elements as float64, a bounded number at a time."""
    flat = array.ravel("K")
    for start in range(0, flat.size, _SLAB):
        slab = flat[start : start + _SLAB].astype(np.float64)
        finite = np.isfinite(slab)
        if (kept := slab if finite.all() else slab[finite]).size:
            yield kept


def _moments(slab: Array) -> tuple[float, ...]:
    low, high, mean = slab.min(), slab.max(), slab.mean()
    slab -= mean
    return slab.size, low, high, mean, np.einsum("i,i", slab, slab) / slab.size


def summarise(value: Any) -> Summary:
    if not is_numeric(value) or not value.size:
        return Summary()
    with np.errstate(over="ignore", invalid="ignore"):
        parts = list(map(_moments, finite_slabs(value)))
        zeros, odd = float(np.count_nonzero(value == 0) / value.size), value.size - int(sum(p[0] for p in parts))
        nan = int(np.count_nonzero(value != value)) if odd else 0
        if not parts:
            return Summary(zeros=zeros, nan=nan, inf=odd - nan)
        sizes, lows, highs, means, variances = np.array(parts).T
        mean = np.average(means, weights=sizes)
        std = np.average(variances + (means - mean) ** 2, weights=sizes) ** 0.5
    return Summary(float(lows.min()), float(highs.max()), float(mean), float(std), zeros, nan, odd - nan)


def model_ends(graph: Graph) -> dict[str, str]:
    sides = {"input": graph.inputs, "output": graph.outputs}
    return {f"{side} {name!r}": str(graph.type(name)) for side, names in sides.items() for name in names[:_LISTED]}


def model_facts(graph: Graph) -> dict[str, str]:
    weights = graph.constants.values()
    return {
        "nodes": f"{len(graph.nodes):,}",
        "parameters": f"{sum(w.size for w in weights):,} ({size_text(sum(w.nbytes for w in weights))})",
        "opset": ", ".join(f"{domain} {version}".strip() for domain, version in graph.opsets.items()),
    }
