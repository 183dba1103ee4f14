"""Scalars and vectors in generated code. Their operators write instructions."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from tractlab.device.cpu.builder import Builder


class Type(NamedTuple):
    """`kind` is NumPy's letter: `f`, `i`, `u` or `b`. One lane is a scalar."""

    kind: str
    bits: int
    lanes: int = 1

    @classmethod
    def of(cls, dtype: DTypeLike, lanes: int = 1) -> Type:
        dtype = np.dtype(dtype)
        return cls(dtype.kind if dtype.kind in "fi" else "u", 8 * dtype.itemsize, lanes)

    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell it."""
        return f"v{self.lanes}" * (self.lanes > 1) + f"{'f' if self.kind == 'f' else 'i'}{self.bits}"

    def __str__(self) -> str:
        return _spelled(self)

    def literal(self, number: float | Sequence[float]) -> str:
        if isinstance(number, Sequence):
            one = self.times(1)
            parts = [one.literal(entry) for entry in number]
            return parts[0] if self.lanes == 1 else "<" + ", ".join(f"{one} {part}" for part in parts) + ">"
        if self.lanes > 1:
            return f"splat ({self.times(1)} {self.times(1).literal(number)})"
        if self.kind != "f":
            return str(int(number))
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", np.dtype(f"f{self.bits // 8}").type(number)).hex()


@cache
def _spelled(type: Type) -> str:
    one = {16: "half", 32: "float", 64: "double"}[type.bits] if type.kind == "f" else f"i{type.bits}"
    return one if type.lanes == 1 else f"<{type.lanes} x {one}>"


INDEX, FLOAT, BOOL = Type("i", 64), Type("f", 32), Type("b", 1)

type Operand = Value | float
type Index = Value | int
"""An int64 scalar. What is known while the code is written stays a Python int."""


def _arithmetic(
    on_floats: str, signed: str, unsigned: str = "", *, neutral: int | None = None, flip: bool = False
) -> Any:
    def operator(self: Value, other: Operand) -> Value:
        if type(other) is int and other == neutral and self.type.kind != "f":
            return self
        left, right = self.builder.alike(other, self) if flip else self.builder.alike(self, other)
        op = on_floats if left.type.kind == "f" else signed if left.type.kind == "i" else unsigned or signed
        result = BOOL.times(left.lanes) if "cmp" in op else left.type
        return self.builder.pure(result, f"{op} {left}, {right.name}")

    return operator


class Value:
    """An SSA value. Python numbers and scalars mix freely with vectors. `//` and `%` take no negative operand."""

    __slots__ = ("builder", "name", "type")

    def __init__(self, builder: "Builder", type: Type, name: str) -> None:
        self.builder, self.type, self.name = builder, type, name

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth while the code is written; use Builder.when or select")

    __add__ = __radd__ = _arithmetic("fadd", "add", neutral=0)
    __sub__ = _arithmetic("fsub", "sub", neutral=0)
    __rsub__ = _arithmetic("fsub", "sub", flip=True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul", neutral=1)
    __truediv__ = _arithmetic("fdiv", "sdiv", "udiv")
    __rtruediv__ = _arithmetic("fdiv", "sdiv", "udiv", flip=True)
    __floordiv__ = _arithmetic("", "udiv", neutral=1)
    __mod__ = _arithmetic("", "urem")
    __and__ = __rand__ = _arithmetic("", "and")
    __or__ = __ror__ = _arithmetic("", "or")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl", neutral=0)
    __rshift__ = _arithmetic("", "ashr", "lshr", neutral=0)
    __lt__ = _arithmetic("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _arithmetic("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _arithmetic("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _arithmetic("fcmp oge", "icmp sge", "icmp uge")
    equals = _arithmetic("fcmp oeq", "icmp eq")
    differs = _arithmetic("fcmp une", "icmp ne")
    ordered = _arithmetic("fcmp ord", "")
    unordered = _arithmetic("fcmp uno", "")
    """Whether either operand is NaN."""

    def __neg__(self) -> Value:
        negated: Value = self.builder.pure(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self
        return negated

    def __invert__(self) -> Value:
        inverted: Value = self ^ (1 if self.type.kind == "b" else -1)
        return inverted

    def __abs__(self) -> Value:
        return self.builder.intrinsic("fabs", self)

    def lane(self, index: int) -> Value:
        if self.lanes == 1:
            return self
        return self.builder.pure(self.type.times(1), f"extractelement {self}, i32 {index}")

    def with_lane(self, index: int, scalar: Value) -> Value:
        if self.lanes == 1:
            return scalar
        return self.builder.pure(self.type, f"insertelement {self}, {scalar}, i32 {index}")

    def splat(self, lanes: int) -> Value:
        """A scalar in every lane."""
        return self if lanes == self.lanes else self.pick([0] * lanes)

    def pick(self, lanes: Sequence[int | None], other: Value | None = None) -> Value:
        """A shuffle. Numbers past this value's lanes pick from `other`, and None leaves a lane with any value."""
        if len(lanes) == self.lanes and all(lane in (at, None) for at, lane in enumerate(lanes)):
            return self
        if self.lanes == 1:
            pair = self.builder.poison(self.type.times(2)).with_lane(0, self)
            return (pair if other is None else pair.with_lane(1, other)).pick(lanes)
        if len(lanes) == 1:
            source, lane = divmod(lanes[0] or 0, self.lanes)
            return (other if source and other is not None else self).lane(lane)
        mask = ", ".join("i32 poison" if lane is None else f"i32 {lane}" for lane in lanes)
        second = self.builder.poison(self.type) if other is None else other
        shuffle = f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{mask}>"
        return self.builder.pure(self.type.times(len(lanes)), shuffle)

    def to(self, dtype: DTypeLike | Type) -> Value:
        """The same numbers in another type. Floats become integers by truncation."""
        old, new = self.type, (dtype if isinstance(dtype, Type) else Type.of(dtype)).times(self.lanes)
        if (old.kind == "f") != (new.kind == "f"):
            op = ("fptosi" if new.kind == "i" else "fptoui") if old.kind == "f" else "uitofp"
            op = "sitofp" if old.kind == "i" else op
        elif old.bits == new.bits:
            return Value(self.builder, new, self.name)
        elif old.kind == "f":
            op = "fpext" if new.bits > old.bits else "fptrunc"
        else:
            op = "trunc" if new.bits < old.bits else "sext" if old.kind == "i" else "zext"
        return self.builder.pure(new, f"{op} {self} to {new}")

    def view(self, dtype: DTypeLike | Type) -> Value:
        """The same bits as another type, with as many lanes as they fill."""
        new = dtype if isinstance(dtype, Type) else Type.of(dtype)
        new = new.times(self.type.bits * self.lanes // new.bits)
        return self if new == self.type else self.builder.pure(new, f"bitcast {self} to {new}")
