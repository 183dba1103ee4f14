"""Which part of a model's inputs can reach one element of an activation."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.graph import Graph
from tractlab.core.text import dims
from tractlab.core.view import Shape
from tractlab.core.window import Window
from tractlab.measure.cut import ancestors
from tractlab.ops import axes, conv, elementwise, pool, reduce, resample
from tractlab.ops.base import Site, axis_in
from tractlab.ops.registry import dry_run
from tractlab.tasks.resample import Resample

Region = tuple[range, ...]
"""A box: per axis, the positions from the first that matters to the last."""

Rule = Callable[[Site, int, Region], Region]
"""The box of input number `index` that a box of the node's first output reads."""


def receptive_field(graph: Graph, tensor: str, position: Sequence[int | None] | None) -> dict[str, tuple[slice, ...]]:
    """Per input of a bound graph, the box that can reach the element. An op with no rule here reads everything.

    A short `position` gives the last axes, and None stands for a whole axis. The default is the middle element.
    """
    regions = {tensor: _start(graph, tensor, position)}
    for node in reversed(ancestors(graph, [tensor])):
        wanted = [regions.pop(name) for name in node.outputs if name in regions]
        rule = None if node.domain and node.op != "SumPool" else _RULES.get(node.op)
        for index, name in enumerate((*node.inputs, *node.reads[sum(map(bool, node.inputs)) :])):
            if not (name and wanted) or name in graph.constants:
                continue
            region = _whole(graph.type(name).static or ())
            if rule and len(wanted) == 1 and graph.type(node.outputs[0]).static is not None:
                with suppress(UnsupportedError):  # what only a run decides may be anything
                    region = rule(Site.of(node, graph), index, wanted[0])
            if all(region):
                regions[name] = tuple(map(_hull, zip(region, regions.get(name, region))))
    return {
        name: tuple(slice(span.start, span.stop) for span in regions[name]) for name in graph.inputs if name in regions
    }


