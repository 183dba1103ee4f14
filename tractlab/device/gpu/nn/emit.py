"""The defines and buffers that kernels/nn/layout.h and kernels/nn/emit.h expect."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tractlab.core.view import View, merge_axes
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose, flat_threadgroups, given_or_flat
from tractlab.device.gpu.launch import Define, Operand, Scratch, Space, Table, Triple, halvings, widest_vector
from tractlab.tasks.formula import IDENTITY, Formula

FOLDER = "nn/"

Bound = Operand | Scratch | Table


def real_type(*views: View) -> np.dtype[Any]:
    """The type that a kernel over these views computes in."""
    return np.result_type(np.float32, *(view.dtype for view in views))


def part_of(view: View, axes: slice) -> View:
    """Some of a view's axes."""
    return replace(view, shape=view.shape[axes], strides=view.strides[axes])


def layout(name: str, view: View) -> dict[str, Define]:
    """What `OFFSET` needs to find a position counted flat over a view."""
    (merged,) = merge_axes([view])
    sizes, strides = (merged.shape, merged.strides) if merged.size > 1 else ((1,), (0,))
    return {f"{name}_rank": len(sizes), f"{name}_sizes": sizes, f"{name}_strides": strides}


def gathered(name: str, view: View, y: View, vector: int) -> dict[str, Define]:
    """What `GATHER` needs to read along a view's last axis, in a kernel that writes `y` in vectors."""
    return {f"{name}_step": view.strides[-1], f"{name}_whole": widest_vector([view, y], -1) >= vector}


@dataclass(frozen=True)
class Output:
    """`y = formula(...)`, where every view has one shape: its last axis the columns, and the others the rows."""

    target: Bound
    y: View
    formula: Formula = IDENTITY
    operands: Mapping[int, tuple[Bound, View]] = field(default_factory=dict)
    """By their position among the formula's arguments. The kernel supplies a first argument that is missing."""

    @property
    def vector(self) -> int:
        return widest_vector([self.y], -1)

    @property
    def buffers(self) -> dict[str, Bound]:
        return {f"operand{position}": bound for position, (bound, _) in self.operands.items()} | {"y": self.target}

    def defines(self, vector: int) -> dict[str, Define]:
        defines: dict[str, Define] = {
            "VECTOR": vector,
            "COLUMNS": self.y.shape[-1],
            "ARGUMENTS": 1 + max(self.operands, default=0),
            "EACH_OPERAND(use)": " ".join(f"use(operand{position}, {position})" for position in self.operands),
            "formula": self.formula,
            "y_step": self.y.strides[-1],
            **layout("y", part_of(self.y, slice(-1))),
        }
        for position, (_, view) in self.operands.items():
            name = f"operand{position}"
            defines |= layout(name, part_of(view, slice(-1))) | gathered(name, view, self.y, vector)
        return defines


def flat_space(widest: int, limits: Limits) -> Space:
    """The knobs of a kernel whose threads each write one vector and never meet."""
    return {"strategy": ["direct"], "threadgroup": flat_threadgroups(limits), "vector": halvings(widest)}


def flat_knobs(space: Space, given: Knobs, limits: Limits) -> Knobs:
    return {
        "strategy": choose(given, "strategy", space["strategy"], "direct"),
        "threadgroup": given_or_flat(given, 128, limits),
        "vector": choose(given, "vector", space["vector"], space["vector"][-1]),
    }


def flat(threadgroup: Triple) -> Triple:
    return math.prod(threadgroup), 1, 1
