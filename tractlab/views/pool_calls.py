"""The call that gives the same result in other frameworks, or why there is none."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.window import Padding, Window
from tractlab.ops.poolspec import PoolSpec


class Equivalent(NamedTuple):
    framework: str
    code: str
    reason: str


def equivalents(pool: PoolSpec, window: Window) -> list[Equivalent]:
    """For an input of the window's sizes: on another, a different call may be needed."""
    found = [Equivalent("tractlab", f"tl.{pool!r}(x)", "")]
    for framework, write in (("ONNX", _onnx), ("PyTorch", _torch), ("Keras", _keras)):
        try:
            found.append(Equivalent(framework, write(pool, window), ""))
        except UnsupportedError as error:
            found.append(Equivalent(framework, "", str(error)))
    return found


def _call(name: str, *arguments: str, **options: object) -> str:
    """Options that are None are left out."""
    named = (f"{option}={value!r}" for option, value in options.items() if value is not None)
    return f"{name}({', '.join((*arguments, *named))})"


def _sizes(values: Sequence[int]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else tuple(values)


def _reproduces(pool: PoolSpec, window: Window, padding: Padding, ceil_mode: bool) -> bool:
    """Whether other padding settings place the same windows, with the same divisors."""
    strides, dilations = [a.stride for a in window], [a.dilation for a in window]
    try:
        other = Window.resolve(window.sizes, window.kernel, strides, padding, dilations, ceil_mode)
    except ArgumentError:
        return False
    counted = pool.kind == "avg" and pool.count_include_pad
    return all(
        (a.before, a.out) == (b.before, b.out) and not (counted and a.overhang != b.overhang)
        for a, b in zip(window, other)
    )


def _onnx(pool: PoolSpec, window: Window) -> str:
    if pool.kind == "sum":
        raise UnsupportedError("ONNX has no sum pool; a depthwise Conv with weights of 1 does the same")
    if pool.kind == "lp" and pool.p != int(pool.p):
        raise UnsupportedError("LpPool takes only a whole number for p")
    same = pool.padding in ("same_upper", "same_lower")
    pads, dilations = [a.before for a in window] + [a.after for a in window], [a.dilation for a in window]
    code = _call(
        "helper.make_node",
        repr({"max": "MaxPool", "avg": "AveragePool", "lp": "LpPool"}[pool.kind]),
        "['x']",
        "['y', 'indices']" if pool.indices else "['y']",
        kernel_shape=list(window.kernel),
        strides=[a.stride for a in window],
        auto_pad=str(pool.padding).upper() if same else None,
        pads=pads if any(pads) and not same else None,
        dilations=dilations if max(dilations) > 1 else None,
        ceil_mode=1 if pool.ceil_mode and not same else None,
        count_include_pad=1 if pool.kind == "avg" and pool.count_include_pad else None,
        p=int(pool.p) if pool.kind == "lp" else None,
    )
    wanted = "NC" + "DHW"[-window.rank :]
    return code + f"  # x must be {wanted}" * (pool.layout != wanted)


def _torch(pool: PoolSpec, window: Window) -> str:
    pads, dilations = [a.before for a in window], [a.dilation for a in window]
    ceil_mode = next((mode for mode in (False, True) if _reproduces(pool, window, pads, mode)), None)
    obstacles = {
        "PyTorch refuses a pool with an empty output": 0 in window.out,
        "PyTorch pads both ends alike; F.pad first, minding that its cells then count as input": ceil_mode is None,
        "PyTorch pads by half the kernel at most": any(a.before > a.kernel // 2 for a in window),
        "PyTorch dilates only max pools": pool.kind != "max" and max(dilations) > 1,
        "PyTorch's Lp pool takes no padding": pool.kind == "lp" and any(pads),
        "PyTorch's Lp pool rescales windows that overhang": pool.kind == "lp" and ceil_mode,
        "avg_pool1d has no divisor_override to make it a sum": pool.kind == "sum" and window.rank == 1,
        "avg_pool3d refuses an input smaller than the kernel": pool.kind != "max"
        and window.rank == 3
        and any(a.size < a.kernel for a in window),
    }
    _refuse(obstacles)
    channels = int(pool.axes.batched)
    x = f"x.movedim(-1, {channels})" if pool.axes.channels_last else "x"
    code = _call(
        f"F.{'avg' if pool.kind == 'sum' else pool.kind}_pool{window.rank}d",
        *((f"{x}.abs()", f"{pool.p:g}") if pool.kind == "lp" else (x,)),
        kernel_size=_sizes(window.kernel),
        stride=_sizes([a.stride for a in window]),
        padding=_sizes(pads) or None,
        dilation=_sizes(dilations) if max(dilations) > 1 else None,
        ceil_mode=ceil_mode or None,
        count_include_pad=bool(pool.count_include_pad) if pool.kind == "avg" and any(pads) else None,
        divisor_override=1 if pool.kind == "sum" else None,
    )
    return code + f".movedim({channels}, -1)" * pool.axes.channels_last


def _keras(pool: PoolSpec, window: Window) -> str:
    padding = next((mode for mode in ("valid", "same") if _reproduces(pool, window, mode, False)), None)
    counts_padding = pool.kind == "avg" and pool.count_include_pad and padding == "same"
    obstacles = {
        "Keras has only max and average pools": pool.kind not in ("max", "avg"),
        "Keras pools have no dilation": any(a.dilation > 1 for a in window),
        "Keras pads only as 'valid' or as 'same', which puts the odd cell after": padding is None,
        "Keras never counts padding in an average": counts_padding,
    }
    _refuse(obstacles)
    layer = _call(
        f"layers.{'Max' if pool.kind == 'max' else 'Average'}Pooling{window.rank}D",
        pool_size=_sizes(window.kernel),
        strides=_sizes([a.stride for a in window]),
        padding=padding,
        data_format="channels_last" if pool.axes.channels_last else "channels_first",
    )
    return layer + ("(x)" if pool.axes.batched else "(x[None])[0]")


def _refuse(obstacles: Mapping[str, bool | None]) -> None:
    for reason, applies in obstacles.items():
        if applies:
            raise UnsupportedError(reason)
