"""Which candidates to try, and when to stop.

The rules' own choices come first, since they are seldom far off. Then the fastest so far are varied, nearest steps
first, until many in a row have brought no gain.
"""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tractlab.device.base import Knobs
from tractlab.device.gpu.launch import Triple, ceil_div, round_up
from tractlab.device.gpu.tiles import SIMD
from tractlab.tuning.bench import counts_launches
from tractlab.tuning.space import Space, distance, named
from tractlab.tuning.work import Candidate, Trial

SMALL_SPACE = 64
"""A space of up to this many candidates is tried whole."""
_PATIENCE = 64
"""The trials without a gain of `_GAIN` after which the search ends."""
_GAIN = 0.01
_RATIONED = 64
"""The most candidates to vary where the driver counts launches."""
_LEADERS = 4
_IN_REACH = 1.5
"""A strategy whose best takes less than this many times the leader's time may yet win."""
_NEAR_TILES, _FAR_TILES, _LEAPS = 14, 6, 8


class Search:
    """Iterating gives knobs to try, complete or not, or None while it waits for results in `trials`."""

    def __init__(self, space: Space, trials: Mapping[Candidate, Trial]) -> None:
        self.space, self.trials, self._random = space, trials, random.Random(0)
        self._moves: dict[Candidate, Iterator[Knobs]] = {}
        self._spent: set[Candidate] = set()

    def __iter__(self) -> Iterator[Knobs | None]:
        space, start = self.space, len(self.trials)
        yield from map(named, space.strategies)
        if space.size <= SMALL_SPACE:
            yield from space.every()
            return
        first = space.strategies[0]
        for name, values in space.values(first).items():
            spread = self._random.sample(list(values), min(len(values), _FAR_TILES if name == "threadgroup" else 8))
            yield from ({**named(first), name: value} for value in spread)
        most = start + _RATIONED if counts_launches(space.device) else math.inf
        while self._since_gain(start) < _PATIENCE and len(self.trials) < most:
            yield self._move()

    def _timed(self) -> list[Trial]:
        return [trial for trial in list(self.trials.values()) if trial.timing and self.space.holds(trial.candidate)]

    def _since_gain(self, start: int) -> int:
        best, gained = math.inf, 0
        trials = list(self.trials.values())
        for count, trial in enumerate(trials, 1):
            if trial.seconds < best * (1 - _GAIN) and self.space.holds(trial.candidate):
                best, gained = trial.seconds, count
        return sum(trial.timing is not None for trial in trials[max(start, gained) :])

    def _move(self) -> Knobs | None:
        ranked = sorted(self._timed(), key=lambda trial: trial.seconds)
        reachable = [trial for trial in ranked if trial.seconds < _IN_REACH * ranked[0].seconds]
        champions = {trial.knobs.get("strategy"): trial for trial in reversed(reachable)}
        while fresh := [trial for trial in reachable if trial.candidate not in self._spent]:
            parents = [*fresh[:_LEADERS], *(t for t in fresh[_LEADERS:] if t in champions.values())]
            weights = [0.5 ** min(rank, 2) for rank in range(len(parents))]
            parent = self._random.choices(parents, weights)[0].candidate
            if move := next(self._moves.setdefault(parent, self._around(parent.knobs)), None):
                return move
            self._spent.add(parent)
        return None

    def _around(self, knobs: Knobs) -> Iterator[Knobs]:
        values = dict(self.space.values(knobs.get("strategy")))
        values.pop("threadgroup", None)
        near = {name: _nearest(options, knobs[name]) for name, options in values.items() if len(options) > 1}
        refitted = {name: value for name, value in knobs.items() if name != "threadgroup"}
        lines: list[Sequence[Knobs]] = []
        for name, options in near.items():
            # A step may do better with the same threadgroup, with one refitted, or with all else left to the rule.
            bases = knobs, refitted, named(knobs.get("strategy"))
            lines.append([{**base, name: value} for value in options[:4] for base in bases])
        if "threadgroup" in knobs:
            tiles = self._tiles(knobs)
            far = self._random.sample(tiles[_NEAR_TILES:], min(_FAR_TILES, len(tiles[_NEAR_TILES:])))
            for line in tiles[:_NEAR_TILES:2], tiles[1:_NEAR_TILES:2], far:
                lines.append([{**knobs, "threadgroup": tile} for tile in line])
        if len(near) > 1:
            pairs = (self._random.sample(list(near), 2) for _ in range(_LEAPS))
            lines.append([refitted | {name: self._random.choice(near[name][:3]) for name in pair} for pair in pairs])
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*lines)))

    def _tiles(self, knobs: Knobs) -> list[Triple]:
        """Nearest first, without those that leave many more threads idle than they need to."""
        tiles = _nearest(self.space.threadgroups(knobs), knobs["threadgroup"])
        if not (grid := self.space.tiled_grid(knobs)):
            return tiles
        run = {tile: math.prod(map(ceil_div, grid, tile)) * round_up(math.prod(tile), SIMD) for tile in tiles}
        least = min(run.values(), default=0)
        return [tile for tile in tiles if run[tile] <= 1.35 * least]


def _nearest(values: Sequence[Any], value: Any) -> list[Any]:
    return sorted((other for other in values if other != value), key=lambda other: distance(other, value))
