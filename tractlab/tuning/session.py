"""Tuning by hand: settings measured as they are asked for, and a sweep beside them, both off the calling thread."""

import gc
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tractlab.core.errors import ArgumentError, TractlabError
from tractlab.device.base import Knobs
from tractlab.tuning.result import Tuning
from tractlab.tuning.search import Search
from tractlab.tuning.space import REFUSALS, Space, distance, named, plain
from tractlab.tuning.sweep import Runner, Sweep
from tractlab.tuning.work import Candidate, Trial

AXES = ("x", "y", "z")
"""The dials of the threadgroup. Every other knob but the strategy is one dial."""
_SEARCH_SHARE = 0.6
_REPORT_SECONDS = 0.12


def dials_of(knobs: Knobs) -> dict[str, Any]:
    rest = {name: value for name, value in knobs.items() if name not in ("strategy", "threadgroup")}
    return dict(zip(AXES, knobs.get("threadgroup", ()))) | rest


def turned(knobs: Knobs, **dials: Any) -> dict[str, Any]:
    changed = {**knobs, **{name: value for name, value in dials.items() if name not in AXES}}
    if "threadgroup" in knobs:
        changed["threadgroup"] = tuple(dials.get(axis, size) for axis, size in zip(AXES, knobs["threadgroup"]))
    return changed


