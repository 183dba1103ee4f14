"""The ways to cut a matrix product into tiles for kernels/nn/tiled.c, and what each is expected to cost."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import Space, ceil_div

AMPERE = 80
"""The first CUDA architecture with asynchronous copies and the matrix instructions of kernels/nn/matrix.h."""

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
    """The terms that one copy moves."""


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
        return self.y * self.z * self.pitches(cell)[2] * max(4, cell)

    def pass_rows(self, cell: int, limits: Limits) -> Whole:
        """How many rows of its sums a thread hands over at once: as few passes as fit, evenly filled."""
        room = np.maximum(self.stages * self.stage_bytes(cell), np.minimum(limits.shared_bytes, 160 * self.threads))
        return ceil_div(self.rows, ceil_div(self.rows, np.maximum(1, room // self.row_bytes(cell))))

    def steps(self, terms: int) -> Whole:
        return ceil_div(terms, self.block[2] * self.parts)

    def select(self, which: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))


def space(cell: int, limits: Limits) -> Space:
    shapes = itertools.product((4, 8, 16), (8, 16, 32), (1, 2, 4, 8, 16))
    tensor = cell == 2
    return {
        "threadgroup": [(x, y, z) for x, y, z in shapes if x * y * z <= min(512, limits.max_threads)],
        "outputs": list(itertools.product((2, 4, 8) if tensor else (1, 2, 4, 7, 8), (4, 8, 12))),
        "depth": (16, 32, 64) if tensor else (8, 16, 32),
        "stages": (2, 3, 4) if limits.cuda_arch >= AMPERE else (2,),
        "parts": (1, 2, 3, 4, 6, 8, 12, 16, 32),
    }


def complete(sizes: Sizes, given: Knobs, limits: Limits) -> Knobs:
    """The cheapest tiling that agrees with the given knobs."""
    allowed = space(sizes.cell, limits)
    fixed = tuple((name, choose(given, name, values, None)) for name, values in allowed.items() if name in given)
    return _cheapest(sizes, fixed, limits).knobs


@lru_cache(1024)
def _cheapest(sizes: Sizes, fixed: Sequence[tuple[str, Any]], limits: Limits) -> Tiling:
    tilings = candidates(sizes.cell, limits)
    for name, value in fixed:
        agrees = value == np.atleast_2d(tilings.knobs[name]).T
        tilings = tilings.select(agrees.all(axis=1))
    if not tilings.x.size:
        wanted = ", ".join(f"{name}={value}" for name, value in fixed)
        raise ArgumentError(f"tiles with {wanted} need more threadgroup memory or registers than there are")
    best = tilings.select(np.argmin(cycles(tilings, sizes, limits)))
    return Tiling(*(int(getattr(best, field.name)) for field in fields(best)))


@cache
def candidates(cell: int, limits: Limits) -> Tiling:
    """Every tiling that fits the device."""
    tables = [np.array(values, float).reshape(len(values), -1) for values in space(cell, limits).values()]
    picks = np.indices([len(table) for table in tables]).reshape(len(tables), -1)
    tilings = Tiling(*(column for table, pick in zip(tables, picks) for column in table[pick].T))
    shared = np.maximum(tilings.stages * tilings.stage_bytes(cell), tilings.row_bytes(cell))
    registers = _registers(tilings, cell)
    return tilings.select((shared <= limits.shared_bytes) & (registers <= np.minimum(255, 65536 / tilings.threads)))


def _registers(tilings: Tiling, cell: int) -> Whole:
    return (tilings.rows * (tilings.columns + 4) + 2 * tilings.columns) * max(1, cell // 4) + 30


def cycles(tilings: Tiling, sizes: Sizes, limits: Limits) -> Whole:
    """The clock cycles that the busiest compute unit is expected to take."""
    rows, columns, terms = tilings.block
    blocks = sizes.groups * np.ceil(sizes.rows / rows) * np.ceil(sizes.columns / columns) * tilings.parts
    load = np.maximum(1, np.ceil(blocks / limits.compute_units))
    steps, warps = np.ceil(sizes.terms / (terms * tilings.parts)), tilings.threads / 32
    resident = np.minimum(load, np.floor(65536 / (tilings.threads * _registers(tilings, sizes.cell))))
    resident = np.minimum(resident, np.floor(220000 / (tilings.stages * tilings.stage_bytes(sizes.cell) + 1024)))
    copies = (rows / sizes.x_vector + columns * sizes.cell / 16) * terms / 32
    reads = warps * tilings.depth * (tilings.rows + tilings.columns) / 4
    products = rows * columns * terms / (128 if sizes.cell > 2 else 1400)
    issue = (products + reads / 4 + 3 * copies + 8 * warps) * (1 + 2 / (resident * warps))
    issue = issue * np.maximum(1, 4 / (resident * warps))
    busy = np.maximum(np.maximum(issue, 2 * reads + 4 * copies), (rows + columns) * terms * sizes.cell / 32)
    step = np.maximum(busy * resident, 700 / (tilings.stages - 1))
    ending = 1500 + resident * rows * columns * (tilings.z + 2) / 16
    split = (tilings.parts > 1) * (3500 + tilings.parts * sizes.groups * sizes.rows * sizes.columns / 300)
    return load / resident * (steps * step + ending) + split
