"""Inputs as people give them, checked against what the model takes."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TypeProto

from tractlab.core.errors import ArgumentError, blame
from tractlab.core.graph import Dim, Graph, TensorType
from tractlab.core.text import dims
from tractlab.core.view import Array
from tractlab.ops.proto import tensor_type

_DLPACK_HOSTS = (1, 3)
"""DLPack's codes for ordinary and for pinned host memory."""


def gather(graph: Graph, inputs: Any) -> dict[str, Any]:
    """By name and in the graph's order, each input as a contiguous array of the model's type.

    `inputs` is one array, a sequence in input order or a mapping by name. Arrays on a GPU are checked and left there.
    """
    gathered = {}
    for name, value in zip(graph.inputs, _in_order(graph, inputs)):
        known = graph.type(name)
        ready = (
            type(value) is np.ndarray
            and value.dtype is known.dtype
            and value.flags.c_contiguous
            and value.flags.aligned
        )
        if not (ready and (value.shape == known.shape or _fits(value.shape, known.shape))):
            with blame(f"input {name!r}"):
                value = _converted(value, known)
        gathered[name] = value
    return gathered


def _in_order(graph: Graph, inputs: Any) -> Sequence[Any]:
    names = graph.inputs
    if type(inputs) is np.ndarray and len(names) == 1:
        return (inputs,)
    if isinstance(inputs, Mapping):
        if len(inputs) != len(names) or not all(name in inputs for name in names):
            raise ArgumentError(_wrong_names(graph, inputs))
        return [inputs[name] for name in names]
    if inputs is None:
        values: Sequence[Any] = ()
    elif isinstance(inputs, list | tuple) and (len(names) != 1 or _wraps_one(inputs, graph.type(names[0]))):
        values = inputs
    else:
        values = (inputs,)
    if len(values) != len(names):
        raise ArgumentError(
            f"the model takes {len(names)} input{'s' * (len(names) != 1)} ({_signature(graph)}), got {len(values)}"
        )
    return values


def _wraps_one(items: Sequence[Any], known: TensorType) -> bool:
    """Whether a list given to a model with one input lists the inputs, rather than being that input's own values."""
    if known.container:
        return len(items) == 1 and not (_is_sequence(known.container) and hasattr(items[0], "shape"))
    if not items:
        return False
    depth, first = 0, items[0]
    while isinstance(first, list | tuple):
        depth, first = depth + 1, first[0] if first else None
    if known.shape is None:
        return len(items) == 1 and hasattr(items[0], "shape")
    rank = depth + len(getattr(first, "shape", ()))
    return rank >= len(known.shape) if len(items) == 1 or hasattr(items[0], "shape") else False


def _signature(graph: Graph) -> str:
    return ", ".join(f"{name!r}: {graph.type(name)}" for name in graph.inputs) or "none"


def _wrong_names(graph: Graph, inputs: Mapping[Any, Any]) -> str:
    expected = f"the model's inputs are {_signature(graph)}"
    for name in inputs:
        if name in graph.constants:
            return f"{name!r} is a weight of the model and cannot be given; {expected}"
        if name not in graph.inputs:
            close = difflib.get_close_matches(str(name), graph.inputs, n=1)
            return f"there is no input {name!r}{f' (did you mean {close[0]!r}?)' if close else ''}; {expected}"
    return f"input {next(name for name in graph.inputs if name not in inputs)!r} is missing; {expected}"


def _converted(value: Any, known: TensorType) -> Any:
    if known.container:
        return _container(value, known.container)
    if _is_torch(value) and not value.is_cuda:
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)
    if _is_on_device(value):
        dtype = str(value.dtype).removeprefix("torch.")
        if known.dtype is not None and dtype != known.dtype.name:
            raise ArgumentError(f"expected {known.dtype}, got {dtype} on a device; convert it there first")
    else:
        value = _cast(value, known.dtype)
    if not _fits(tuple(value.shape), known.shape):
        raise ArgumentError(_wrong_shape(tuple(value.shape), known.shape or ()))
    return value