class Session:
    """`changed` is called, on any thread, whenever there is something new to show."""

    def __init__(self, space: Space, runner: Runner, changed: Callable[[], None] = lambda: None) -> None:
        self.space, self.sweep, self._changed = space, Sweep(space, runner), changed
        start = self.sweep.yardsticks.get("kept", space.default).knobs
        usable = not space.work.edits or start["strategy"] in space.strategies
        self.current = space.complete(start if usable else named(space.strategies[0]))
        """The latest setting that the device accepts."""
        self.refusal = self.failure = self.activity = ""
        """Why the latest request is not run; what went wrong on another thread; `compiling` or `measuring`."""
        self.progress: float | None = None
        """How much of its budget a running sweep has used."""
        self._probes, self._sweeps = ThreadPoolExecutor(1, "tractlab tuner"), ThreadPoolExecutor(1, "tractlab tuner")
        self._latest: dict[ThreadPoolExecutor, Future[None]] = {}
        self._stop = threading.Event()
        # A full collection halts every thread for longer than a move may take. After this one, Python starts no other
        # until the heap has grown by a quarter.
        gc.collect()

    @property
    def trial(self) -> Trial | None:
        """Of the current setting, with its time from the final race if it was in one."""
        return next((trial for trial in self.sweep.result().trials if trial.candidate == self.current), None)

    def request(self, knobs: Knobs) -> None:
        """Measure these knobs, unless a later request comes before their turn. The rule completes them."""
        try:
            self.current = self.space.complete({name: plain(name, value) for name, value in knobs.items()})
        except REFUSALS as reason:
            self.refusal = str(reason)
        else:
            self.refusal = self.failure = ""
            known, compiled = self.current in self.sweep.trials, self.sweep.runner.is_compiled(self.current)
            self.activity = "" if known else "measuring" if compiled else "compiling"
            self._start(self._probes, self._probe, self.current)
        self._changed()

    def dials(self, knobs: Knobs) -> dict[str, list[Any]]:
        """Per dial, its values under this strategy: those worth trying, and any other that has been measured."""
        strategy, values = knobs["strategy"], self.space.values(knobs["strategy"])
        found: dict[str, set[Any]] = {name: {value, *values.get(name, ())} for name, value in dials_of(knobs).items()}
        for axis, sizes in zip(AXES, zip(*self.space.threadgroups(knobs))):
            found[axis].update(sizes)
        for trial in list(self.sweep.trials.values()):
            if trial.timing and trial.knobs["strategy"] == strategy:
                for name, value in dials_of(trial.knobs).items():
                    found[name].add(value)
        return {name: sorted(options) for name, options in found.items()}

    def start_sweep(
        self, budget: float, plane: Callable[[Knobs], Sequence[str]], done: Callable[[Knobs], None]
    ) -> None:
        """Search, then fill in the two dials that `plane` names around the winner. `done` gets the winner."""
        if self.progress is None:
            self.progress, self.failure = 0, ""
            self._stop.clear()
            self._start(self._sweeps, self._run_sweep, budget, plane, done)
            self._changed()

    def stop(self) -> None:
        self._stop.set()

    def keep(self) -> Tuning:
        """Store the current setting, whether or not it is the fastest."""
        trial = self.trial
        if self.refusal or not (trial and trial.timing):
            why = self.refusal or (trial.note if trial else "it has not been measured yet")
            raise ArgumentError(f"this setting cannot be kept: {why}")
        kept = replace(self.sweep.result(), best=trial)
        kept.keep()
        self.sweep.yardsticks["kept"] = self.current
        self._changed()
        return kept

    def wait(self) -> None:
        """Return once all that has been asked for is measured."""
        while busy := [future for future in list(self._latest.values()) if not future.done()]:
            wait(busy, 0.1)

    def close(self) -> None:
        self._changed = lambda: None
        self.stop()
        for threads in self._probes, self._sweeps:
            threads.shutdown(wait=False, cancel_futures=True)
        self.sweep.runner.close()

    def _start(self, threads: ThreadPoolExecutor, job: Callable[..., None], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                job(*arguments)
            except Exception as error:  # Nobody waits on this thread, so the view is the only place to say it.
                self.failure, self.activity = str(error) if isinstance(error, TractlabError) else repr(error), ""
                self._changed()

        self._latest[threads] = threads.submit(guarded)

    def _probe(self, candidate: Candidate) -> None:
        if candidate is not self.current:
            return
        if candidate not in self.sweep.trials:
            if self.progress is None:
                self.sweep.runner.ahead([])  # The last setting's neighbours must not be compiled first.
            self.sweep.measure([candidate])
        if candidate is self.current:
            self.activity = ""
            self._changed()
        if self.progress is None and not all(each in self.sweep.trials for each in self.sweep.yardsticks.values()):
            self.sweep.measure(list(self.sweep.yardsticks.values()))
            self._changed()
        if candidate is self.current and self.progress is None:
            self.sweep.runner.ahead([each for each in self._neighbours(candidate) if each not in self.sweep.trials])

    def _neighbours(self, candidate: Candidate) -> Iterator[Candidate]:
        knobs = candidate.knobs
        for name, values in self.dials(knobs).items():
            place = values.index(dials_of(knobs)[name])
            for value in (*values[place + 1 : place + 2], *values[max(0, place - 1) : place]):
                with suppress(*REFUSALS):
                    yield self.space.complete(turned(knobs, **{name: value}))

    def _run_sweep(self, budget: float, plane: Callable[[Knobs], Sequence[str]], done: Callable[[Knobs], None]) -> None:
        sweep, start = self.sweep, time.perf_counter()
        shown, shown_at = len(sweep.trials), start

        def report() -> None:
            nonlocal shown, shown_at
            # Only after a result, since drawing while a kernel is timed on the CPU would show in its time.
            if len(sweep.trials) > shown and (now := time.perf_counter()) > shown_at + _REPORT_SECONDS:
                shown, shown_at, self.progress = len(sweep.trials), now, min(1, (now - start) / budget)
                self._changed()

        try:
            sweep.runner.ahead([])
            sweep.run(Search(self.space, sweep.trials), _SEARCH_SHARE * budget, self._stop, report)
            left = start + budget - time.perf_counter()
            if (best := sweep.result().best) and left > 0 and not self._stop.is_set():
                sweep.run(self._plane(best.knobs, plane(best.knobs)), left, self._stop, report)
        finally:
            self.progress = None
        if best := sweep.result().best:
            done(best.knobs)
        self._changed()

    def _plane(self, knobs: Knobs, names: Sequence[str]) -> Iterator[Knobs]:
        """Outwards from `knobs`."""
        dials = self.dials(knobs)
        centre, cells = dials_of(knobs), itertools.product(*(dials[name] for name in names))
        for values in sorted(cells, key=lambda cell: sum(map(distance, cell, (centre[name] for name in names)))):
            given = turned(knobs, **dict(zip(names, values)))
            with suppress(*REFUSALS):
                yield self.space.complete(given).knobs
