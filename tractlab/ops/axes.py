"""Ops that only rearrange elements. All but Concat are views, and cost nothing."""

import math
from collections.abc import Sequence

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.text import dims
from tractlab.core.view import Array, Shape
from tractlab.ops.base import Site, axes_in, axis_in
from tractlab.ops.lowering import Lowering


def identity(site: Site, plan: Lowering) -> None:
    plan.alias(0, plan.input(0))


def dropout(site: Site, plan: Lowering) -> None:
    if any(site.node.outputs[1:]) or (site.node.input(2) and site.value(2).any()):
        raise UnsupportedError("it is in training mode, or its mask is read")
    identity(site, plan)


def reshaped_shape(shape: Shape, wanted: Sequence[int], allowzero: bool) -> Shape:
    asked = f"cannot reshape {dims(shape)} to {list(wanted)}"
    if wanted.count(-1) > 1 or any(size < -1 for size in wanted):
        raise ArgumentError(f"{asked}: only one size may be -1, and none lower")
    if allowzero and 0 in wanted and -1 in wanted:
        raise ArgumentError(f"{asked}: with allowzero, 0 and -1 may not stand together")
    if not allowzero and 0 in wanted[len(shape) :]:
        raise ArgumentError(f"{asked}: a 0 copies an input axis that does not exist")
    sizes = [shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(wanted)]
    if -1 in sizes:
        if not (others := -math.prod(sizes)):
            raise ArgumentError(f"{asked}: -1 cannot be inferred when the other sizes multiply to 0")
        sizes[sizes.index(-1)] = math.prod(shape) // others
    if math.prod(sizes) != math.prod(shape):
        raise ArgumentError(f"{asked}: the number of elements differs")
    return tuple(sizes)


def reshape(site: Site, plan: Lowering) -> None:
    if (wanted := site.ints(1, "shape")) is None:
        raise ArgumentError("no shape is given")
    shape = reshaped_shape(site.shape(), wanted, bool(site.get("allowzero")))
    plan.alias(0, plan.reshape(plan.input(0), shape))


def flatten(site: Site, plan: Lowering) -> None:
    shape, axis = site.shape(), site.get("axis", 1)
    axis = axis if axis == len(shape) else axis_in(axis, len(shape))
    plan.alias(0, plan.reshape(plan.input(0), (math.prod(shape[:axis]), math.prod(shape[axis:]))))


def squeeze(site: Site, plan: Lowering) -> None:
    shape, given = site.shape(), site.ints(1, "axes")
    axes = axes_in(given, len(shape)) if given else [axis for axis, size in enumerate(shape) if size == 1]
    if any(shape[axis] != 1 for axis in axes):
        raise ArgumentError(f"axes {given} of shape {dims(shape)} are not all of size 1")
    plan.alias(0, plan.reshape(plan.input(0), [size for axis, size in enumerate(shape) if axis not in axes]))


def unsqueeze(site: Site, plan: Lowering) -> None:
    given, tensor = site.ints(1, "axes", []), plan.input(0)
    for axis in sorted(axes_in(given, tensor.rank + len(given))):
        tensor = tensor.unsqueezed(axis)
    plan.alias(0, tensor)


def permutation(site: Site) -> tuple[int, ...]:
    rank = len(site.shape())
    axes = axes_in(site.get("perm", range(rank - 1, -1, -1)), rank)
    if len(axes) != rank:
        raise ArgumentError(f"perm {axes} does not list all {rank} axes")
    return tuple(axes)


def transpose(site: Site, plan: Lowering) -> None:
    plan.alias(0, plan.input(0).transposed(permutation(site)))


def slice_picks(site: Site) -> dict[int, range]:
    """The positions kept along each sliced axis, clamped as opset 13 says. Backwards, that is not NumPy's rule."""
    shape, starts, ends = site.shape(), site.ints(1, "starts", []), site.ints(2, "ends", [])
    axes = axes_in(site.ints(3, "axes", range(len(starts))), len(shape))
    steps = site.ints(4, "steps", [1] * len(starts))
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ArgumentError(f"starts {starts}, ends {ends}, axes {axes} and steps {steps} differ in length")
    if 0 in steps:
        raise ArgumentError("a step may not be 0")
    picks = {}
    for axis, start, end, step in zip(axes, starts, ends, steps):
        size = shape[axis]
        start, end = (bound + size if bound < 0 else bound for bound in (start, end))
        low, high = (0, size) if step > 0 else (-1, size - 1)
        picks[axis] = range(min(max(start, 0), high), min(max(end, low), high), step)
    return picks


def slice_(site: Site, plan: Lowering) -> None:
    picks, tensor = slice_picks(site), plan.input(0)
    for axis, kept in picks.items():
        tensor = tensor.sliced(axis, kept)
    plan.alias(0, tensor)


def evaluate_slice(site: Site) -> list[Array]:
    array = site.value(0)
    for axis, kept in slice_picks(site).items():
        array = array.take(list(kept), axis)
    return [array]