def _start(graph: Graph, tensor: str, position: Sequence[int | None] | None) -> Region:
    shape = graph.type(tensor).static
    if shape is None:
        raise ArgumentError(f"the shape of {tensor!r} depends on the data, so it has no fixed receptive field")
    try:
        picks = [n // 2 for n in shape] if position is None else [*[None] * (len(shape) - len(position)), *position]
        spots = [None if pick is None else range(n)[operator.index(pick)] for n, pick in zip(shape, picks, strict=True)]
    except IndexError, TypeError, ValueError:
        raise ArgumentError(f"position {position!r} is not in {tensor!r}, whose shape is {dims(shape)}") from None
    return tuple(range(n) if spot is None else range(spot, spot + 1) for n, spot in zip(shape, spots))


def _whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def _hull(spans: Sequence[Sequence[int]]) -> range:
    ends = [end for span in spans if span for end in (span[0], span[-1])]
    return range(min(ends), max(ends) + 1) if ends else range(0)


def _shifted(span: range, by: int, size: int) -> range:
    return range(max(0, span.start + by), min(size, span.stop + by))


def _spread(window: Window, region: Region) -> Region:
    return tuple(_hull([axis.span(output) for output in span]) for axis, span in zip(window, region))


def _pointwise(site: Site, index: int, region: Region) -> Region:
    shape = site.shape(index)
    if index and site.node.op in ("BatchNormalization", "QuantizeLinear", "DequantizeLinear"):
        return _whole(shape)
    return tuple(range(1) if n == 1 else span for n, span in zip(shape, region[len(region) - len(shape) :]))


def _convolution(site: Site, index: int, region: Region) -> Region:
    filters, width = site.shape(1)[:2]
    first, last = (channel // (filters // site.get("group", 1)) for channel in (region[1][0], region[1][-1]))
    return region[0], range(first * width, (last + 1) * width), *_spread(conv.conv_window(site), region[2:])


def _pool(site: Site, index: int, region: Region) -> Region:
    return *region[:2], *_spread(pool.pool_task(site).window, region[2:])


def _concat(site: Site, index: int, region: Region) -> Region:
    _, axis, pieces = axes.concat_pieces(site)
    return *region[:axis], _shifted(region[axis], -pieces[index].start, len(pieces[index])), *region[axis + 1 :]


def _transpose(site: Site, index: int, region: Region) -> Region:
    return tuple(span for _, span in sorted(zip(axes.permutation(site), region)))


def _slice(site: Site, index: int, region: Region) -> Region:
    picks = axes.slice_picks(site)
    return tuple(_hull([picks[a][span.start : span.stop]]) if a in picks else span for a, span in enumerate(region))


def _reshape(site: Site, index: int, region: Region) -> Region:
    """Axes that keep their size and their place in row-major order pass through."""

    def places(shape: Shape) -> list[tuple[int, int]]:
        return [(n, math.prod(shape[axis + 1 :])) for axis, n in enumerate(shape)]

    kept = dict(zip(places(site.types[site.node.outputs[0]].static or ()), region))
    return tuple(kept.get(place, range(place[0])) for place in places(site.shape()))


def _pad(site: Site, index: int, region: Region) -> Region:
    widths = resample.pad_widths(site)
    if site.get("mode", "constant") == "constant":
        return tuple(_shifted(span, -before, n) for span, (before, _), n in zip(region, widths, site.shape()))
    return _whole(site.shape()) if min(map(min, widths), default=0) < 0 else _resample(site, index, region)


def _resample(site: Site, index: int, region: Region) -> Region:
    (task,) = (task for task in dry_run(site).tasks if isinstance(task, Resample))
    return tuple(
        _hull([sorted((taps.low[i], *taps.high[i : i + 1])) for i in span]) if taps else span
        for taps, span in zip(task.axes, region)
    )


def _reduction(site: Site, index: int, region: Region) -> Region:
    reduced, shape = reduce.reduced_axes(site), site.shape()
    kept = (span for axis, span in enumerate(region) if len(region) < len(shape) or axis not in reduced)
    return tuple(range(n) if axis in reduced else next(kept) for axis, n in enumerate(shape))


def _along_axis(site: Site, index: int, region: Region) -> Region:
    shape, old = site.shape(), site.opset < 13 and site.node.op != "LRN"
    axis = 1 if site.node.op == "LRN" else axis_in(site.get("axis", 1 if old else -1), len(shape))
    return tuple(range(n) if a == axis or (old and a > axis) else region[a] for a, n in enumerate(shape))


def _product(site: Site, index: int, region: Region) -> Region:
    """A row of the result reads one row of the left operand."""
    shape = site.shape()
    if site.get("transA") or min(len(shape), len(site.shape(1))) < 2:
        return _whole(shape)
    return *_pointwise(site, index, region)[:-1], range(shape[-1])


def _of_data(rule: Rule) -> Rule:
    """A rule for the first input. The others, such as run-time weights, are read whole."""
    return lambda site, index, region: _whole(site.shape(index)) if index else rule(site, index, region)


_POINTWISE = ("Cast", "Identity", "Dropout", "Where", "QuantizeLinear", "DequantizeLinear")
_DATA_RULES: dict[str, Rule] = {
    **dict.fromkeys(pool.KINDS, _pool),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Resize", "Upsample"), _resample),
    **dict.fromkeys(("Softmax", "LogSoftmax", "LRN"), _along_axis),
    **{op: _reduction for op in reduce.RULES if op.startswith("Reduce")},
    **dict.fromkeys(("MatMul", "MatMulInteger", "Gemm"), _product),
    "Conv": _convolution,
    "Expand": _pointwise,
    "Pad": _pad,
    "Slice": _slice,
    "Transpose": _transpose,
}
_RULES: dict[str, Rule] = {
    **dict.fromkeys((*elementwise.OPS, *_POINTWISE), _pointwise),
    **{op: _of_data(rule) for op, rule in _DATA_RULES.items()},
    "Concat": _concat,
}
