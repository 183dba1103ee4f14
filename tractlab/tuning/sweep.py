"""Everything measured so far for one piece of work, and the loop that measures more."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from tractlab.device.base import Knobs
from tractlab.device.store import Key
from tractlab.measure.timer import Timing
from tractlab.tuning.result import Tuning
from tractlab.tuning.space import REFUSALS, Space
from tractlab.tuning.work import COPY, Candidate, Trial

_FINALISTS = 6
_NEAR = 1.2
"""Finalists take no more than this many times as long as the fastest."""
_FAR = 3
"""A yardstick that takes this many times as long is not raced, since it would use up the rounds."""
_HOPELESS = 4
"""After this many failures with no success, an edited kernel is given up."""
_GRACE = 0.15
"""The seconds past the budget in which candidates that are under way may still arrive."""
_POLL = 0.05


class Runner(Protocol):
    """Where candidates are measured. `Bench` documents the methods."""

    width: int
    """How many candidates it can usefully be given at once."""

    def screen(self, candidate: Candidate, best: float = math.inf) -> Future[Trial]: ...
    def race(self, candidates: Sequence[Candidate], budget: float) -> Future[list[Timing]]: ...
    def ahead(self, candidates: Sequence[Candidate]) -> None: ...
    def is_compiled(self, candidate: Candidate) -> bool: ...
    def close(self) -> None: ...


class Sweep:
    """One thread may `run` while another calls `measure`."""

    def __init__(self, space: Space, runner: Runner) -> None:
        self.space, self.runner = space, runner
        work, device = space.work, space.device
        self.yardsticks = {**space.yardsticks, "copy": COPY}
        if (kept := Candidate.of(device.knobs(work.task, work.given))) != space.default:
            self.yardsticks["kept"] = kept
        self.trials: dict[Candidate, Trial] = {}
        self.finals: dict[Candidate, Timing] = {}
        self.seconds, self.ending = 0.0, ""
        self._origin = time.perf_counter()

    def measure(self, candidates: Iterable[Candidate]) -> None:
        """Measure those that are new, however slow they are."""
        for future in [self.runner.screen(each) for each in dict.fromkeys(candidates) if each not in self.trials]:
            self._note(future.result())

    def run(
        self,
        proposals: Iterable[Knobs | None],
        budget: float,
        stop: threading.Event | None = None,
        report: Callable[[], None] = lambda: None,
    ) -> None:
        """Screen what is proposed, then race the finalists. An interrupt or `stop` keeps what was measured."""
        start = time.perf_counter()
        finale = min(budget / 4, 0.12 if self.space.device.kind == "gpu" else 0.5)
        pending: set[Future[Trial]] = set()
        try:
            self.ending = self._screen(self._new(proposals), pending, start + budget - finale, stop, report)
        except KeyboardInterrupt:
            self.ending = "stopped"
        finally:
            for future in pending:
                future.cancel()
        try:
            self._final(finale)
        except KeyboardInterrupt:
            self.ending = "stopped"
        self.seconds += time.perf_counter() - start

    def ranked(self) -> list[Trial]:
        """Those that may win, fastest first."""
        timed = (trial for trial in list(self.trials.values()) if trial.timing and self.space.holds(trial.candidate))
        return sorted(timed, key=lambda trial: trial.seconds)

    def result(self) -> Tuning:
        work, finals = self.space.work, self.finals
        best = self._best()
        trials = dict(self.trials)
        for candidate, timing in finals.items():
            verdict = "" if best not in finals or candidate == COPY else _verdict(timing, finals[best])
            trials[candidate] = replace(trials[candidate], status="ok", timing=timing, verdict=verdict)
        yardsticks = dict(self.yardsticks)
        if best:
            trials[best] = replace(trials[best], verdict="best")
            yardsticks |= {"built-in": replace(best, edited=False)} if best.edited else {}
        return Tuning(
            Key.of(self.space.device, work.task, work.threads),
            work.about,
            work.task.nbytes,
            self.space.device.clock,
            tuple(trials.values()),
            {name: trials[each] for name, each in yardsticks.items() if each in trials},
            trials[best] if best else None,
            self.seconds,
            self.ending,
        )

    def _best(self) -> Candidate | None:
        """The fastest finalist, unless the race could not tell it from the default."""
        finals, default = self.finals, self.space.default
        if not (entrants := list(filter(self.space.holds, finals))):
            return next((trial.candidate for trial in self.ranked()), None)
        fastest = min(entrants, key=lambda candidate: finals[candidate].median)
        unclear = default in entrants and finals[default].over(finals[fastest]).interval[0] <= 1
        return default if unclear else fastest

    def _note(self, trial: Trial) -> None:
        self.trials[trial.candidate] = replace(trial, found_s=time.perf_counter() - self._origin)

    def _new(self, proposals: Iterable[Knobs | None]) -> Iterator[Candidate | None]:
        """Completed, without repeats. Knobs that the device refuses go straight into the table."""
        space = self.space
        timed = [each for each, trial in list(self.trials.items()) if trial.timing]
        seen: set[Hashable] = {space.signature(c) for c in (*timed, *self.yardsticks.values()) if space.holds(c)}
        for given in proposals:
            if given is None:
                yield None
                continue
            try:
                candidate = space.complete(given)
            except REFUSALS as reason:
                self._note(space.refused(given, reason))
                continue
            if (signature := space.signature(candidate)) not in seen and candidate not in self.trials:
                seen.add(signature)
                yield candidate

    def _screen(
        self,
        candidates: Iterator[Candidate | None],
        pending: set[Future[Trial]],
        deadline: float,
        stop: threading.Event | None,
        report: Callable[[], None],
    ) -> str:
        """Returns why it ended. The yardsticks and one candidate are measured whatever the budget."""
        owed = {self.runner.screen(each) for each in set(self.yardsticks.values()) if each not in self.trials}
        pending |= owed
        while True:
            ranked = self.ranked()
            if stop and stop.is_set():
                return "stopped"
            if not ranked and self._is_hopeless():
                return "failed"
            overdue = time.perf_counter() - deadline
            late = overdue > 0 and bool(ranked)
            if late and not (owed & pending if overdue > _GRACE else pending):
                return "out of time"
            while not late and len(pending) < self.runner.width and (candidate := next(candidates, None)):
                pending.add(self.runner.screen(candidate, ranked[0].seconds if ranked else math.inf))
            if not pending:
                return "done"
            for future in wait(pending, _POLL, FIRST_COMPLETED).done:
                self._note(future.result())
                pending.remove(future)
            report()

    def _is_hopeless(self) -> bool:
        fates = [trial.status for trial in list(self.trials.values()) if trial.candidate.edited]
        return "timed out" in fates or sum(fate not in ("oversized", "invalid") for fate in fates) >= _HOPELESS

    def _final(self, budget: float) -> None:
        if not (ranked := self.ranked()):
            return
        fastest = ranked[0].seconds
        finalists = [trial.candidate for trial in ranked[:_FINALISTS] if trial.seconds <= _NEAR * fastest]
        # Any finalist may win, so each edited one needs the built-in source beside it.
        built_in = [replace(each, edited=False) for each in finalists if each.edited]
        self.measure(built_in)
        beside = [each for each in (*self.yardsticks.values(), *built_in) if each in self.trials]
        close = [each for each in beside if self.trials[each].seconds <= _FAR * fastest]
        racers = list(dict.fromkeys((*finalists, *close)))
        # An edited kernel may take its process down only now. Its screening times then stand.
        with suppress(ChildProcessError):
            self.finals = dict(zip(racers, self.runner.race(racers, budget).result()))


def _verdict(timing: Timing, best: Timing) -> str:
    return "tie" if timing.ties(best) else "slower" if timing.median > best.median else "faster"
