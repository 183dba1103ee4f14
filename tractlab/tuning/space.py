"""The candidates for one piece of work, from its grid and its device's limits."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.device.base import Device, Knobs
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.knobs import as_threadgroup, threadgroup_fault
from tractlab.device.gpu.launch import Triple, ceil_div, halvings, power_of_two
from tractlab.device.gpu.tiles import SIMD
from tractlab.tasks.pool import Pooling
from tractlab.tuning.edits import sources
from tractlab.tuning.work import COPY, Candidate, Trial, Work

MAX_CANDIDATES = 100_000
TILED = ("block", "direct", "tract")
"""The pool strategies whose threadgroup is a tile of the output, which changes with the other knobs."""
_ONE_BY_ONE = {"strategy": "direct", "vector": 1, "unroll": 1, "threads": 1}
REFUSALS = (ArgumentError, UnsupportedError)


class Space:
    """`chosen` has a person's values for some knobs. The others take those that the device thinks worth trying."""

    def __init__(self, work: Work, device: Device, chosen: Mapping[str, Any] | None = None) -> None:
        if not isinstance(chosen or {}, Mapping):
            raise ArgumentError(f"space must map knobs to their values, as in {{'vector': [1, 4]}}; got {chosen!r}")
        self.work, self.device = work, device
        self.chosen = {name: _listed(name, values) for name, values in (chosen or {}).items()}
        self.default = Candidate.of(device.default_knobs(work.task, work.given))
        self._values: dict[str | None, dict[str, Sequence[Any]]] = {}
        self.strategies = self._strategies()

    @property
    def yardsticks(self) -> dict[str, Candidate]:
        """The default, and tract's scheme for a pool: on the CPU, one output at a time on one thread."""
        if not isinstance(self.work.task, Pooling):
            return {"default": self.default}
        scheme = {"strategy": "tract"} if isinstance(self.device, GpuDevice) else _ONE_BY_ONE
        return {"tract": Candidate.of(self.device.default_knobs(self.work.task, scheme)), "default": self.default}

    def values(self, strategy: str | None) -> dict[str, Sequence[Any]]:
        """Per knob but the strategy."""
        if strategy not in self._values:
            offered = {**self.device.space(self.work.task, strategy), **self.chosen}
            if self.work.threads and "threads" not in self.chosen:
                offered["threads"] = sorted({min(count, self.work.threads) for count in offered["threads"]})
            self._values[strategy] = {name: values for name, values in offered.items() if name != "strategy"}
        return self._values[strategy]

    def threadgroups(self, knobs: Knobs) -> Sequence[Triple]:
        """Those worth trying with these other knobs."""
        if "threadgroup" in self.chosen or not (grid := self.tiled_grid(knobs)):
            return self.values(knobs.get("strategy")).get("threadgroup", ())
        assert isinstance(self.device, GpuDevice)
        limits, least = self.device.driver.limits, min(SIMD, math.prod(grid))
        tiles = ((x, y, z) for x, y, z in itertools.product(*(sides(size, limits.max_threads) for size in grid)))
        return [tile for tile in tiles if math.prod(tile) >= least and not threadgroup_fault(tile, limits)]

    def tiled_grid(self, knobs: Knobs) -> Triple | None:
        if isinstance(self.device, GpuDevice) and isinstance(self.work.task, Pooling) and knobs["strategy"] in TILED:
            return self.device.launches(self.work.task, knobs)[0].grid
        return None

    def complete(self, given: Knobs) -> Candidate:
        """The rule fills in the other knobs, as near as the chosen values allow. Raises one of `REFUSALS`."""
        task, given = self.work.task, {**self.work.given, **given}
        knobs = self.device.default_knobs(task, given)
        for name in sorted(self.chosen.keys() - given.keys(), key=lambda name: (name == "threadgroup", name)):
            given[name] = min(self.chosen[name], key=lambda value: distance(value, knobs[name]))
            knobs = self.device.default_knobs(task, given)
        return Candidate.of(knobs, bool(self.work.edits))

    def holds(self, candidate: Candidate) -> bool:
        """Whether it may win. A yardstick may, unless the space or an edit rules it out."""
        knobs = candidate.knobs
        inside = all(knobs.get(name) in values for name, values in self.chosen.items())
        return inside and candidate.edited == bool(self.work.edits) and candidate != COPY

    def refused(self, given: Knobs, reason: Exception) -> Trial:
        """Knobs are invalid if one has a value that it never takes, and else too large for the device."""
        offered = self.device.space(self.work.task, given.get("strategy"))
        odd = any(value not in offered.get(name, ()) for name, value in given.items() if name != "threadgroup")
        odd |= math.prod(given.get("threadgroup", (0,))) % self.device.limits.get("thread_multiple", 1) > 0
        return Trial(Candidate.of(given, bool(self.work.edits)), "invalid" if odd else "oversized", note=str(reason))

    def signature(self, candidate: Candidate) -> Hashable:
        """Equal for knobs that come to the same kernel, as strips of 12 and 16 rows do on an output of 8."""
        if not isinstance(self.device, GpuDevice):
            return candidate
        launches = self.device.launches(self.work.task, candidate.knobs)
        return candidate.edited, *(
            (each.kernel, each.grid, each.threadgroup, *each.defines.items()) for each in launches
        )

    def source(self, candidate: Candidate) -> str:
        if not isinstance(self.device, GpuDevice):
            return self.device.source(self.work.task, candidate.knobs)
        return "\n".join(sources(self.work, self.device, candidate))

    def every(self) -> Iterator[Knobs]:
        for strategy in self.strategies:
            values = self.values(strategy)
            for picks in itertools.product(*values.values()):
                yield {**named(strategy), **dict(zip(values, picks))}

    @property
    def size(self) -> int:
        return sum(math.prod(map(len, self.values(strategy).values())) for strategy in self.strategies)

    def _strategies(self) -> list[str | None]:
        """Those that have every chosen knob, and that run an edited file if there is one."""
        task, device = self.work.task, self.device
        usable: list[str | None] = list(device.space(task).get("strategy", [None]))
        if unknown := [name for name in self.chosen.get("strategy", ()) if name not in usable]:
            raise ArgumentError(f"strategy {unknown[0]!r} does not suit this work; use {', '.join(map(str, usable))}")
        rules = {}
        for strategy in self.chosen.get("strategy", usable):
            try:
                rules[strategy] = device.default_knobs(task, {**self.work.given, **named(strategy)})
            except REFUSALS:
                continue
        fitting = [strategy for strategy, knobs in rules.items() if self.chosen.keys() <= knobs.keys()]
        if not fitting:
            offers = "; ".join(f"{strategy} has {', '.join(knobs)}" for strategy, knobs in rules.items())
            raise ArgumentError(f"no strategy on {device.name} has the knobs {', '.join(self.chosen)}; {offers}")
        if self.work.edits and not (fitting := [name for name in fitting if self._runs_an_edit(rules[name])]):
            assert isinstance(device, GpuDevice)
            files = dict.fromkeys(launch.kernel for knobs in rules.values() for launch in device.launches(task, knobs))
            raise ArgumentError(f"this pool does not run {', '.join(dict(self.work.edits))}; edit {' or '.join(files)}")
        # tract's scheme is a yardstick. Its threadgroup is tuned only on request.
        return [name for name in fitting if name != "tract" or "strategy" in self.chosen]

    def _runs_an_edit(self, knobs: Knobs) -> bool:
        source = self.device.source(self.work.task, knobs)
        return any(f'#line 1 "{name}"' in source for name, _ in self.work.edits)


