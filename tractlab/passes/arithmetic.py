"""Shape arithmetic in NumPy, also on shapes that hold named or unknown sizes.

A partly known value is an object array of `Dim`s. It is what lets `batch` survive Shape, Gather, Concat and Reshape.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tractlab.core.graph import Dim, TensorType
from tractlab.core.view import Array
from tractlab.ops.base import Site
from tractlab.ops.proto import element_type
from tractlab.ops.registry import evaluate

_MOVES: dict[str, Callable[..., Array]] = {
    "Identity": lambda site, x: x,
    "Gather": lambda site, x, indices: np.take(x, indices, site.get("axis", 0)),
    "Concat": lambda site, *parts: np.concatenate(parts, site.get("axis", 1)),
}
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
_UFUNCS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Equal": np.equal, "Floor": np.floor, "Ceil": np.ceil}
_PLAIN = frozenset(map(np.dtype, ("bool", "int32", "int64", "float16", "float32", "float64")))


def calculate(site: Site, out: TensorType) -> Array | None:
    """The output of a common op whose inputs are all known, without the millisecond that a library session costs."""
    op, values = site.node.op, [site.constants[name] for name in site.node.inputs if name]
    if site.node.domain or site.opset < 7 or not _PLAIN.issuperset([out.dtype, *(value.dtype for value in values)]):
        return None
    if op in _MOVES:
        return _move(site, values)
    if op in _RESHAPES and out.static is not None and math.prod(out.static) == values[0].size:
        return values[0].reshape(out.static)
    with np.errstate(all="ignore"):
        if op in _UFUNCS:
            return np.asarray(_UFUNCS[op](*values))
        if op == "Cast":
            return values[0].astype(out.dtype)
        if op == "Where":
            return np.where(values[0], values[1], values[2])
        if op == "ConstantOfShape" and out.static is not None:
            return np.full(out.static, np.ravel(site.get("value", 0))[0], out.dtype)
        if op == "Div" and values[0].dtype.kind == "i" and values[1].all():
            return np.asarray((values[0] - np.fmod(values[0], values[1])) // values[1])
    return None


def _move(site: Site, values: Sequence[Array]) -> Array | None:
    try:
        return np.asarray(_MOVES[site.node.op](site, *values), values[0].dtype)
    except IndexError, ValueError, TypeError:
        return None  # The library that runs this node says what is wrong with it.


def partial_value(site: Site, out: TensorType, partial: Mapping[str, Array]) -> Array | None:
    """What is known of an integer output that comes from shapes, as an object array of `Dim`s."""
    node = site.node
    if node.domain or out.dtype is None or out.dtype.kind != "i":
        return None
    if node.op in ("Shape", "Size") and (shape := site.type().shape) is not None:
        return np.array(shape[site.get("start") : site.get("end")] if node.op == "Shape" else _product(shape), object)
    names = [name for name in node.inputs if name]
    if not any(name in partial for name in names) or not all(
        name in partial or name in site.constants for name in names
    ):
        return None
    values = [partial[name] if name in partial else site.constants[name] for name in names]
    if node.op == "Concat":
        return _move(site, [value.astype(object) for value in values])
    if any(name in partial for name in names[1:]):
        return None
    if node.op in _MOVES:
        return _move(site, values)
    if node.op in _RESHAPES and out.static is not None:
        return values[0].reshape(out.static)
    if node.op == "Cast" and element_type(site.get("to")).itemsize >= 4:
        return values[0]
    if node.op == "Slice":
        positions = np.arange(values[0].size).reshape(values[0].shape)
        constants = {**dict(zip(names, values)), names[0]: positions}
        picked = evaluate(Site(node, site.types, constants, site.opset))
        return None if picked is None else np.asarray(values[0].reshape(-1)[picked[0]], object)
    return None


def partial_shape(site: Site, partial: Mapping[str, Array]) -> tuple[Dim, ...] | None:
    """The output shape of an op whose shape operand, or whose input's shape, is only partly known."""
    node = site.node
    if node.op in ("Slice", "Range") and not node.domain:
        return _counted_shape(site, partial)
    operand = node.input(0 if node.op == "ConstantOfShape" else 1)
    if node.domain or node.op not in ("ConstantOfShape", "Reshape", "Expand"):
        return None
    value = partial.get(operand, site.constants.get(operand))
    if value is None or value.ndim != 1 or value.dtype.kind not in "iO":
        return None
    wanted, shape = tuple(value.tolist()), site.type().shape
    if node.op == "ConstantOfShape":
        return wanted
    if shape is None:
        return None
    if node.op == "Expand":
        rank = max(len(shape), len(wanted))
        return tuple(map(_broadcast, (1,) * (rank - len(shape)) + shape, (1,) * (rank - len(wanted)) + wanted))
    copies = not site.get("allowzero", 0)
    sizes = [shape[i] if size == 0 and copies and i < len(shape) else size for i, size in enumerate(wanted)]
    return tuple(_quotient(shape, [other for other in sizes if other != -1]) if size == -1 else size for size in sizes)


def _counted_shape(site: Site, partial: Mapping[str, Array]) -> tuple[Dim, ...] | None:
    """A Range or Slice from 0 up to a named size has that size. Transformers number their positions so."""

    def operand(index: int, default: list[int]) -> list[Dim]:
        name = site.node.input(index)
        value = partial.get(name, site.constants.get(name))
        return list(default) if not name else [None] if value is None else list(value.ravel().tolist())

    def named(start: Dim, end: Dim, step: Dim) -> Dim:
        return end if start == 0 and step == 1 and isinstance(end, str) else None

    if site.node.op == "Range":
        bounds = [*operand(0, []), *operand(1, []), *operand(2, [])]
        return (named(*bounds),) if len(bounds) == 3 else None
    axes, sizes = operand(3, []), dict(enumerate(site.type().shape or ()))
    if not site.node.input(2) or all(name in site.constants for name in site.node.inputs[1:] if name):
        return None
    if not axes or not all(isinstance(axis, int) and -len(sizes) <= axis < len(sizes) for axis in axes):
        return None
    lengths = map(named, operand(1, []), operand(2, []), operand(4, [1] * len(axes)))
    for axis in axes:
        sizes[int(axis or 0) % len(sizes)] = next(lengths, None)
    return tuple(sizes.values())


def _broadcast(a: Dim, b: Dim) -> Dim:
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    return next((size for size in (a, b) if isinstance(size, int)), None)


def _product(shape: Sequence[Dim]) -> Dim:
    return _quotient(shape, ())


def _quotient(whole: Sequence[Dim], part: Sequence[Dim]) -> Dim:
    """The product of `whole` over that of `part`, where it comes to a number or a single name."""
    if None in whole or None in part:
        return None
    top, bottom = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (whole, part))
    above, below = (Counter(size for size in sizes if isinstance(size, str)) for sizes in (whole, part))
    if not bottom or top % bottom or below - above:
        return None
    names = list((above - below).elements())
    return top // bottom if not names else names[0] if len(names) == 1 and top == bottom else None
