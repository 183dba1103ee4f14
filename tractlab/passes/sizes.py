"""Applies the public `shapes` argument to a graph's inputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.graph import Dim, Graph, TensorType
from tractlab.core.text import dims

Shapes = Mapping[str, Any]
"""Input names to shapes, or dimension names to sizes."""


def input_types(graph: Graph, shapes: Shapes | None) -> dict[str, TensorType]:
    """A size given for a named dimension, by name or within a shape, reaches every input that leaves it open."""
    types = {name: graph.type(name) for name in graph.inputs}
    if shapes is None:
        return types
    if not isinstance(shapes, Mapping):
        example = f"{{{next(iter(types), 'x')!r}: (1, 3, 224, 224)}} or {{'batch': 1}}"
        raise ArgumentError(f"shapes must be a dict, such as {example}, got {shapes!r}")
    named = dict.fromkeys(size for known in types.values() for size in known.shape or () if isinstance(size, str))
    sizes: dict[Dim, int] = {}
    for key, value in shapes.items():
        if key in named and not (key in types and hasattr(value, "__len__")):
            sizes[key] = _size(key, value)
        elif key not in types:
            raise ArgumentError(
                f"shapes names {key!r}, but the model's inputs are {list(types)} and its named dimensions {list(named)}"
            )
    stated = dict(sizes)
    for name in types:
        if name in shapes and name not in stated:
            declared = types[name].shape
            shape = _fitted(name, types[name], shapes[name], stated)
            types[name] = replace(types[name], shape=shape)
            sizes |= {
                old: new for old, new in zip(declared or (), shape) if isinstance(old, str) and isinstance(new, int)
            }
    return {
        name: replace(known, shape=tuple(sizes.get(size, size) for size in known.shape)) if known.shape else known
        for name, known in types.items()
    }


def _size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 <= value < 2**63:
        raise ArgumentError(f"a size for {name!r} must be a whole number of 0 or more, got {value!r}")
    return int(value)


def _fitted(name: str, declared: TensorType, given: Any, stated: Mapping[Dim, int]) -> tuple[Dim, ...]:
    if declared.container or isinstance(given, str) or not hasattr(given, "__len__") or not getattr(given, "ndim", 1):
        raise ArgumentError(f"input {name!r} is {declared}, and {given!r} is not a shape for it")
    shape = tuple(size if size is None or isinstance(size, str) else _size(name, size) for size in given)
    if declared.shape is None:
        return shape
    expected = tuple(stated.get(size, size) for size in declared.shape)
    if len(shape) != len(expected) or any(
        isinstance(old, int) and isinstance(new, int) and old != new for old, new in zip(expected, shape)
    ):
        raise ArgumentError(f"input {name!r} has shape {dims(expected)}, which {dims(shape)} does not fit")
    return tuple(old if new is None or isinstance(old, int) else new for old, new in zip(expected, shape))
