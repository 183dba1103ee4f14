"""The one timer: contenders take turns in shuffled rounds, so that drift in the machine falls on all alike."""

import math
import random
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from tractlab.core.errors import ArgumentError

TIE = 0.02
"""Times closer than this share are a tie however steady they are: memory placement alone moves them as much."""

_PLANNED_ROUNDS = 15
_LONGEST_TURN = 0.05
_IDLE_WINDOW = 0.005
_IDLE_WINDOWS = 60


@dataclass(frozen=True)
class SelfTimed:
    """A callable that returns the seconds it took by its own clock, such as `Program.time`."""

    call: Callable[[], float]


Contender = Callable[[], object] | SelfTimed


@dataclass(frozen=True, repr=False)
class Timing:
    """One sample a round, in seconds (or a plain number, from `over`)."""

    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval for the median from order statistics, which assumes nothing about the distribution."""
        ordered = sorted(self.samples)
        outside = max(0, math.floor((len(ordered) + 1) / 2 - 0.98 * math.sqrt(len(ordered))) - 1)
        return ordered[outside], ordered[-1 - outside]

    @property
    def spread(self) -> float:
        """The distance between the quartiles."""
        if len(self.samples) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return high - low

    def over(self, other: Timing) -> Timing:
        """How many times longer this took than another from the same race, round by round."""
        return Timing(tuple(a / b if b else math.inf if a else 1.0 for a, b in zip(self.samples, other.samples)))

    def ties(self, other: Timing) -> bool:
        """Whether the race failed to show that either is faster."""
        ratio = self.over(other)
        low, high = ratio.interval
        return low <= 1 <= high or abs(ratio.median - 1) < TIE

    def __repr__(self) -> str:
        low, high = self.interval
        return f"<Timing {self.median:.4g} ({low:.4g} to {high:.4g}), {len(self.samples)} rounds>"


def race[K: Hashable](
    contenders: Mapping[K, Contender],
    budget: float = 1.0,
    *,
    idle: bool = False,
    min_rounds: int = 6,
    max_rounds: int = 200,
) -> dict[K, Timing]:
    """Time the contenders for about `budget` seconds in all, after a warm-up call of each.

    A sample is the median of a short run of calls. With `idle`, each turn waits until the threads that the last one
    left spinning have gone to sleep: use it when the contenders belong to different engines. `min_rounds` outranks
    the budget, and six is the fewest that give a 95% interval.
    """
    if not (isinstance(budget, int | float) and 0 <= budget < math.inf):
        raise ArgumentError(f"budget must be a finite number of seconds, 0 or more, got {budget!r}")
    timers = {key: _timer(contender) for key, contender in contenders.items()}
    for timer in timers.values():
        timer()
    turn = min(_LONGEST_TURN, budget / _PLANNED_ROUNDS / max(1, len(timers)))
    samples: dict[K, list[float]] = {key: [] for key in timers}
    order, shuffler = list(timers), random.Random(0)
    deadline = time.perf_counter() + budget
    for done in range(max(min_rounds, max_rounds)):
        if done >= min_rounds and time.perf_counter() >= deadline:
            break
        shuffler.shuffle(order)
        for key in order:
            if idle:
                wait_for_idle()
            samples[key].append(_turn(timers[key], turn))
    return {key: Timing(tuple(values)) for key, values in samples.items()}


def clock(contender: Contender, budget: float = 0.2, *, min_rounds: int = 6) -> Timing:
    """Time one callable."""
    return race({0: contender}, budget, min_rounds=min_rounds)[0]


def leaders[K: Hashable](timings: Mapping[K, Timing]) -> list[K]:
    """The fastest of a race, then every contender that ties with it."""
    ranked = sorted(timings, key=lambda key: timings[key].median)
    return [key for key in ranked if timings[key].ties(timings[ranked[0]])]


def time_text(seconds: float) -> str:
    """`12.3 ms`."""
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if abs(seconds) >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def wait_for_idle() -> None:
    """Sleep until this process has stopped using the CPU, for 0.3 s at most."""
    for _ in range(_IDLE_WINDOWS):
        before = time.process_time()
        time.sleep(_IDLE_WINDOW)
        if time.process_time() - before < _IDLE_WINDOW / 4:
            return


def _timer(contender: Contender) -> Callable[[], float]:
    if isinstance(contender, SelfTimed):
        return contender.call

    def by_the_wall() -> float:
        start = time.perf_counter()
        contender()
        return time.perf_counter() - start

    return by_the_wall


def _turn(timer: Callable[[], float], seconds: float) -> float:
    end = time.perf_counter() + seconds
    calls = [timer()]
    while time.perf_counter() < end:
        calls.append(timer())
    # The first call wakes threads and refills caches, so it counts only when there was no time for another.
    return statistics.median(calls[1:] or calls)