def _is_torch(value: Any) -> bool:
    return hasattr(value, "is_cuda") and hasattr(value, "detach")


def _is_on_device(value: Any) -> bool:
    if _is_torch(value) or type(value).__module__ == "tractlab.device.array":
        return True
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOSTS


def _is_sequence(serialised: bytes) -> bool:
    proto = TypeProto.FromString(serialised)
    return proto.HasField("sequence_type") or proto.optional_type.elem_type.HasField("sequence_type")


def _container(value: Any, serialised: bytes) -> Any:
    proto = TypeProto.FromString(serialised)
    if proto.HasField("optional_type"):
        return None if value is None else _converted(value, tensor_type(proto.optional_type.elem_type))
    if proto.HasField("sequence_type"):
        if not isinstance(value, list | tuple):
            raise ArgumentError(f"expected a list of arrays, got {type(value).__name__}")
        element = tensor_type(proto.sequence_type.elem_type)
        return [_converted(item, TensorType(element.dtype, None, element.container)) for item in value]
    if not isinstance(value, Mapping):
        raise ArgumentError(f"expected a dict, got {type(value).__name__}")
    return dict(value)


def _cast(value: Any, dtype: np.dtype[Any] | None) -> Array:
    wanted = "an array" if dtype is None else "strings" if dtype.hasobject else f"{dtype} numbers"
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"expected {wanted}, but this {type(value).__name__} makes no array: {error}") from None
    if dtype is None:
        dtype = np.dtype(object) if array.dtype.kind in "US" else array.dtype.newbyteorder("=")
    if dtype.hasobject:
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise ArgumentError(f"expected strings, got {array.dtype}")
        words = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in array.flat]
        return np.array(words, object).reshape(array.shape)
    if array.dtype.kind in "OUSMm" or array.dtype.names or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise ArgumentError(f"expected {wanted}, got {array.dtype if array.ndim else type(value).__name__}")
    with np.errstate(all="ignore"):
        result: Array = np.require(array, dtype, ("C", "A")).reshape(array.shape)
        if array.dtype != dtype:
            _check_cast(array, result)
    return result


def _check_cast(array: Array, result: Array) -> None:
    """Floats may be rounded to a narrower float. No other value may change."""
    if is_whole(result.dtype):
        changed = result != array
    elif is_whole(array.dtype):
        changed = (result.astype(array.dtype) != array) | ~np.isfinite(result)
    else:
        changed = np.isfinite(array) & ~np.isfinite(result)
    if changed.any():
        index = int(changed.argmax())
        raise ArgumentError(
            f"expected {result.dtype}, got {array.dtype}, and converting would change {array.flat[index]} to "
            f"{result.flat[index]}; convert it yourself if that is meant"
        )


def is_whole(dtype: np.dtype[Any]) -> bool:
    return "int" in dtype.name or dtype.kind == "b"


def _fits(shape: Sequence[int], expected: Sequence[Dim] | None) -> bool:
    if expected is None:
        return True
    return len(shape) == len(expected) and all(a == b or not isinstance(b, int) for a, b in zip(shape, expected))


def _wrong_shape(shape: tuple[int, ...], expected: Sequence[Dim]) -> str:
    message = f"expected shape {dims(expected)}, got {dims(shape)}"
    if _fits((1, *shape), expected):
        return f"{message}: the batch axis is missing; add it with x[None]"
    batched = (1, *shape) if len(shape) + 1 == len(expected) else shape
    if len(batched) == len(expected) == 4:
        for given, taken, axes in (("NHWC", "NCHW", (0, 3, 1, 2)), ("NCHW", "NHWC", (0, 2, 3, 1))):
            if _fits([batched[axis] for axis in axes], expected):
                if batched is shape:
                    return f"{message}: the data is {given} and the model takes {taken}; pass x.transpose{axes}"
                return (
                    f"{message}: the data is {given[1:]} with no batch axis, and the model takes {taken}; "
                    f"pass x[None].transpose{axes}"
                )
    if shape[:1] == (1,) and _fits(shape[1:], expected):
        return f"{message}: there is one leading axis too many; pass x[0]"
    return message
