"""The ways to cut a matrix product into tiles for kernels/nn/tiled.c."""

import itertools
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import AMPERE, Limits
from tractlab.device.gpu.launch import Space, ceil_div

_REGISTERS = 65536
"""Of one compute unit, which has four schedulers with a quarter each."""
_UNIT_SHARED = 4.6
"""A compute unit's threadgroup memory, in units of the most that one threadgroup may have."""

Whole = Any
"""An int, or an array with one per candidate."""


class Sizes(NamedTuple):
    """All that the choice of tiles depends on: `groups` products of rows x terms by terms x columns."""

    groups: int
    rows: int
    columns: int
    terms: int
    cell: int
    """The bytes of a staged element. Halves are staged only for tensor cores."""
    x_vector: int
    w_vector: int
    """The terms of x, and the columns of w, that one copy moves."""


@dataclass(frozen=True)
class Tiling:
    """A threadgroup of x, y and z threads, each with `rows` x `columns` sums, and `depth` terms per step."""

    x: Whole
    y: Whole
    z: Whole
    rows: Whole
    columns: Whole
    depth: Whole
    stages: Whole
    parts: Whole

    @classmethod
    def of(cls, knobs: Knobs) -> Self:
        (x, y, z), (rows, columns) = knobs["threadgroup"], knobs["outputs"]
        return cls(x, y, z, rows, columns, knobs["depth"], knobs["stages"], knobs["parts"])

    @property
    def knobs(self) -> dict[str, Any]:
        shapes = {"threadgroup": (self.x, self.y, self.z), "outputs": (self.rows, self.columns)}
        return {**shapes, "depth": self.depth, "stages": self.stages, "parts": self.parts}

    @property
    def threads(self) -> Whole:
        return self.x * self.y * self.z

    @property
    def block(self) -> tuple[Whole, Whole, Whole]:
        """The rows, columns and terms of one step of a threadgroup."""
        return self.y * self.rows, self.x * self.columns, self.z * self.depth

    def pitches(self, cell: int) -> tuple[Whole, Whole, Whole]:
        """The row lengths of x's tile, w's tile and the sums, padded to spread a column over the memory banks."""
        _, columns, terms = self.block
        return terms + 16 // cell, columns + 8 * (cell == 2), columns + 4 + 4 * (cell == 2)

    def stage_bytes(self, cell: int) -> Whole:
        (rows, _, terms), (a_pitch, b_pitch, _) = self.block, self.pitches(cell)
        return (rows * a_pitch + terms * b_pitch) * cell

    def row_bytes(self, cell: int) -> Whole:
        """The threadgroup memory for one row of every thread's sums."""
        return self.y * self.z * self.pitches(cell)[2] * np.maximum(4, cell)

    def pass_rows(self, cell: int, limits: Limits) -> Whole:
        """How many rows of its sums a thread hands over at once: as few passes as fit, evenly filled."""
        room = np.maximum(self.stages * self.stage_bytes(cell), np.minimum(limits.shared_bytes, 160 * self.threads))
        return ceil_div(self.rows, ceil_div(self.rows, np.maximum(1, room // self.row_bytes(cell))))

    def steps(self, terms: int) -> Whole:
        return ceil_div(terms, self.block[2] * self.parts)

    def load(self, sizes: Sizes, limits: Limits) -> Whole:
        """The threadgroups per compute unit, on average."""
        rows, columns, _ = self.block
        blocks = sizes.groups * np.ceil(sizes.rows / rows) * np.ceil(sizes.columns / columns) * self.parts
        return np.maximum(1, blocks) / limits.compute_units

    def registers(self, cell: Whole, x_vector: Whole) -> Whole:
        """What a thread needs for its sums, its operands and the positions of the rows that it stages."""
        rows, _, terms = self.block
        staged = np.ceil(rows * np.minimum(terms / x_vector, np.where(x_vector > 1, terms, 4)) / self.threads)
        return (self.rows * (self.columns + 3) + self.columns) * np.maximum(1, cell // 4) + 3 * staged + 26

    def resident(self, sizes: Sizes, limits: Limits) -> Whole:
        """How many threadgroups a compute unit runs at once. The compiler is told to leave room for that many."""
        registers = 8 * np.ceil(self.registers(sizes.cell, sizes.x_vector) / 8)
        by_registers = 4 * np.floor(_REGISTERS / 128 / registers) * 32 / self.threads
        by_memory = _UNIT_SHARED * limits.shared_bytes / (self.stages * self.stage_bytes(sizes.cell) + 1024)
        room = np.minimum(np.floor(np.minimum(by_registers, by_memory)), np.minimum(16, 1024 // self.threads))
        return np.maximum(1, np.minimum(room, np.ceil(self.load(sizes, limits))))

    def select(self, which: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))

    def pick(self, index: int) -> Self:
        return type(self)(*(int(getattr(self, field.name)[index]) for field in fields(self)))


def space(cell: int, limits: Limits) -> Space:
    shapes = itertools.product((4, 8, 16), (8, 16, 32), (1, 2, 4, 8))
    tensor, overlapped = cell == 2, limits.cuda_arch >= AMPERE
    outputs = itertools.product(*(((2, 4, 8), (4, 8, 12, 16)) if tensor else ((1, 2, 4, 7, 8), (4, 8, 12))))
    return {
        "threadgroup": [(x, y, z) for x, y, z in shapes if x * y * z <= min(256, limits.max_threads)],
        # Copies that block are hidden only by other threads, so there must be registers left for many.
        "outputs": [(rows, columns) for rows, columns in outputs if overlapped or rows * columns <= 32],
        "depth": (16, 32, 64) if tensor else (8, 16, 32),
        "stages": (2, 3, 4) if overlapped else (2,),
        "parts": (1, 2, 3, 4, 6, 8, 12, 16, 32),
    }


@cache
def candidates(cell: int, limits: Limits) -> Tiling:
    """Every tiling that fits the device."""
    tables = [np.array(values, float).reshape(len(values), -1) for values in space(cell, limits).values()]
    picks = np.indices([len(table) for table in tables]).reshape(len(tables), -1)
    tilings = Tiling(*(column for table, pick in zip(tables, picks) for column in table[pick].T))
    shared = np.maximum(tilings.stages * tilings.stage_bytes(cell), tilings.row_bytes(cell))
    registers = tilings.registers(cell, 16 // cell)
    return tilings.select(
        (shared <= limits.shared_bytes) & (registers <= np.minimum(255, _REGISTERS / tilings.threads))
    )
