"""A pool as people describe it, before it meets an input."""

import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError
from tractlab.core.layout import Layout
from tractlab.core.text import card
from tractlab.core.view import Shape, View, channels_last
from tractlab.core.window import Padding, Sizes, Window, per_axis, per_axis_padding
from tractlab.tasks.base import FLOATS
from tractlab.tasks.pool import Kind, Pooling

_KINDS: dict[str, Kind] = {"max": "max", "avg": "avg", "average": "avg", "mean": "avg", "sum": "sum", "lp": "lp"}


@dataclass(frozen=True, repr=False)
class PoolSpec:
    """Once made, `kernel`, `stride` and `dilation` are per-axis tuples, and `padding` is a mode's name or pairs."""

    kind: str
    kernel: Sizes
    stride: Sizes | None = None
    padding: Padding = "valid"
    _: KW_ONLY
    dilation: Sizes = 1
    ceil_mode: bool = False
    layout: str = "NCHW"
    count_include_pad: bool = False
    p: float = 2
    indices: bool = False

    def __post_init__(self) -> None:
        kind = _KINDS.get(str(self.kind).strip().lower())
        if kind is None:
            raise ArgumentError(f"pool kind {self.kind!r} is unknown; use max, avg, sum or lp")
        for name in ("ceil_mode", "count_include_pad", "indices"):
            flag = getattr(self, name)
            if getattr(flag, "ndim", 0) or flag not in (None, False, True):
                raise ArgumentError(f"{name} must be True or False, got {flag!r}")
            object.__setattr__(self, name, bool(flag))
        if self.indices and kind != "max":
            raise ArgumentError(f"only a max pool has indices, not a {kind} pool")
        p = self.p.item() if isinstance(self.p, np.generic) else self.p
        if not (isinstance(p, int | float) and sys.float_info.min <= p <= sys.float_info.max):
            raise ArgumentError(f"p must be a positive, finite number, got {self.p!r}")
        layout = Layout.parse(self.layout)
        kernel = per_axis("kernel", self.kernel, layout.spatial)
        padding = per_axis_padding(self.padding, layout.spatial)
        # `ceil_mode=True` with no padding given means what it does in PyTorch. Only ONNX's auto_pad ignores it.
        if self.ceil_mode and padding == "valid":
            padding = per_axis_padding(0, layout.spatial)
        settled = {
            "kind": kind,
            "kernel": kernel,
            "stride": kernel if self.stride is None else per_axis("stride", self.stride, layout.spatial),
            "padding": padding,
            "dilation": per_axis("dilation", self.dilation, layout.spatial),
            "layout": layout.name,
            "p": int(p) if p % 1 == 0 else float(p),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @property
    def axes(self) -> Layout:
        return Layout.parse(self.layout)

    def window(self, shape: Sequence[int]) -> Window:
        """The geometry on an input of this shape, given in the pool's layout."""
        sizes = self.axes.canonical(shape, 1)[2:]
        return Window.resolve(sizes, self.kernel, self.stride or 1, self.padding, self.dilation, self.ceil_mode)

    def output_shape(self, shape: Sequence[int]) -> Shape:
        return self.axes.arrange((*self.axes.canonical(shape, 1)[:2], *self.window(shape).out))

    def task(self, shape: Sequence[int], dtype: DTypeLike = "float32") -> Pooling:
        """The work of pooling a contiguous array of this shape, given in the pool's layout."""
        layout, window, dtype = self.axes, self.window(shape), np.dtype(dtype)
        if dtype not in FLOATS and not (self.kind == "max" and dtype.kind in "iu"):
            allowed = "float16, float32, float64" + (" or integers" if self.kind == "max" else "")
            raise ArgumentError(f"a {self.kind} pool takes {allowed}, got {dtype}; convert it with .astype('float32')")
        canonical = layout.canonical(shape, 1)
        out, order = (*canonical[:2], *window.out), channels_last(len(canonical)) if layout.channels_last else None
        return Pooling(
            View.dense(dtype, canonical, order),
            View.dense(dtype, out, order),
            _KINDS[self.kind],
            window,
            count_include_pad=self.count_include_pad and self.kind == "avg",
            p=float(self.p) if self.kind == "lp" else 2.0,
            indices=View.dense(np.int64, out, order) if self.indices else None,
        )

    def _settings(self) -> dict[str, Any]:
        values = {field.name: (getattr(self, field.name), field.default) for field in fields(self)[1:]}
        short = {name: (_shortened(value), default) for name, (value, default) in values.items()}
        return {name: value for name, (value, default) in short.items() if value != default or name == "layout"}

    def __repr__(self) -> str:
        return f"Pool({self.kind!r}, {', '.join(f'{name}={value!r}' for name, value in self._settings().items())})"

    def _repr_html_(self) -> str:
        return card(f"{self.kind} pool", self._settings())


def _shortened(value: Any) -> Any:
    """The shortest spelling of a per-axis setting."""
    if not isinstance(value, tuple):
        return value
    entries = tuple(entry[0] if isinstance(entry, tuple) and entry[0] == entry[1] else entry for entry in value)
    return entries[0] if len(set(entries)) == 1 and isinstance(entries[0], int) else entries
