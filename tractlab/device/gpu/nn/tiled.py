"""Launches of the tiled product behind convolution and MatMul."""

import math
from dataclasses import dataclass

import numpy as np

from tractlab.core.view import ALIGN, View
from tractlab.core.window import Window
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import AMPERE, Limits
from tractlab.device.gpu.launch import Define, Launch, Operand, Scratch, Shared, ceil_div, widest_vector
from tractlab.device.gpu.nn.emit import Bound, Output, layout, part_of, real_type
from tractlab.device.gpu.nn.tiling import Sizes, Tiling
from tractlab.device.gpu.source import NARROW_REACH

_FINISH_THREADS = 128
_CACHE_SHARE = 96 * 1024
"""Per compute unit, the bytes of weights that the shared cache can be trusted to hold until they are read."""


@dataclass(frozen=True)
class Product:
    """A product per group, whose left matrix is gathered from the task's first input."""

    x: View
    """Axes that count the groups and rows, then three for the terms: kernel row, kernel column and channel."""
    origin: int
    """The offset of `x` in the input, which is negative under padding."""
    window: Window
    weights: Bound
    w: View
    """Axes that count the groups, then terms and columns. It may have spare columns."""
    output: Output

    def sizes(self, limits: Limits) -> Sizes:
        groups, y = math.prod(self.w.shape[:-2]), self.output.y
        halves = limits.cuda_arch >= AMPERE and self.w.dtype == y.dtype == np.float16
        cell = 2 if halves else real_type(self.x, self.w, y).itemsize
        rows = math.prod(y.shape[:-1]) // max(1, groups)
        vectors = widest_vector([self.x], -1), widest_vector([self.w], -1)
        return Sizes(groups, rows, y.shape[-1], self.w.shape[-2], cell, *vectors)


def window_defines(window: Window) -> dict[str, Define]:
    defines: dict[str, Define] = {}
    for name, axis in zip(("HEIGHT", "WIDTH"), window):
        values = {"IN": axis.size, "OUT": axis.out, "KERNEL": axis.kernel, "STRIDE": axis.stride, "PAD": axis.before}
        values |= {"DILATION": axis.dilation, "PADDED": len(axis.interior) < axis.out}
        defines |= {f"{prefix}_{name}": value for prefix, value in values.items()}
    return defines


def launches(product: Product, knobs: Knobs, limits: Limits) -> list[Launch]:
    output, parts = product.output, knobs["parts"]
    if parts == 1:
        return [_multiply(product, output, Tiling.of(knobs), limits)]
    partial = View.dense(real_type(product.x, product.w, output.y), (parts, *output.y.shape))
    scratch = Scratch(partial.dtype, partial.size)
    vector = min(output.vector, ALIGN // partial.dtype.itemsize)
    finish = Launch(
        "nn/elementwise.c",
        (output.y.size // vector, 1, 1),
        (min(_FINISH_THREADS, limits.max_threads), 1, 1),
        {"partial": scratch, **output.buffers},
        {"PARTS": parts, **output.defines(vector)},
    )
    return [_multiply(product, Output(scratch, partial), Tiling.of(knobs), limits), finish]


def _multiply(product: Product, output: Output, tiling: Tiling, limits: Limits) -> Launch:
    sizes, x, w = product.sizes(limits), product.x, product.w
    (rows, columns, terms), steps = tiling.block, tiling.steps(sizes.terms)
    staged = min(tiling.stages, steps) * tiling.stage_bytes(sizes.cell)
    pass_rows = int(tiling.pass_rows(sizes.cell, limits))
    asynchronous = limits.cuda_arch >= AMPERE
    # Threads lie along the terms where those are contiguous, and mostly down the rows where they are not.
    across = math.gcd(terms // sizes.x_vector, tiling.threads)
    while x.strides[-1] != 1 and across > 4 and across % 2 == 0 and 2 * tiling.threads // across <= rows:
        across //= 2
    defines: dict[str, Define] = {
        "GROUPS": sizes.groups,
        "ROWS": sizes.rows,
        "TERMS": sizes.terms,
        "GROUP_INPUTS": max(1, x.shape[-1]),
        "THREAD_ROWS": tiling.rows,
        "THREAD_COLUMNS": tiling.columns,
        "PASS_ROWS": pass_rows,
        "DEPTH": tiling.depth,
        "STAGES": tiling.stages,
        "PARTS": tiling.parts,
        "STEPS": steps,
        **dict(zip(("A_PITCH", "B_PITCH", "SUM_PITCH"), tiling.pitches(sizes.cell))),
        "ASYNC_COPIES": asynchronous,
        "TENSOR_CORES": sizes.cell == 2,
        "TILE_TYPE": f"f{8 * sizes.cell}",
        "PREFETCH_WEIGHTS": asynchronous and w.strides[-1] == 1 and w.nbytes <= _CACHE_SHARE * limits.compute_units,
        "RESIDENT_GROUPS": int(tiling.resident(sizes, limits)),
        "X_ORIGIN": product.origin,
        "X_VECTOR": sizes.x_vector,
        "X_ACROSS": across,
        "W_TERM": w.strides[-2],
        "W_COLUMN": w.strides[-1],
        "W_COLUMNS": w.shape[-1],
        "W_VECTOR": sizes.w_vector,
        "W_ACROSS": _across(columns // sizes.w_vector, tiling.threads),
        "Y_ACROSS": _across(columns // output.vector, tiling.threads),
        **layout("x_row", part_of(x, slice(-3))),
        **layout("x_term", part_of(x, slice(-3, None))),
        **layout("w_group", part_of(w, slice(-2))),
        **window_defines(product.window),
        **output.defines(output.vector),
        **wide_offsets(x, w),
    }
    blocks = ceil_div(sizes.columns, columns), ceil_div(sizes.rows, rows), sizes.groups * tiling.parts
    grid = blocks[0] * tiling.x, blocks[1] * tiling.y, blocks[2] * tiling.z
    real = real_type(x, w, output.y)
    tiles = Shared(real, max(staged, pass_rows * tiling.row_bytes(sizes.cell)) // real.itemsize)
    buffers = {"x": Operand(0), "w": product.weights, **output.buffers}
    return Launch("nn/tiled.c", grid, (tiling.x, tiling.y, tiling.z), buffers, defines, {"tiles": tiles})


def _across(vectors: int, threads: int) -> int:
    """How many threads share a row. Reading whole cache lines is worth leaving a few threads idle."""
    return vectors if vectors <= threads else math.gcd(vectors, threads)


def wide_offsets(*views: View) -> dict[str, Define]:
    """Weights, or windows far out in the padding, can need 64-bit offsets where none of the task's own views do."""
    return {"WIDE": True} if any(len(view.reach) >= NARROW_REACH for view in views) else {}