def is_plain_slice(site: Site) -> bool:
    """Whether it is known to step forwards, or back from the last element, which every library gets right."""
    if not site.node.input(4):
        return True
    starts, ends, steps = (np.ravel(site.constants.get(site.node.input(index), math.nan)) for index in (1, 2, 4))
    flips = (starts == -1).all() and (ends < 0).all()
    return bool(((steps > 0) & (steps < 2**31)).all() or (flips and (steps == -1).all()))


def expand(site: Site, plan: Lowering) -> None:
    plan.alias(0, plan.input(0).broadcast(broadcast_shape(site.shape(), site.ints(1, "shape", []))))


def broadcast_shape(*shapes: Sequence[int]) -> Shape:
    rank = max(map(len, shapes))
    columns = [set(column) - {1} for column in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes))]
    if any(len(sizes) > 1 or min(sizes, default=0) < 0 for sizes in columns):
        raise ArgumentError(f"shapes {' and '.join(map(dims, shapes))} do not broadcast")
    return tuple(max(sizes, default=1) for sizes in columns)


def split(site: Site, plan: Lowering) -> None:
    shape, count = site.shape(), len(site.node.outputs)
    axis = axis_in(site.get("axis", 0), len(shape))
    piece = -(-shape[axis] // max(count, 1))
    sizes = site.ints(1, "split") or [max(0, min(piece, shape[axis] - index * piece)) for index in range(count)]
    if len(sizes) != count or sum(sizes) != shape[axis] or min(sizes, default=0) < 0:
        raise ArgumentError(f"cannot split {shape[axis]} elements into {count} pieces of {sizes}")
    tensor, start = plan.input(0), 0
    for index, size in enumerate(sizes):
        plan.alias(index, tensor.sliced(axis, range(start, start + size)))
        start += size


def concat_pieces(site: Site) -> tuple[Shape, int, list[range]]:
    """The output's shape, the axis, and where along it each input goes."""
    first = site.shape()
    axis = axis_in(site.get("axis", 1), len(first))
    pieces, start = [], 0
    for index in range(len(site.node.inputs)):
        shape = site.shape(index)
        fits = len(shape) == len(first) and all(a == b or i == axis for i, (a, b) in enumerate(zip(shape, first)))
        if not fits or site.dtype(index) != site.dtype():
            raise ArgumentError(f"cannot join {site.type(0)} and {site.type(index)} along axis {axis}")
        pieces.append(range(start, start := start + shape[axis]))
    return (*first[:axis], start, *first[axis + 1 :]), axis, pieces


def concat(site: Site, plan: Lowering) -> None:
    shape, axis, pieces = concat_pieces(site)
    inputs = [plan.input(index) for index in range(len(pieces))]
    largest = max(inputs, key=lambda tensor: tensor.view.nbytes)
    whole = plan.output(0, largest.dtype, shape, largest.view.order)
    for tensor, piece in zip(inputs, pieces):
        target = whole.sliced(axis, piece)
        if whole.storage is None or tensor != target:
            plan.copy(tensor, target)


def depth_to_space(site: Site, plan: Lowering) -> None:
    shape, block = site.shape(), site.need("blocksize")
    if len(shape) != 4 or block < 1 or shape[1] % block**2:
        raise ArgumentError(f"blocks of {block}x{block} do not divide the channels of {dims(shape)}")
    n, c, h, w = shape[0], shape[1] // block**2, shape[2], shape[3]
    if site.get("mode", "DCR") == "DCR":
        blocks = plan.reshape(plan.input(0), (n, block, block, c, h, w)).transposed((0, 3, 4, 1, 5, 2))
    else:
        blocks = plan.reshape(plan.input(0), (n, c, block, block, h, w)).transposed((0, 1, 4, 2, 5, 3))
    plan.alias(0, plan.reshape(blocks, (n, c, h * block, w * block)))


def space_to_depth(site: Site, plan: Lowering) -> None:
    shape, block = site.shape(), site.need("blocksize")
    if len(shape) != 4 or block < 1 or shape[2] % block or shape[3] % block:
        raise ArgumentError(f"blocks of {block}x{block} do not divide the image {dims(shape)}")
    n, c, h, w = shape[0], shape[1], shape[2] // block, shape[3] // block
    order = (0, 3, 5, 1, 2, 4) if site.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = plan.reshape(plan.input(0), (n, c, h, block, w, block)).transposed(order)
    plan.alias(0, plan.reshape(blocks, (n, c * block**2, h, w)))


VIEWS = (expand, flatten, identity, reshape, split, squeeze, transpose, unsqueeze)
"""The rules that never copy a row-major input."""

RULES = {
    "Concat": concat,
    "DepthToSpace": depth_to_space,
    "Dropout": dropout,
    "Expand": expand,
    "Flatten": flatten,
    "Identity": identity,
    "Reshape": reshape,
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
