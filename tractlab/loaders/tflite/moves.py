"""TFLite's ops that only rearrange elements."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tractlab.core.errors import UnsupportedError
from tractlab.loaders.tflite.call import Call, Rule, Value, longs

_END = 2**62


def reshape(call: Call) -> str:
    given = call.has(1) and call.rank(1) == 1
    # Old converters spell a scalar's shape [0].
    sizes = [] if call.option("NewShape", ()) == (0,) else call.option("NewShape", ())
    shape: Value = call.int64(1) if given else longs(sizes)
    if call.tensor().dtype == np.complex64:
        shape = call.emit("Concat", shape, longs([2]), axis=0)
    return call.emit("Reshape", call.x(), shape)


def squeeze(call: Call) -> str:
    axes = {axis % call.rank() for axis in call.option("SqueezeDims", ())}
    return call.emit("Squeeze", call.x(), *([longs(sorted(axes))] if axes else []))


def concatenation(call: Call) -> str:
    return call.activated(call.emit("Concat", *call.xs(), axis=call.option("Axis")))


def pack(call: Call) -> str:
    axis = call.option("Axis")
    return call.emit("Concat", *(call.emit("Unsqueeze", x, longs([axis])) for x in call.xs()), axis=axis)


def unpack(call: Call) -> list[str]:
    axis, count = call.option("Axis"), len(call.operator.outputs)
    pieces = call.emit_many("Split", count, call.x(), longs([1] * count), axis=axis)
    return [call.emit("Squeeze", piece, longs([axis])) for piece in pieces]


def split(call: Call) -> Sequence[str]:
    count = len(call.operator.outputs)
    return call.emit_many("Split", count, call.x(1), axis=call.ints(0)[0], num_outputs=count)


def split_v(call: Call) -> list[str]:
    """One size may be -1, so the pieces before it are counted from the start and those after it from the end."""
    sizes, axis = call.ints(1), longs(call.ints(2))
    rest = sizes.index(-1) if -1 in sizes else len(sizes)
    cuts = [sum(sizes[:index]) if index <= rest else -sum(sizes[index:]) or _END for index in range(len(sizes) + 1)]
    return [call.emit("Slice", call.x(), longs([start]), longs([end]), axis) for start, end in pairwise(cuts)]


def slice_(call: Call) -> str:
    starts, sizes = call.int64(1), call.int64(2)
    if isinstance(starts, str) or isinstance(sizes, str):
        ends = call.emit("Where", call.emit("Equal", sizes, longs(-1)), longs(_END), call.emit("Add", starts, sizes))
        return call.emit("Slice", call.x(), starts, ends)
    return call.emit("Slice", call.x(), starts, np.where(sizes == -1, _END, starts + sizes))


def strided_slice(call: Call) -> str:
    """Python's indexing: each entry is a range, one position, a new axis or an ellipsis."""
    steps = longs(call.ints(3))
    begins, ends, ellipsis, added, single = (
        np.array([call.option(f"{mask}Mask") >> entry & 1 for entry in range(len(steps))], bool)
        for mask in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    )
    added &= ~ellipsis
    real = ~ellipsis & ~added
    single &= real
    # Each entry's axis in the input with its new axes put in.
    spanned = call.rank() - int(real.sum())
    axes = longs(np.cumsum(np.where(ellipsis, spanned, 1)) - 1)
    first, last = call.int64(1), call.int64(2)
    if call.option("Offset"):
        last = _added(call, first, last)
    steps = np.where(single, 1, steps)
    starts = _chosen(call, begins, np.where(steps > 0, 0, _END), first)
    last = _chosen(call, ends, np.where(steps > 0, _END, -_END), last)
    y = call.emit("Unsqueeze", call.x(), axes[added]) if added.any() else call.x()
    if (ranged := np.flatnonzero(real & ~single)).size:
        y = call.emit(
            "Slice", y, _picked(call, starts, ranged), _picked(call, last, ranged), axes[ranged], steps[ranged]
        )
    for entry in np.flatnonzero(single)[::-1]:
        y = call.emit("Gather", y, _picked(call, starts, entry), axis=int(axes[entry]))
    return y


def _added(call: Call, a: Value, b: Value) -> Value:
    return call.emit("Add", a, b) if isinstance(a, str) or isinstance(b, str) else longs(a + b)


def _chosen(call: Call, mask: Value, masked: Value, value: Value) -> Value:
    return call.emit("Where", mask, masked, value) if isinstance(value, str) else np.where(mask, masked, value)


def _picked(call: Call, value: Value, entries: object) -> Value:
    return call.emit("Gather", value, longs(entries)) if isinstance(value, str) else longs(value[longs(entries)])


