"""The rule for the tiled product's knobs: a model of its running time, minimised over every tiling that fits."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.nn.tiling import Sizes, Tiling, Whole, candidates, space


class Costs(NamedTuple):
    """In cycles of one compute unit. `python -m benchmarks.conv_costs` fits them; these are an H100's.

    An instruction is one for 32 threads, and a line is 128 bytes.
    """

    fma: float = 0.324
    """Per instruction, as are the next three."""
    tensor: float = 2.99
    read: float = 0.105
    copy: float = 0.295
    warp_step: float = 15.9
    """Per 32 threads and step."""
    shared_read: float = 0.0649
    """Per instruction, of the threadgroup memory's time."""
    line: float = 1.28
    """Per line that a copy touches, and per 128 bytes that it moves."""
    staged: float = 3.23
    serial: float = 1.14
    """Per instruction of one thread, when nothing else can run."""
    serial_read: float = 2.88
    serial_copy: float = 10.5
    step: float = 84.2
    latency: float = 700
    """Of a copy, which the stages in flight share."""
    group: float = 617
    """Per threadgroup that nothing overlaps, and per pass of its sums."""
    sum_pass: float = 104
    output: float = 0.985
    """Per 32 sums: written, and gathered from one layer."""
    layer: float = 3.98
    launch: float = 3150
    finish: float = 1390
    """The second launch of a split product, and its cost per line."""
    partial: float = 3.55
    memory: float = 28.2
    """Per line of the operands, read or written once."""


def cycles(tilings: Tiling, sizes: Sizes, limits: Limits, costs: Costs) -> Whole:
    """How long the busiest compute unit is expected to take."""
    rows, columns, _ = tilings.block
    load, resident = np.ceil(tilings.load(sizes, limits)), tilings.resident(sizes, limits)
    passes = np.ceil(tilings.rows / tilings.pass_rows(sizes.cell, limits))
    sums = resident * rows * columns / 32 * (costs.output + costs.layer * tilings.z)
    ending = costs.group + costs.sum_pass * passes + sums
    rounds = (load / resident + np.ceil(load / resident)) / 2
    busy = rounds * (tilings.steps(sizes.terms) * _step(tilings, sizes, resident, costs) + ending)

    outputs, weights = (sizes.groups * n * sizes.columns / limits.compute_units for n in (sizes.rows, sizes.terms))
    floor = costs.memory * (outputs + weights) * sizes.cell / 128
    split = (tilings.parts > 1) * (costs.finish + costs.partial * (tilings.parts + 1) * outputs / 32)
    return costs.launch + _longest(busy, floor) + split


def _step(tilings: Tiling, sizes: Sizes, resident: Whole, costs: Costs) -> Whole:
    """A step of all resident threadgroups lasts as long as its scarcest resource, or one thread's own work, takes."""
    (rows, columns, terms), warps, tensor = tilings.block, tilings.threads / 32, sizes.cell == 2
    work = tilings.rows * tilings.columns * tilings.depth * np.where(tensor, costs.tensor / 64, costs.fma)
    reads = tilings.depth * (tilings.rows + tilings.columns) / np.where(tensor, 48, 4)
    x_copies, w_copies = rows * terms / sizes.x_vector, columns * terms / sizes.w_vector
    copies = np.ceil(x_copies / tilings.threads) + np.ceil(w_copies / tilings.threads)
    lines = rows * np.ceil(terms * sizes.cell / 128) + terms * np.ceil(columns * sizes.cell / 128)

    issue = 4 * np.ceil(resident * warps / 4) * (work + costs.read * reads + costs.copy * copies + costs.warp_step)
    moved = costs.line * lines + costs.staged * (rows + columns) * terms * sizes.cell / 128
    traffic = resident * (moved + costs.shared_read * reads * warps)
    serial = 4 * costs.serial * work + costs.serial_read * reads + costs.serial_copy * copies + costs.step
    return _longest(issue, traffic, serial, costs.latency / (tilings.stages - 1))


def _longest(*times: Whole) -> Whole:
    """A maximum with rounded corners, since work that could overlap never quite does."""
    return np.cbrt(sum(time * time * time for time in times))


def complete(sizes: Sizes, given: Knobs, limits: Limits) -> Knobs:
    """The cheapest tiling that agrees with the given knobs."""
    allowed = space(sizes.cell, limits)
    fixed = tuple((name, choose(given, name, values, None)) for name, values in allowed.items() if name in given)
    return _cheapest(sizes, fixed, limits).knobs


@lru_cache(1024)
def _cheapest(sizes: Sizes, fixed: Sequence[tuple[str, Any]], limits: Limits) -> Tiling:
    tilings = candidates(sizes.cell, limits)
    for name, value in fixed:
        tilings = tilings.select((value == np.atleast_2d(tilings.knobs[name]).T).all(axis=1))
    if not tilings.x.size:
        wanted = ", ".join(f"{name}={value}" for name, value in fixed)
        raise ArgumentError(f"tiles with {wanted} need more threadgroup memory or registers than there are")
    return tilings.pick(int(np.argmin(cycles(tilings, sizes, limits, Costs()))))
