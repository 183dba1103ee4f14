"""The timer's arithmetic, on clocks that the tests control."""

import itertools
import math
import random

import pytest

from tractlab.core.errors import ArgumentError
from tractlab.measure.timer import SelfTimed, Timing, leaders, race


def test_contenders_take_turns_after_a_warm_up_that_does_not_count():
    calls = []

    def contender(name, seconds):
        return SelfTimed(lambda: calls.append(name) or (100.0 if calls.count(name) == 1 else seconds))

    timings = race({"a": contender("a", 1.0), "b": contender("b", 3.0)}, budget=0)
    assert timings["a"].samples == (1.0,) * 6
    assert timings["b"].over(timings["a"]).median == 3
    rounds = list(zip(calls[::2], calls[1::2]))
    assert set(rounds) == {("a", "b"), ("b", "a")}


def test_a_machine_that_slows_down_does_not_pick_the_winner():
    ticks = itertools.count(1000)
    timings = race({name: SelfTimed(lambda: float(next(ticks))) for name in "abc"}, budget=0, min_rounds=40)
    assert sorted(leaders(timings)) == ["a", "b", "c"]


@pytest.mark.parametrize("rounds", range(6, 80))
def test_the_interval_covers_the_median_95_times_in_100(rounds):
    low, high = Timing(tuple(range(rounds))).interval
    assert sum(math.comb(rounds, below) for below in range(low + 1, high + 1)) / 2**rounds >= 0.95
    assert sum(math.comb(rounds, below) for below in range(low + 3, high - 1)) / 2**rounds < 0.95


def test_noise_ties_and_a_real_gap_does_not():
    rng = random.Random(0)
    noisy = {
        name: Timing(tuple(base * rng.uniform(0.8, 1.2) for _ in range(15))) for name, base in enumerate((1, 1.03, 2))
    }
    assert sorted(leaders(noisy)) == [0, 1]


def test_a_budget_that_never_ends_is_refused():
    with pytest.raises(ArgumentError, match="finite"):
        race({"a": list}, math.inf)
