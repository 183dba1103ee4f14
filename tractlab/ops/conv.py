"""Convolutions and matrix products. ConvTranspose and a product with a constant matrix both become convolutions.

A pass may give these nodes an `epilogue` formula. Its first argument is the plain result, and the rest are the node's
inputs from `EXTRAS` on.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.text import dims
from tractlab.core.view import Array, Shape, channels_last
from tractlab.core.window import Axis, Window, per_axis, per_axis_padding
from tractlab.ops.axes import broadcast_shape
from tractlab.ops.base import Site
from tractlab.ops.elementwise import emit_formula, operand_tensor
from tractlab.ops.lowering import Lowering, Tensor
from tractlab.ops.volumes import as_planes
from tractlab.ops.window import window_settings
from tractlab.tasks.conv import Convolution, MatMul
from tractlab.tasks.formula import IDENTITY, Formula, argument

EXTRAS = 3
_FEW_CHANNELS = 4
"""Up to this many input channels are read as they lie, which saves an image its change of layout."""
_MAX_PHASES = 64


def _weights(site: Site, index: int) -> Array:
    if site.node.input(index) and site.node.input(index) not in site.constants:
        raise UnsupportedError(f"its weights {site.node.input(index)!r} are not constant")
    return site.value(index).astype(np.float32, copy=False)


def conv_bias(site: Site, channels: int) -> Array:
    bias = _weights(site, 2) if site.node.input(2) else np.zeros(channels, np.float32)
    if bias.shape != (channels,):
        raise ArgumentError(f"its bias is {dims(bias.shape)}, but it has {channels} output channels")
    return bias


def epilogue_of(site: Site, plan: Lowering, shape: Shape) -> tuple[Formula, list[Tensor]]:
    extras = [operand_tensor(site, plan, name).broadcast(shape) for name in site.node.inputs[EXTRAS:]]
    return site.get("epilogue", IDENTITY), extras


def _image(site: Site, plan: Lowering) -> tuple[Tensor, Array]:
    """The input of a convolution, and its weights."""
    w, shape = _weights(site, 1), site.shape()
    if len(shape) < 3 or w.ndim != len(shape):
        raise ArgumentError(f"weights {dims(w.shape)} do not suit the input {dims(shape)}")
    if len(shape) > 5 or not w.size:
        raise UnsupportedError("its kernel takes at most three spatial axes, and no empty weights")
    if tuple(site.get("kernel_shape", w.shape[2:])) != w.shape[2:]:
        raise ArgumentError(f"kernel_shape {site.get('kernel_shape')} differs from its weights {dims(w.shape)}")
    return plan.floats(0, channels_last(len(shape)) if shape[1] > _FEW_CHANNELS else None), w


def _emit(
    plan: Lowering, tensors: Sequence[Tensor], axes: Sequence[Axis], groups: int, epilogue: Formula, w: Array, b: Array
) -> None:
    """Convolve `tensors`, which are x, y and the extras. One spatial axis gains a height of 1, and three lose one."""
    axes, taps = zip(*map(_trimmed, axes))
    w = w[:, :, *taps]
    if len(axes) == 1:
        tensors, axes, w = [tensor.unsqueezed(2) for tensor in tensors], [Axis.unit(), *axes], w[:, :, None]
    elif len(axes) == 3:
        if groups > 1 and len(w) < groups * _FEW_CHANNELS:
            raise UnsupportedError("its kernel takes no depthwise convolution over three axes")
        tensors = as_planes(plan, tensors, axes[0], groups)
        axes, w = axes[1:], w.swapaxes(1, 2).reshape(len(w), -1, *w.shape[3:])
    x, y, *extras = tensors
    task = Convolution(x.view, y.view, Window(tuple(axes)), groups, epilogue, tuple(extra.view for extra in extras))
    plan.emit(task, x, *extras, y, weights=(w, b))


def _trimmed(axis: Axis) -> tuple[Axis, slice]:
    """Without the outer taps that only ever meet padding, as with a dilation that is larger than the image."""
    if not axis.out or not (taps := range(axis.taps(axis.out - 1).start, axis.taps(0).stop)):
        return axis, slice(None)
    first = min(taps.start, axis.before // axis.dilation)
    after = max(0, axis.after - (axis.kernel - taps.stop) * axis.dilation)
    trimmed = replace(axis, kernel=taps.stop - first, before=axis.before - first * axis.dilation, after=after)
    return replace(trimmed, dilation=1) if trimmed.kernel == 1 else trimmed, slice(first, taps.stop)


def conv_window(site: Site) -> Window:
    return Window.resolve(site.shape()[2:], **window_settings(site, site.shape(1)[2:]))


def conv(site: Site, plan: Lowering) -> None:
    (x, w), groups = _image(site, plan), site.get("group", 1)
    if groups < 1 or x.shape[1] != w.shape[1] * groups or len(w) % groups:
        raise ArgumentError(f"weights {dims(w.shape)} in {groups} groups do not suit the input {dims(x.shape)}")
    window = conv_window(site)
    y = plan.output(0, x.dtype, (x.shape[0], len(w), *window.out), channels_last(x.rank), gaps=x.rank < 5)
    epilogue, extras = epilogue_of(site, plan, y.shape)
    _emit(plan, [x, y, *extras], window.axes, groups, epilogue, w, conv_bias(site, len(w)))


def _transposed_axes(site: Site, sizes: Shape, kernel: Shape) -> list[Axis]:
    """The axes of the convolution that ConvTranspose reverses: `size` is its output, and `out` its input."""
    rank, settings = len(sizes), window_settings(site, kernel)
    strides, dilations = (
        per_axis("strides", settings["stride"], rank),
        per_axis("dilations", settings["dilation"], rank),
    )
    pads, extra = per_axis_padding(settings["padding"], rank), site.get("output_padding") or (0,) * rank
    wanted = (site.get("output_shape") or ())[-rank:]
    if len(extra) != rank or min(extra) < 0 or len(wanted) not in (0, rank):
        raise ArgumentError(f"output_padding or output_shape does not suit {rank} spatial axes")
    axes = []
    for i, n in enumerate(sizes):
        full = (n - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 + extra[i]
        if wanted or pads in ("same_upper", "same_lower"):
            total = full - (wanted[i] if wanted else n * strides[i])
            before = total // 2 if pads == "same_upper" else total - total // 2
            pad = (before, total - before)
        else:
            pad = (0, 0) if isinstance(pads, str) else pads[i]
        if min(pad) < 0 or full <= sum(pad):
            raise UnsupportedError("its output is empty, or larger than its kernel can reach")
        axes.append(Axis(full - sum(pad), kernel[i], strides[i], dilations[i], *pad, n))
    return axes


def _phases(axis: Axis) -> Iterator[tuple[range, list[int], range, Axis]]:
    """Outputs a stride apart use the same taps. Per such set: outputs, taps, inputs read, and the plain convolution."""
    for phase in range(min(axis.stride, axis.size)):
        outputs = range(phase, axis.size, axis.stride)
        shifts = {tap: divmod(phase + axis.before - tap * axis.dilation, axis.stride) for tap in range(axis.kernel)}
        taps = [tap for tap in reversed(shifts) if not shifts[tap][1]]
        first = shifts[taps[0]][0] if taps else 0
        step = axis.dilation // math.gcd(axis.dilation, axis.stride)
        inputs = range(max(first, 0), axis.out)
        before = max(-first, 0)
        after = max(0, len(outputs) + (len(taps) - 1) * step - before - len(inputs))
        yield (
            outputs,
            taps if inputs else [],
            inputs,
            Axis(len(inputs), len(taps), 1, step, before, after, len(outputs)),
        )


def conv_transpose(site: Site, plan: Lowering) -> None:
    (x, w), groups = _image(site, plan), site.get("group", 1)
    if groups < 1 or x.shape[1] != len(w) or len(w) % groups:
        raise ArgumentError(f"weights {dims(w.shape)} in {groups} groups do not suit the input {dims(x.shape)}")
    axes = _transposed_axes(site, x.shape[2:], w.shape[2:])
    if math.prod(axis.stride for axis in axes) > _MAX_PHASES:
        raise UnsupportedError(f"its strides multiply to more than {_MAX_PHASES}")
    w = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2).reshape(groups * w.shape[1], -1, *w.shape[2:])
    shape = (x.shape[0], len(w), *(axis.size for axis in axes))
    y = plan.output(0, x.dtype, shape, channels_last(x.rank), gaps=x.rank < 5)
    bias, (epilogue, extras) = conv_bias(site, len(w)), epilogue_of(site, plan, y.shape)
    for phase in itertools.product(*map(_phases, axes)):
        source, targets, taps = x, [y, *extras], w
        for index, (outputs, picked, inputs, _) in enumerate(phase, 2):
            source, targets = source.sliced(index, inputs), [target.sliced(index, outputs) for target in targets]
            taps = taps.take(picked, index)
        if taps.size:
            _emit(plan, [source, *targets], [part[3] for part in phase], groups, epilogue, taps, bias)
        else:
            column = plan.constant(bias.reshape(-1, *[1] * len(axes)))
            emit_formula(plan, epilogue, [column, *targets[1:]], targets[0])


def _dense_layer(plan: Lowering, tensors: Sequence[Tensor], epilogue: Formula, w: Array, bias: Array) -> None:
    """`y = x @ w.T + bias` for `tensors` x, y and the extras, as a 1x1 convolution along the rows."""
    rows = math.prod(tensors[0].shape[:-1])
    if not tensors[0].runs_along(-1):
        tensors = [plan.dense(tensors[0]), *tensors[1:]]
    columns = [plan.reshape(tensor, (1, rows, tensor.shape[-1])).transposed((0, 2, 1)) for tensor in tensors]
    x, y = (replace(t, view=replace(t.view, strides=(t.view.strides[0], 1, t.view.strides[2]))) for t in columns[:2])
    _emit(plan, [x, y, *columns[2:]], [Axis.unit(rows)], 1, epilogue, w[:, :, None], bias)


def takes_epilogue(site: Site) -> bool:
    """Whether the node runs as a convolution."""
    if site.node.op in ("Gemm", "MatMul"):
        added = site.node.input(2)
        per_column = not added or (added in site.constants and math.prod(site.shape(2)[:-1]) == 1)
        return site.node.input(1) in site.constants and len(site.shape(1)) == 2 and per_column
    return site.node.op in ("Conv", "ConvTranspose")


def _check_inner(a: Shape, b: Shape) -> None:
    if not a or not b or a[-1] != b[-min(2, len(b))]:
        raise ArgumentError(f"cannot multiply {dims(a)} by {dims(b)}")


def gemm(site: Site, plan: Lowering) -> None:
    a, b = plan.floats(0), site.shape(1)
    plan.check_floats(1)
    if a.rank != 2 and site.opset >= 29:
        raise UnsupportedError("its kernel takes only a matrix as the first input")
    if a.rank != 2 or len(b) != 2:
        raise ArgumentError(f"it multiplies matrices, not {dims(a.shape)} and {dims(b)}")
    a, b = a.transposed((1, 0)) if site.get("transA") else a, b[::-1] if site.get("transB") else b
    _check_inner(a.shape, b)
    shape, alpha, beta, added = (a.shape[0], b[1]), site.get("alpha", 1.0), site.get("beta", 1.0), site.node.input(2)
    if added and broadcast_shape(shape, site.shape(2)) != shape:
        raise ArgumentError(f"cannot add {dims(site.shape(2))} to the product {dims(shape)}")
    y = plan.output(0, a.dtype, shape, gaps=False)
    if takes_epilogue(site):
        w = _weights(site, 1) if site.get("transB") else _weights(site, 1).T
        bias = np.zeros(b[1], np.float32) + (beta * _weights(site, 2).ravel() if added else 0)
        epilogue, extras = epilogue_of(site, plan, shape)
        _dense_layer(plan, [a, y, *extras], epilogue, w if alpha == 1 else alpha * w, bias)
        return
    right = plan.floats(1).transposed((1, 0) if site.get("transB") else (0, 1))
    product = plan.temporary(a.dtype, shape) if added or alpha != 1 else y
    plan.emit(MatMul(a.view, right.view, product.view), a, right, product)
    if added:
        emit_formula(plan, argument(0) * alpha + argument(1) * beta, [product, operand_tensor(site, plan, added)], y)
    elif alpha != 1:
        emit_formula(plan, argument(0) * alpha, [product], y)


def matmul(site: Site, plan: Lowering) -> None:
    a = plan.floats(0)
    plan.check_floats(1)
    _check_inner(a.shape, site.shape(1))
    if takes_epilogue(site):
        w = _weights(site, 1).T
        y = plan.output(0, a.dtype, (*a.shape[:-1], len(w)), gaps=False)
        epilogue, extras = epilogue_of(site, plan, y.shape)
        _dense_layer(plan, [a, y, *extras], epilogue, w, np.zeros(len(w), np.float32))
        return
    b = plan.floats(1)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    a, b = a if rows else a.unsqueezed(0), b if columns else b.unsqueezed(1)
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    a, b = a.broadcast((*batch, *a.shape[-2:])), b.broadcast((*batch, *b.shape[-2:]))
    y = plan.output(0, a.dtype, (*batch, *rows, *columns), gaps=False)
    product = plan.reshape(y, (*batch, a.shape[-2], b.shape[-1]))
    plan.emit(MatMul(a.view, b.view, product.view), a, b, product)


RULES = {"Conv": conv, "ConvTranspose": conv_transpose, "Gemm": gemm, "MatMul": matmul}
