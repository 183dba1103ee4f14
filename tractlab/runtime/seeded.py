"""Made-up inputs, for when people give none."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError, OutOfMemoryError, blame
from tractlab.core.graph import Dim, Graph, TensorType
from tractlab.core.text import dims
from tractlab.core.view import Array
from tractlab.ops.proto import tensor_type, type_proto
from tractlab.runtime.inputs import is_whole

MAX_MADE_UP = 2**28


def seeded(graph: Graph) -> dict[str, Any]:
    """The same made-up inputs every time. Open sizes get a default that most models accept."""
    rng, inputs = np.random.default_rng(0), {}
    sizes: dict[Dim, int] = {}
    for name in graph.inputs:
        with blame(f"input {name!r}"):
            inputs[name] = _made_up(graph.type(name), rng, sizes)
    return inputs


def _made_up(known: TensorType, rng: np.random.Generator, sizes: dict[Dim, int]) -> Any:
    """`sizes` gathers what each named dimension has been given, so that the inputs agree."""
    proto = type_proto(known)
    if proto.HasField("optional_type"):
        return _made_up(tensor_type(proto.optional_type.elem_type), rng, sizes)
    if proto.HasField("sequence_type"):
        return [_made_up(tensor_type(proto.sequence_type.elem_type), rng, sizes) for _ in range(2)]
    if known.dtype is None or known.shape is None:
        raise ArgumentError(f"no values can be made up for {known}; pass inputs or shapes")
    shape = [
        size if isinstance(size, int) else sizes.get(size, _default_size(axis, known.shape))
        for axis, size in enumerate(known.shape)
    ]
    sizes |= {old: new for old, new in zip(known.shape, shape) if isinstance(old, str)}
    if math.prod(filter(None, shape)) > MAX_MADE_UP:
        raise ArgumentError(f"shape {dims(shape)} is over the limit of {MAX_MADE_UP:,} made-up values; pass inputs")
    try:
        return _random(rng, known.dtype, shape)
    except MemoryError:
        raise OutOfMemoryError(f"shape {dims(shape)} does not fit in memory") from None


def _default_size(axis: int, shape: Sequence[Dim]) -> int:
    """One item in a batch, three colour channels, images that halve five times, and short sequences."""
    if axis == 0:
        # Under another name, the first axis of a vector or matrix may be time, which a window needs some of.
        is_batch = "batch" in str(shape[0]).lower() or shape[0] in ("N", "n", "B", "b")
        return 1 if is_batch or len(shape) > 2 else 32
    if len(shape) == 4:
        return 3 if axis == 1 and shape[3] not in (1, 3) else 224
    return 32


def _random(rng: np.random.Generator, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    if dtype.hasobject:
        return np.asarray(rng.choice(["red", "green", "blue"], shape)).astype(object)
    if dtype in (np.int8, np.uint8):
        return np.asarray(rng.integers(0, 256, shape, np.uint8)).view(dtype)
    if is_whole(dtype):
        # Wider integers are tokens, masks or indices, for all of which 0 and 1 are valid.
        return np.asarray(rng.integers(0, 2, shape, np.uint8)).astype(dtype)
    return np.asarray(rng.standard_normal(shape, np.float32)).astype(dtype, copy=False)