def _pads(call: Call, index: int = 1) -> Value:
    """TFLite lists a pair for each axis, and ONNX all the starts before all the ends."""
    count = math.prod(call.tensor(index).shape)
    return _picked(call, call.int64(index), [*range(0, count, 2), *range(1, count, 2)])


def pad(call: Call) -> str:
    value = [call.emit("Reshape", call.x(2), longs([]))] if call.has(2) else []
    return call.emit("Pad", call.x(), _pads(call), *value)


def mirror_pad(call: Call) -> str:
    if not call.option("Mode"):
        return call.emit("Pad", call.x(), _pads(call), mode="reflect")
    y, widths = call.x(), call.ints(1)
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2])):
        if before or after:
            head = [_reversed(call, y, axis, before - 1, -_END)] if before else []
            tail = [_reversed(call, y, axis, -1, -after - 1)] if after else []
            y = call.emit("Concat", *head, y, *tail, axis=axis)
    return y


def _reversed(call: Call, x: str, axis: int, start: int = -1, end: int = -_END) -> str:
    return call.emit("Slice", x, *(longs([value]) for value in (start, end, axis, -1)))


def reverse(call: Call) -> str:
    y = call.x()
    for axis in call.ints(1):
        y = _reversed(call, y, axis)
    return y


def gather(call: Call) -> str:
    if call.option("BatchDims"):
        raise UnsupportedError("batch_dims")
    return call.emit("Gather", call.x(), call.tensor(1).name, axis=call.option("Axis"))


def _blocks(call: Call) -> tuple[list[int], list[int]]:
    """The block's sides, and the input's sizes after its batch axis."""
    if None in call.tensor().signature[1:]:
        raise UnsupportedError("an input whose size may change")
    return call.ints(1), list(call.tensor().shape[1:])


def space_to_batch(call: Call) -> str:
    (block, sizes), widths = _blocks(call), call.ints(2)
    count = len(block)
    y = call.emit("Pad", call.x(), _pads(call, 2), "", longs(range(1, count + 1)))
    cells = [
        (size + sum(widths[2 * axis : 2 * axis + 2])) // side for axis, (size, side) in enumerate(zip(sizes, block))
    ]
    y = call.emit("Reshape", y, longs([-1, *np.column_stack([cells, block]).flat, math.prod(sizes[count:])]))
    y = call.emit("Transpose", y, perm=(*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))
    return call.emit("Reshape", y, longs([-1, *cells, *sizes[count:]]))


def batch_to_space(call: Call) -> str:
    (block, sizes), crops = _blocks(call), call.ints(2)
    count = len(block)
    y = call.emit("Reshape", call.x(), longs([*block, -1, *sizes[:count], math.prod(sizes[count:])]))
    pairs = (axis for index in range(count) for axis in (count + 1 + index, index))
    y = call.emit("Transpose", y, perm=(count, *pairs, 2 * count + 1))
    whole = longs(sizes[:count]) * block
    y = call.emit("Reshape", y, longs([-1, *whole, *sizes[count:]]))
    return call.emit("Slice", y, longs(crops[::2]), whole - crops[1::2], longs(range(1, count + 1)))


def shape(call: Call) -> str:
    return call.cast(call.emit("Shape", call.tensor().name), call.result.dtype)


MOVES: dict[str, Rule] = {
    "RESHAPE": reshape,
    "SQUEEZE": squeeze,
    "EXPAND_DIMS": lambda call: call.emit("Unsqueeze", call.x(), call.int64(1)),
    "TRANSPOSE": lambda call: call.emit("Transpose", call.x(), perm=tuple(a % call.rank() for a in call.ints(1))),
    "CONCATENATION": concatenation,
    "PACK": pack,
    "UNPACK": unpack,
    "SPLIT": split,
    "SPLIT_V": split_v,
    "SLICE": slice_,
    "STRIDED_SLICE": strided_slice,
    "REVERSE_V2": reverse,
    "GATHER": gather,
    "TILE": lambda call: call.emit("Tile", call.x(), call.int64(1)),
    "BROADCAST_TO": lambda call: call.emit("Expand", call.x(), call.int64(1)),
    "FILL": lambda call: call.emit("Expand", call.x(1), call.int64(0)),
    "BATCH_TO_SPACE_ND": batch_to_space,
    "DENSIFY": Call.x,
}
"""These leave every element as it is, so they need not look at what a quantised one stands for."""

RULES: dict[str, Rule] = {
    **MOVES,
    "PAD": pad,
    "PADV2": pad,
    "MIRROR_PAD": mirror_pad,
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SHAPE": shape,
    "RANGE": lambda call: call.emit("Range", *call.xs()),
    "GATHER_ND": lambda call: call.emit("GatherND", call.x(), call.cast(call.x(1), np.int64)),
}
