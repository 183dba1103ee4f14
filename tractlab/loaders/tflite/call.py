"""What the rule for a TFLite op reads its operands from, and writes ONNX nodes with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tractlab.core.errors import ModelError, UnsupportedError
from tractlab.core.graph import Node
from tractlab.core.view import Array
from tractlab.loaders.tflite.file import Operator, Quantization, Tensor
from tractlab.loaders.weights import frozen
from tractlab.ops.proto import element_code

Value = str | Array
"""A tensor by name, or a constant."""

BOUNDS = {1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
"""The range that each clamping activation keeps, by its code in the file."""


@dataclass
class Draft:
    """The graph so far. `derived` remembers each tensor's other forms, so that its readers share them."""

    taken: set[str]
    constants: dict[str, Array]
    nodes: list[Node] = field(default_factory=list)
    derived: dict[tuple[str, str], str] = field(default_factory=dict)
    _counts: dict[str, int] = field(default_factory=dict)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._counts[wanted] = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self.taken.add(name)
        return name

    def constant(self, wanted: str, array: Array) -> str:
        name = self.fresh(wanted)
        self.constants[name] = frozen(np.array(array, order="C"))
        return name


class Call:
    """One op of the file. Its nodes join the draft only once the whole rule has succeeded."""

    def __init__(self, operator: Operator, draft: Draft) -> None:
        self.operator, self.draft, self.result = operator, draft, operator.outputs[0]
        self.nodes: list[Node] = []
        self.derived: dict[tuple[str, str], str] = {}
        self.on_codes = False
        """Whether the rule works on quantised tensors as they are stored, and not on the reals that they stand for."""

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int = 0) -> Tensor:
        tensor = self.operator.inputs[index] if self.has(index) else None
        if tensor is None:
            raise ModelError(f"its input {index} is missing")
        return tensor

    def rank(self, index: int = 0) -> int:
        return len(self.tensor(index).shape)

    def x(self, index: int = 0) -> str:
        """An input's values."""
        tensor = self.tensor(index)
        quantization = tensor.quantization
        if quantization is None or self.on_codes:
            return tensor.name
        return self._derive(tensor.name, "real", lambda name: self._real(tensor, quantization, name))

    def xs(self) -> list[str]:
        return [self.x(index) for index in range(len(self.operator.inputs))]

    def optional(self, index: int) -> list[str]:
        """An input's values, or nothing if it is left out."""
        return [self.x(index)] if self.has(index) else []

    def ints(self, index: int) -> list[int]:
        """An operand that has to be constant."""
        if (value := self.draft.constants.get(self.tensor(index).name)) is None:
            raise UnsupportedError(f"its input {self.tensor(index).name!r} is not constant")
        return [int(item) for item in value.flat]

    def int64(self, index: int) -> Value:
        """An operand that holds sizes or positions, which may be computed, as a vector."""
        tensor = self.tensor(index)
        if tensor.name in self.draft.constants:
            return longs(self.ints(index))
        wide = self.cast(tensor.name, np.int64)
        return wide if len(tensor.shape) == 1 else self.emit("Reshape", wide, longs([-1]))

    def scalar(self, value: float) -> Array:
        """A constant of the type that the op computes in."""
        return np.array(value, np.float32 if self.result.quantization else self.result.dtype)

    def emit(self, op: str, *inputs: Value, **attributes: Any) -> str:
        return self.emit_many(op, 1, *inputs, **attributes)[0]

    def emit_many(self, op: str, count: int, *inputs: Value, **attributes: Any) -> tuple[str, ...]:
        outputs = tuple(self.draft.fresh(f"{self.result.name}/{op}") for _ in range(count))
        self._add(op, inputs, outputs, attributes)
        return outputs

    def cast(self, x: str, dtype: Any) -> str:
        return self.emit("Cast", x, to=element_code(np.dtype(dtype)))

    def permuted(self, x: str, axes: Sequence[int]) -> str:
        """`x` with its axes in another order. Weights are rearranged here and now."""

        def make(name: str) -> str:
            if x in self.draft.constants:
                return self.draft.constant(name, self.draft.constants[x].transpose(axes))
            return self._add("Transpose", [x], (self.draft.fresh(name),), {"perm": tuple(axes)})

        return self._derive(x, "nchw" if tuple(axes) == (0, 3, 1, 2) else "axes" + "".join(map(str, axes)), make)

    def nchw(self, index: int = 0) -> str:
        return self.permuted(self.x(index), (0, 3, 1, 2))

    def nhwc(self, y: str) -> str:
        return self.emit("Transpose", y, perm=(0, 2, 3, 1))

    def activated(self, y: str) -> str:
        """`y` after the op's fused activation."""
        code = self.option("FusedActivationFunction")
        if code == 4:
            return self.emit("Tanh", y)
        if code and code not in BOUNDS:
            raise UnsupportedError(f"fused activation {code}")
        return self.clamped(y, *BOUNDS[code]) if code else y

    def clamped(self, y: str, low: float, high: float) -> str:
        return self.emit("Relu", y) if high == np.inf else self.emit("Clip", y, self.scalar(low), self.scalar(high))

    def stored(self, y: str, tensor: Tensor) -> str:
        """`y` as the output `tensor` holds it."""
        if tensor.quantization is None or self.on_codes:
            return y
        return self.emit("QuantizeLinear", y, *_parameters(tensor, tensor.quantization), axis=tensor.quantization.axis)

    def _real(self, tensor: Tensor, quantization: Quantization, name: str) -> str:
        scale, zero = _parameters(tensor, quantization)
        if (codes := self.draft.constants.get(tensor.name)) is None:
            outputs = (self.draft.fresh(name),)
            return self._add("DequantizeLinear", [tensor.name, scale, zero], outputs, {"axis": quantization.axis})
        column = (-1, *[1] * (codes.ndim - quantization.axis - 1)) if scale.ndim else ()
        return self.draft.constant(
            name, (codes.astype(np.float32) - zero.reshape(column)).astype(np.float32) * scale.reshape(column)
        )

    def _derive(self, source: str, form: str, make: Callable[[str], str]) -> str:
        key = source, form
        if key not in self.derived:
            self.derived[key] = self.draft.derived.get(key) or make(f"{source}/{form}")
        return self.derived[key]

    def _add(self, op: str, inputs: Sequence[Value], outputs: tuple[str, ...], attributes: dict[str, Any]) -> str:
        names = tuple(x if isinstance(x, str) else self.draft.constant(f"{outputs[0]}/operand", x) for x in inputs)
        self.nodes.append(Node(outputs[0], op, names, outputs, attributes))
        return outputs[0]


Rule = Callable[[Call], str | Sequence[str]]


def longs(values: Any) -> Array:
    return np.array(values, np.int64)


def _parameters(tensor: Tensor, quantization: Quantization) -> tuple[Array, Array]:
    shape = (-1,) if len(quantization.scale) > 1 else ()
    scale, zero = np.array(quantization.scale, np.float32), np.array(quantization.zero_point, tensor.dtype)
    return scale.reshape(shape), zero.reshape(shape)
