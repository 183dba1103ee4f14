"""Pooling on arrays: `Pool`, and a function for each kind."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from tractlab.core.window import Padding, Sizes
from tractlab.device.registry import find_device
from tractlab.device.tensors import host_memory
from tractlab.ops.poolspec import PoolSpec
from tractlab.runtime.poolcalls import gpu_call, host_call, pool_anywhere
from tractlab.runtime.shortcut import on_gpu


@dataclass(frozen=True, repr=False)
class Pool(PoolSpec):
    """A pool as a value: `Pool("max", kernel=3, stride=2)(x)`. Its settings are those of the pool functions."""

    _text: ClassVar[str]

    def __call__(
        self,
        x: Any,
        *,
        device: str | None = None,
        threads: int | None = None,
        threadgroup: Sizes | None = None,
        out: Any = None,
    ) -> Any:
        """Pool `x` where it lives, or on `device`. The result is the same kind of array, in the same place."""
        plain = threadgroup is None and (threads is None or type(threads) is int)
        if plain and (device is None or find_device(device).name == "cpu"):
            if type(x) is np.ndarray:
                call = None
                if out is None:
                    call = host_call(self, threads, x.dtype, x.shape, x.strides)
                elif type(out) is np.ndarray and out.flags.writeable and not np.may_share_memory(x, out):
                    call = host_call(self, threads, x.dtype, x.shape, x.strides, (out.dtype, out.shape, out.strides))
                if call:
                    return call(x, out)
            elif out is None and (array := host_memory(x)) is not None:
                result, wrap = self(array, threads=threads), sys.modules["torch"].from_numpy
                return tuple(map(wrap, result)) if self.indices else wrap(result)
        if plain and out is None and (results := on_gpu(x, gpu_call, self, device, threads)):
            return tuple(results) if self.indices else results[0]
        return pool_anywhere(self, x, device, threads, threadgroup, out)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "_text", repr(self))

    def __hash__(self) -> int:
        """Every call looks its pool up, and a string remembers its hash."""
        return hash(self._text)


def _new(kind: str, kernel: Sizes, stride: Sizes | None, padding: Padding, *options: Any) -> Pool:
    return Pool(kind, kernel, stride, padding, **dict(zip(("dilation", "ceil_mode", "layout", _OWN[kind]), options)))


_OWN = {"max": "indices", "avg": "count_include_pad", "sum": "", "lp": "p"}
"""The option that only this kind of pool has."""
_known: Callable[..., Pool] = lru_cache(256, typed=True)(_new)


def _pool(*settings: Any) -> Pool:
    """Checking the settings takes longer than a small pool, so pools are remembered."""
    try:
        return _known(*settings)
    except TypeError:  # Lists and arrays cannot be keys.
        with suppress(TypeError):
            return _known(*_tupled(settings))
    return _new(*settings)


def _tupled(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([_tupled(value) if type(value) is list else value for value in values])


def max_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    indices: bool = False,
    device: str | None = None,
    threads: int | None = None,
    threadgroup: Sizes | None = None,
    out: Any = None,
) -> Any:
    """The largest value of each window, or NaN if it holds one.

    Args:
        x: A NumPy array, a device array, or a PyTorch or CuPy array. The result is of the same kind.
        kernel: The window's size: one int for all spatial axes, or one for each. So are `stride` and `dilation`.
        stride: By default the kernel size.
        padding: An int, an int per axis, a `(before, after)` pair per axis, `"valid"`, `"same"` or `"same_lower"`.
        ceil_mode: Keep a last window that reaches past the input.
        layout: The axes of `x`, such as NCHW, NHWC, CHW, NCW or NDHWC.
        indices: Also return each maximum's position in the flattened NCHW input, as int64.
        device: Where to run, by default where `x` lives.
        threads: The most CPU threads to use.
        threadgroup: The `(x, y, z)` threadgroup on a GPU.
        out: An array to write the result to, or with `indices` a pair of them.
    """
    pool = _pool("max", kernel, stride, padding, dilation, ceil_mode, layout, indices)
    return pool(x, device=device, threads=threads, threadgroup=threadgroup, out=out)


def avg_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = False,
    device: str | None = None,
    threads: int | None = None,
    threadgroup: Sizes | None = None,
    out: Any = None,
) -> Any:
    """The mean of each window. Padding counts as zeros only with `count_include_pad`. See `max_pool` for the rest."""
    pool = _pool("avg", kernel, stride, padding, dilation, ceil_mode, layout, count_include_pad)
    return pool(x, device=device, threads=threads, threadgroup=threadgroup, out=out)


def sum_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    device: str | None = None,
    threads: int | None = None,
    threadgroup: Sizes | None = None,
    out: Any = None,
) -> Any:
    """The sum of each window. See `max_pool` for the arguments."""
    pool = _pool("sum", kernel, stride, padding, dilation, ceil_mode, layout)
    return pool(x, device=device, threads=threads, threadgroup=threadgroup, out=out)


def lp_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    p: float = 2,
    device: str | None = None,
    threads: int | None = None,
    threadgroup: Sizes | None = None,
    out: Any = None,
) -> Any:
    """The p-norm of each window, `sum(abs(x) ** p) ** (1 / p)`. See `max_pool` for the other arguments."""
    pool = _pool("lp", kernel, stride, padding, dilation, ceil_mode, layout, p)
    return pool(x, device=device, threads=threads, threadgroup=threadgroup, out=out)
