"""Typed pointers and mutable variables in generated code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from tractlab.device.cpu import half
from tractlab.device.cpu.values import BOOL, INDEX, Index, Operand, Type, Value

if TYPE_CHECKING:
    from tractlab.device.cpu.builder import Builder


def offset(position: Sequence[Index], strides: Sequence[int]) -> Index:
    """How many elements from the origin a position lies."""
    return sum(index * stride for index, stride in zip(position, strides))


class Pointer:
    """An address of `dtype` elements. `pointer + n` counts in elements. No more than their own alignment is assumed.

    float16 is only a storage type: loads give float32, and stores round to it.
    """

    __slots__ = ("builder", "dtype", "element", "name")

    def __init__(self, builder: "Builder", dtype: DTypeLike, name: str) -> None:
        self.builder, self.dtype, self.name = builder, np.dtype(dtype), name
        self.element = Type("u", 16) if self.dtype == np.float16 else Type.of(self.dtype)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, Value):
            step = str(offset)
        elif offset:
            step = f"i64 {offset}"
        else:
            return self
        return self._derived(f"getelementptr {self.element}, {self}, {step}")

    def view(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.builder, dtype, self.name)

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        """`other` where the condition holds, else this one."""
        return self._derived(f"select {condition}, {other}, {self}")

    def follow(self, dtype: DTypeLike) -> Pointer:
        """The pointer that is stored here."""
        return Pointer(self.builder, dtype, self.builder.effect(INDEX, f"load ptr, {self}").name)

    @property
    def address(self) -> Value:
        return self.builder.pure(INDEX, f"ptrtoint {self} to i64")

    def load(self, lanes: int = 1, count: Index | None = None, stride: Index = 1) -> Value:
        """`lanes` elements, `stride` apart. With `count`, only the first so many are touched and the rest are zero.

        A `count` that is only known at run time is slow without AVX, and needs a `stride` of 1.
        """
        b, type = self.builder, self.element.times(lanes)
        count = lanes if count is None else count
        if isinstance(count, Value) or (count < lanes and stride == 1 and b.target.masks):
            return self.load_where(b.first_lanes(count, lanes))
        if stride == 0:
            return self.load().splat(lanes)
        if stride in (1, -1) and count:
            part = self.element.times(count)
            bits = b.effect(part, f"load {part}, {self + min(0, stride * (count - 1))}, align {self.dtype.itemsize}")
            bits = bits.pick([*range(count)[::stride], *[count] * (lanes - count)], b.constant(0, part))
        else:
            bits = b.constant(0, type)
            for lane in range(count):
                one = f"load {self.element}, {self + lane * stride}, align {self.dtype.itemsize}"
                bits = bits.with_lane(lane, b.effect(self.element, one))
        return self._decoded(bits)

    def store(self, value: Value, count: Index | None = None, stride: Index = 1) -> None:
        """Write the lanes of `value`, or the first `count` of them, converted to this pointer's type."""
        b = self.builder
        count = value.lanes if count is None else count
        # A power of two needs no mask. LLVM also writes too many bytes for a truncated value with one lane masked in.
        masked = b.target.masks and stride == 1
        if isinstance(count, Value) or (masked and count < value.lanes and count.bit_count() > 1):
            self.store_where(value, b.first_lanes(count, value.lanes))
        elif stride == 1 and count:
            b.write(f"store {self._encoded(value).pick(range(count))}, {self}, align {self.dtype.itemsize}")
        else:
            bits = self._encoded(value)
            for lane in range(count):
                b.write(f"store {bits.lane(lane)}, {self + lane * stride}, align {self.dtype.itemsize}")

    def stream(self, value: Value) -> None:
        """Store past the caches, to an address aligned to the whole vector. `Builder.fence` must follow."""
        bits = self._encoded(value)
        self.builder.write(f"store {bits}, {self}, align {bits.lanes * self.dtype.itemsize}, !nontemporal !{{i32 1}}")

    def load_where(self, mask: Value, fill: Operand = 0) -> Value:
        """The elements whose lane of `mask` is set, and `fill` in the others, whose memory is not touched."""
        b, type = self.builder, self.element.times(mask.lanes)
        name = f"llvm.masked.load.{type.suffix}.p0"
        loaded = self._decoded(b.call(name, type, self, f"i32 {self.dtype.itemsize}", mask, b.constant(0, type)))
        return loaded if isinstance(fill, int) and fill == 0 else b.select(mask, loaded, fill)

    def store_where(self, value: Value, mask: Value) -> None:
        bits = self._encoded(value)
        self.builder.call(
            f"llvm.masked.store.{bits.type.suffix}.p0", None, bits, self, f"i32 {self.dtype.itemsize}", mask
        )

    def prefetch(self, *, write: bool = False, level: int = 1) -> None:
        """Ask for this address's line in the cache of that level. It need not be valid."""
        self.builder.call("llvm.prefetch.p0", None, self, f"i32 {write:d}", f"i32 {4 - level}", "i32 1")

    def atomic(self, op: str, operand: Index) -> Value:
        """LLVM's `atomicrmw`, such as `add` or `xchg`. It returns the value from before."""
        value = self.builder.lift(operand, self.element)
        return self.builder.effect(self.element, f"atomicrmw {op} {self}, {value} seq_cst")

    def atomic_load(self) -> Value:
        return self.builder.effect(self.element, f"load atomic {self.element}, {self} seq_cst, align 8")

    def publish(self, value: Value) -> None:
        """An atomic store. A thread that sees it also sees all that this one wrote before."""
        self.builder.write(f"store atomic {value}, {self} release, align 8")

    def exchange_if(self, expected: Index, new: Index) -> Value:
        """Compare and swap. It returns whether it swapped."""
        b = self.builder
        pair = b.effect(BOOL, f"cmpxchg {self}, {b.lift(expected)}, {b.lift(new)} seq_cst seq_cst")
        return b.pure(BOOL, f"extractvalue {{i64, i1}} {pair.name}, 1")

    def _derived(self, instruction: str) -> Pointer:
        return Pointer(self.builder, self.dtype, self.builder.pure(INDEX, instruction).name)

    def _decoded(self, bits: Value) -> Value:
        return half.widen(bits) if self.dtype == np.float16 else bits

    def _encoded(self, value: Value) -> Value:
        return half.narrow(value) if self.dtype == np.float16 else value.to(self.element)


class Variable:
    """A value that loops and branches may change. It lives in a register."""

    __slots__ = ("_builder", "_slot", "_type")

    def __init__(self, initial: Value) -> None:
        self._builder, self._type = initial.builder, initial.type
        self._slot = initial.builder.reserve(str(initial.type))
        self.set(initial)

    def get(self) -> Value:
        return self._builder.effect(self._type, f"load {self._type}, ptr {self._slot}")

    def set(self, value: Operand) -> None:
        self._builder.write(f"store {self._builder.lift(value, self._type)}, ptr {self._slot}")
