"""The pooling strategies, and the rule that chooses among them."""

from collections.abc import Sequence

from tractlab.core.view import ALIGN
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import Family, Launch, Space
from tractlab.device.gpu.pool.axes import AXES
from tractlab.device.gpu.pool.block import BLOCK, widest
from tractlab.device.gpu.pool.cooperative import COOPERATIVE
from tractlab.device.gpu.pool.direct import DIRECT, TRACT
from tractlab.device.gpu.pool.geometry import Geometry
from tractlab.device.gpu.pool.separable import SEPARABLE
from tractlab.tasks.pool import Pooling

STRATEGIES = {
    "block": BLOCK,
    "separable": SEPARABLE,
    "cooperative": COOPERATIVE,
    "axes": AXES,
    "direct": DIRECT,
    "tract": TRACT,
}


def _strategies(pool: Geometry) -> list[str]:
    """Those that can do the work, with the rule's choice first."""
    suited = [name for name, strategy in STRATEGIES.items() if pool.y.size and strategy.suits(pool)]
    suited = suited or ["direct", "tract"]
    preferred = next(name for name in _preferences(pool) if name in suited)
    return [preferred, *(name for name in suited if name != preferred)]


def _preferences(pool: Geometry) -> list[str]:
    (_, h, w), taps = pool.axes, pool.task.window.taps
    if pool.task.window.is_global or (taps > 25 and all(axis.stride >= axis.kernel for axis in pool.axes)):
        return ["cooperative", "block", "separable", "axes", "direct"]
    if taps > 25 and pool.task.window.rank < 3:
        return ["separable", "axes", "cooperative", "block", "direct"]
    # Two passes pay where a cell is in many windows. They also pay for a large tensor whose rows are short or of odd
    # length, since those would leave a block with narrow loads.
    shared = h.kernel * w.kernel / (h.stride * w.stride)
    load, large = widest(pool) * pool.x.dtype.itemsize, pool.x.size > 16 * pool.crowd
    if pool.channels_last:
        two_passes = shared > 16 and load >= 8
    else:
        narrow = load < 8 or (shared > 4 and (load < ALIGN or w.size < 32))
        two_passes = shared > 16 or (large and narrow and shared > 1 and h.kernel > 1)
    return [*["separable"] * two_passes, "block", "separable", "axes", "cooperative", "direct"]


def _knobs(task: Pooling, given: Knobs, limits: Limits) -> Knobs:
    pool = Geometry.of(task, limits)
    strategies = _strategies(pool)
    strategy = choose(given, "strategy", strategies, strategies[0])
    return {"strategy": strategy, **STRATEGIES[strategy].knobs(pool, given)}


def _space(task: Pooling, strategy: str | None, limits: Limits) -> Space:
    pool = Geometry.of(task, limits)
    strategies = _strategies(pool)
    strategy = choose({"strategy": strategy} if strategy else {}, "strategy", strategies, strategies[0])
    return {"strategy": strategies, **STRATEGIES[strategy].space(pool)}


def _launches(task: Pooling, knobs: Knobs, limits: Limits) -> Sequence[Launch]:
    return STRATEGIES[knobs["strategy"]].launches(Geometry.of(task, limits), knobs)


POOLING = Family(_knobs, _space, _launches, "pool/")
