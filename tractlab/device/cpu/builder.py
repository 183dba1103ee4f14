"""Writes LLVM IR as text, so that a kernel reads like the loop nest it is.

    with b.loop(0, n, lanes) as i:
        (y + i).store(b.fma((x + i).load(lanes), 2.0, 1.0))

A value may be used only inside the `with` block that made it; a `Variable` carries one out. Equal pure instructions are
written once. The optimiser does not unroll or vectorise, so the code that is written is the code that runs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.view import Array
from tractlab.device.cpu.memory import Pointer, Variable
from tractlab.device.cpu.target import Target
from tractlab.device.cpu.values import BOOL, FLOAT, INDEX, Index, Operand, Type, Value


class Builder:
    """One module of functions."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._globals: dict[str, str] = {}
        self._functions: list[str] = []
        self._lines: list[str] = []
        self._stack: list[str] = []
        self._known: dict[str, str] = {}
        self._count = 0

    def __str__(self) -> str:
        return "\n".join([f'target triple = "{self.target.triple}"', *self._globals.values(), *self._functions, ""])

    # Instructions

    def write(self, instruction: str) -> None:
        self._lines.append(instruction)

    def effect(self, type: Type, instruction: str) -> Value:
        """The result of an instruction that reads or writes memory."""
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def pure(self, type: Type, instruction: str) -> Value:
        """The result of an instruction that depends on its operands alone."""
        if instruction not in self._known:
            self._known[instruction] = self.effect(type, instruction).name
        return Value(self, type, self._known[instruction])

    def call(self, function: str | Pointer, result: Type | None, *arguments: object) -> Value:
        """Call an intrinsic, a function of this module or an address, with values, pointers or typed literals."""
        texts = [str(argument) for argument in arguments]
        name = function.name if isinstance(function, Pointer) else f"@{function}"
        if name.startswith("@llvm.") and name not in self._globals:
            types = (a.type if isinstance(a, Value) else text.split()[0] for a, text in zip(arguments, texts))
            self._globals[name] = f"declare {result or 'void'} {name}({', '.join(map(str, types))})"
        if result is None:
            self.write(f"call void {name}({', '.join(texts)})")
            return self.poison(INDEX)
        return self.effect(result, f"call {result} {name}({', '.join(texts)})")

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """An elementwise intrinsic whose operands and result share a type: `sqrt`, `floor`, `copysign`, `pow`."""
        values = self.alike(*operands)
        return self.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)

    def outlined(self, name: str, formula: Callable[[Value], Value], operand: Value) -> Value:
        """`formula(operand)`, of the same type, through a function that is written only once for each name."""
        name = f"{name}.{operand.type.suffix}"
        if name not in self._globals:
            self._globals[name] = ""
            with self._body(f"internal {operand.type} @{name}({operand.type} %a0)"):
                self.write(f"ret {formula(Value(self, operand.type, '%a0'))}")
        return self.call(name, operand.type, operand)

    # Values

    def constant(self, number: float | Sequence[float], type: Type) -> Value:
        """One number in every lane, or a number per lane."""
        return Value(self, type, type.literal(number))

    def poison(self, type: Type) -> Value:
        return Value(self, type, "poison")

    def lift(self, operand: Operand, type: Type | None = None) -> Value:
        """A number or value with the lanes of `type`. With no type, an int is an index and a float is a float32."""
        if isinstance(operand, Value):
            return operand.splat(type.lanes) if type else operand
        return self.constant(operand, type or (FLOAT if isinstance(operand, float) else INDEX))

    def alike(self, *operands: Operand) -> list[Value]:
        """The operands in the type of the widest value among them."""
        type = None
        for operand in operands:
            if isinstance(operand, Value) and (type is None or operand.type.lanes > type.lanes):
                type = operand.type
        return [self.lift(operand, type) for operand in operands]

    def mask(self, chosen: Sequence[int], lanes: int) -> Value:
        return self.constant([lane in chosen for lane in range(lanes)], BOOL.times(lanes))

    def first_lanes(self, count: Index, lanes: int) -> Value:
        """A mask of the first `count` lanes."""
        if not isinstance(count, Value):
            return self.mask(range(count), lanes)
        mask: Value = self.constant(range(lanes), Type("i", 32, lanes)) < self.minimum(count, lanes).to(np.int32)
        return mask

    def select(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        first, second = (v.splat(max(v.lanes, condition.lanes)) for v in self.alike(then, otherwise))
        return self.pure(first.type, f"select {condition}, {first}, {second}")

    def fma(self, a: Operand, b: Operand, addend: Operand) -> Value:
        """`a * b + addend`, in one instruction where there is one."""
        return self.intrinsic("fmuladd", a, b, addend)

    def maximum(self, a: Operand, b: Operand) -> Any:
        """Of two Python ints, a Python int. Floats give NaN if `b` is NaN, and off x86 also if `a` is."""
        return self._extreme("max", a, b)

    def minimum(self, a: Operand, b: Operand) -> Any:
        """The mirror of `maximum`."""
        return self._extreme("min", a, b)

    def _extreme(self, which: str, a: Operand, b: Operand) -> Operand:
        if not isinstance(a, Value) and not isinstance(b, Value):
            return max(a, b) if which == "max" else min(a, b)
        a, b = self.alike(a, b)
        if a.type.kind == "f" and not self.target.x86:
            return self.intrinsic(f"{which}imum", a, b)
        return self.select(a > b if which == "max" else a < b, a, b)

    def reduce(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Fold the lanes, a power of two of them, into a scalar."""
        while (lanes := vector.lanes) > 1:
            vector = combine(vector.pick(range(lanes // 2)), vector.pick(range(lanes // 2, lanes)))
        return vector

    def opaque(self, index: Index) -> Index:
        """The same index, hidden from LLVM's search for better loop counters, which is slow with many addresses."""
        return self.pure(INDEX, f'call i64 asm "", "=r,0"({index}) memory(none)') if isinstance(index, Value) else index

    def unravel(self, index: Index, sizes: Sequence[int]) -> list[Index]:
        """The row-major coordinates of `index` in a grid of these sizes."""
        coordinates: list[Index] = []
        for axis, size in reversed(list(enumerate(sizes))):
            outermost = all(n == 1 for n in sizes[:axis])
            coordinates.append(0 if size == 1 else index if outermost else index % size)
            index = index if outermost else index // size
        return coordinates[::-1]

    def tile_start(self, index: Index, size: int, total: int) -> Index:
        """Where a tile of `size` starts. The last is drawn back to end at `total`, and redoes part of another."""
        start: Index = self.minimum(index * size, total - size) if total % size else index * size
        return start

    # Memory

    def variable(self, initial: Operand, type: Type | None = None) -> Variable:
        return Variable(self.lift(initial, type))

    def reserve(self, type: str) -> str:
        """The name of a new stack slot."""
        name = self._fresh("%s")
        self._stack.append(f"{name} = alloca {type}")
        return name

    def stack(self, dtype: DTypeLike, count: int) -> Pointer:
        """A buffer aligned to 64 bytes. Keep a function's total under 4 kB, past which Windows needs a stack probe."""
        return Pointer(self, dtype, self.reserve(f"[{count * np.dtype(dtype).itemsize} x i8], align 64"))

    def table(self, array: Array) -> Pointer:
        """A small constant array inside the code."""
        data = "\\" + array.tobytes().hex("\\") if array.size else ""
        if data not in self._globals:
            self._globals[data] = f'{self._fresh("@t")} = private constant [{array.nbytes} x i8] c"{data}", align 64'
        return Pointer(self, array.dtype, self._globals[data].partition(" ")[0])

    def fence(self) -> None:
        """Make streamed stores visible to other threads before anything that follows."""
        if self.target.x86:
            self.call("llvm.x86.sse.sfence", None)
        else:
            self.write("fence seq_cst")

    def pointer(self, address: Value, dtype: DTypeLike) -> Pointer:
        return Pointer(self, dtype, self.pure(INDEX, f"inttoptr {address} to ptr").name)

    # Control

    @contextmanager
    def function(self, name: str, *parameters: DTypeLike | Type) -> Iterator[list[Any]]:
        """A function that returns nothing. A `Type` is a value parameter, and a dtype is a pointer to it."""
        arguments = [
            Value(self, kind, f"%a{i}") if isinstance(kind, Type) else Pointer(self, kind, f"%a{i}")
            for i, kind in enumerate(parameters)
        ]
        with self._body(f"void @{name}({', '.join(map(str, arguments))})"):
            yield arguments
            self.write("ret void")

    @contextmanager
    def _body(self, head: str) -> Iterator[None]:
        outer = self._lines, self._stack, self._known
        self._lines, self._stack, self._known = [], [], {}
        yield
        self._functions.append("\n  ".join([f"define {head} nounwind {{", *self._stack, *self._lines]) + "\n}")
        self._lines, self._stack, self._known = outer

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """`for i in range(start, stop, step)` with a positive step. One known turn gives a Python int and no loop."""
        if not isinstance(start, Value) and not isinstance(stop, Value) and start < stop <= start + step:
            yield start
            return
        counter = self.variable(start)
        with self.when(self.lift(start) < stop), self.repeat() as leave:
            index = counter.get()
            yield index
            following = self.pure(INDEX, f"add nsw {index}, {step}")
            counter.set(following)
            leave(following >= stop)

    def block(self, index: Index, size: int, total: int) -> AbstractContextManager[Index]:
        """A loop over one block of `range(total)`, cut into blocks of `size`."""
        if size == 1:
            return nullcontext(index)
        return self.loop(index * size, self.minimum(index * size + size, total))

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. It gives a function that leaves the loop if a condition holds."""
        top, end = self._fresh("top"), self._fresh("end")

        def leave(condition: Value) -> None:
            stay = self._fresh("stay")
            self.write(f"br {condition}, label %{end}, label %{stay}\n{stay}:")

        self.write(f"br label %{top}\n{top}:")
        with self._scope():
            yield leave
        self.write(f"br label %{top}\n{end}:")

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        then, end = self._fresh("then"), self._fresh("end")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' * rarely
        self.write(f"br {condition}, label %{then}, label %{end}{weights}\n{then}:")
        with self._scope():
            yield
        self.write(f"br label %{end}\n{end}:")

    def branch(self, condition: Value | bool) -> Iterator[bool]:
        """`for taken in b.branch(condition)` writes its body for both outcomes, or once for a Python bool."""
        if not isinstance(condition, Value):
            yield condition
            return
        then, otherwise, end = self._fresh("then"), self._fresh("else"), self._fresh("end")
        self.write(f"br {condition}, label %{then}, label %{otherwise}\n{then}:")
        for taken, following in ((True, otherwise), (False, end)):
            with self._scope():
                yield taken
            self.write(f"br label %{end}\n{following}:")

    @contextmanager
    def _scope(self) -> Iterator[None]:
        known = len(self._known)
        yield
        while len(self._known) > known:
            self._known.popitem()

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"