def named(strategy: str | None) -> Knobs:
    return {"strategy": strategy} if strategy else {}


def sides(size: int, most: int) -> list[int]:
    """A tile's lengths along an axis of the grid: powers of two, the whole axis and half of it."""
    return sorted(side for side in {*halvings(power_of_two(size)), size, ceil_div(size, 2)} if side <= most)


def distance(a: Any, b: Any) -> float:
    """Between two values of a knob, in doublings. A tuple's product counts as one more of its entries."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return sum(map(distance, (*a, math.prod(a)), (*b, math.prod(b))))
    if isinstance(a, int) and isinstance(b, int):
        return abs(math.log2(max(a, 0.5) / max(b, 0.5)))
    return float(a != b)


def plain(name: str, value: Any) -> Any:
    """A person's value for a knob, in the types that devices use."""
    if name == "threadgroup":
        return as_threadgroup(value)
    if isinstance(value, tuple | list):
        return tuple(plain(name, entry) for entry in value)
    if not isinstance(value, str) and not hasattr(value, "__index__"):
        raise ArgumentError(f"{name} takes whole numbers or names, got {value!r}")
    return value if isinstance(value, str) else int(value)


def _listed(name: str, values: Any) -> list[Any]:
    """A list, range or array holds several values. Anything else, a tuple too, is one."""
    several = not isinstance(values, str | tuple) and hasattr(values, "__len__")
    if several and not 0 < len(values) <= MAX_CANDIDATES:
        raise ArgumentError(f"space must give {name} 1 to {MAX_CANDIDATES:,} values, got {len(values):,}")
    return list(dict.fromkeys(plain(name, value) for value in (values if several else [values])))
