"""The pooling strategies, and the rule that chooses among them."""

from collections.abc import Sequence

from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.knobs import choose
from tractlab.device.gpu.launch import Family, Launch, Space
from tractlab.device.gpu.pool.block import BLOCK
from tractlab.device.gpu.pool.cooperative import COOPERATIVE
from tractlab.device.gpu.pool.direct import DIRECT, TRACT
from tractlab.device.gpu.pool.geometry import Geometry
from tractlab.device.gpu.pool.separable import SEPARABLE
from tractlab.tasks.pool import Pooling

STRATEGIES = {"block": BLOCK, "separable": SEPARABLE, "cooperative": COOPERATIVE, "direct": DIRECT, "tract": TRACT}


def _strategies(pool: Geometry) -> list[str]:
    """Those that can do the work, with the rule's choice first."""
    suited = [name for name, strategy in STRATEGIES.items() if pool.y.size and strategy.suits(pool)]
    suited = suited or ["direct", "tract"]
    preferred = next(name for name in _preferences(pool) if name in suited)
    return [preferred, *(name for name in suited if name != preferred)]


def _preferences(pool: Geometry) -> list[str]:
    window = pool.task.window
    if window.is_global:
        return ["cooperative", "block", "direct"]
    if window.taps > 25:
        return ["separable", "cooperative", "block", "direct"]
    return ["block", "separable", "cooperative", "direct"]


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
