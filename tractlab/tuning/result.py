"""The outcome of tuning one kernel: plain data, which needs no device to be read."""

import json
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

import pandas as pd

from tractlab.core.errors import ArgumentError, TractlabWarning
from tractlab.device import store
from tractlab.device.store import Entry, Key, StoreError
from tractlab.measure.result import Result
from tractlab.measure.timer import Timing, time_text
from tractlab.runtime.operands import forget_calls
from tractlab.tuning.work import COPY, About, Candidate, Trial, knobs_text

YARDSTICKS = {
    "tract": "tract's scheme",
    "default": "untuned default",
    "kept": "kept before",
    "built-in": "built-in source",
    "copy": "copy floor",
}
TIME_COLUMNS = ("time_us", "default_us", "tract_us", "copy_us")
_WIDEST_TIE = 1.1
_ENDINGS = {"stopped": ", stopped early", "out of time": ", when the budget ran out"}


@dataclass(frozen=True, repr=False)
class Tuning(Result):
    """`best` is None only if no candidate gave the right answer."""

    key: Key
    about: About
    nbytes: int
    clock: str
    trials: Sequence[Trial]
    yardsticks: Mapping[str, Trial]
    """By name: `tract` (for a pool), `default` and `copy`; `kept` and `built-in` where they apply."""
    best: Trial | None
    seconds: float
    ending: str
    """`done`, `out of time`, `stopped` or `failed`; empty if there was no sweep."""

    @property
    def speedup(self) -> float:
        """How many times longer the untuned default takes than the best."""
        default = self.yardsticks.get("default")
        return default.time_us / self.best.time_us if default and self.best else math.nan

    @property
    def improves(self) -> bool:
        """Whether keeping the best makes no call slower. Only a restricted space can rule out all that would."""
        rivals = [trial for name, trial in self.yardsticks.items() if name in ("default", "kept")]
        best = self.best
        return bool(best and rivals and all(no_slower(best.seconds, r.seconds, r.verdict == "tie") for r in rivals))

    def table(self) -> pd.DataFrame:
        """Per candidate, the best first: its knobs, its time with a 95% interval, and its status."""
        names = {trial.candidate: name for name, trial in reversed(list(self.yardsticks.items()))}
        trials = [trial for trial in self.trials if trial.candidate != COPY]
        trials.sort(key=lambda trial: (trial.verdict != "best", not trial.verdict, trial.seconds))
        knobs = list(dict.fromkeys(name for trial in trials for name in trial.knobs))
        table = pd.DataFrame([[trial.knobs.get(name) for name in knobs] for trial in trials], None, knobs, object)
        if any(trial.candidate.edited for trial in trials):
            table["edited"] = [trial.candidate.edited for trial in trials]
        facts = [(*self._figures(t), t.status, t.verdict, names.get(t.candidate, ""), t.note) for t in trials]
        columns = ["time_us", "low_us", "high_us", "gb_per_s", "status", "verdict", "yardstick", "note"]
        return table.convert_dtypes().join(pd.DataFrame(facts, None, columns))

    def summary(self) -> pd.DataFrame:
        """The best beside its yardsticks."""
        rows = {"best": self.best} if self.best else {}
        rows |= {words: self.yardsticks[name] for name, words in YARDSTICKS.items() if name in self.yardsticks}
        scale = self.best.time_us if self.best else math.nan
        facts = [
            (words, *self._figures(t), t.time_us / scale, "" if t.candidate == COPY else knobs_text(t.knobs))
            for words, t in rows.items()
        ]
        return pd.DataFrame(facts, columns=["", "time_us", "low_us", "high_us", "gb_per_s", "over_best", "knobs"])

    def keep(self) -> None:
        """Store the best, for later calls and plans in any process."""
        keep([self])

    def entry(self) -> Entry:
        if not self.best:
            raise ArgumentError("there is nothing to keep, since no candidate gave the right answer")
        if self.best.candidate.edited:
            raise ArgumentError("an edited kernel cannot be kept, since later calls run the built-in source")
        places = {trial.candidate: place for place, trial in enumerate(self.trials)}
        report = {
            **self.about._asdict(),
            **{name: getattr(self, name) for name in ("nbytes", "clock", "seconds", "ending")},
            "trials": [_dumped(trial) for trial in self.trials],
            "yardsticks": {name: places[trial.candidate] for name, trial in self.yardsticks.items()},
            "best": places[self.best.candidate],
        }
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return Entry(self.key, json.dumps(self.best.knobs), now, json.dumps(report))

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        report = json.loads(entry.report)
        trials = tuple(map(_loaded, report["trials"]))
        yardsticks = {name: trials[place] for name, place in report["yardsticks"].items()}
        about, best = About(*(report[name] for name in About._fields)), trials[report["best"]]
        sizes, ending = (report["nbytes"], report["clock"]), (report["seconds"], report["ending"])
        return cls(entry.key, about, *sizes, trials, yardsticks, best, *ending)

    def _figures(self, trial: Trial) -> tuple[float, ...]:
        if not trial.timing:
            return (math.nan,) * 4
        low, high = trial.timing.interval if len(trial.timing.samples) > 1 else (math.nan, math.nan)
        return trial.time_us, low * 1e6, high * 1e6, self.nbytes / max(trial.seconds, 1e-12) / 1e9

    def _headline(self) -> str:
        where = f"{self.about}, on {self.key.device} ({self.key.hardware})"
        failed = [trial for trial in self.trials if not trial.timing and trial.status not in ("oversized", "invalid")]
        if not self.best:
            why = next((f"{t.status}: {t.note}" for t in failed or self.trials if not t.timing), "none was measured")
            return f"{where}: no candidate works.\n{why}"
        default, gain = self.yardsticks.get("default"), ""
        if default == self.best:
            gain = ", which is the default's"
        elif default and default.timing:
            ratio = f"{self.speedup:.2f}x as fast as" if default.verdict != "tie" else "a tie with"
            gain = f", {ratio} the default"
        tried = f"{len(self.trials) - ('copy' in self.yardsticks)} candidates"
        tried += f" in {self.seconds:.1f} s{_ENDINGS.get(self.ending, '')}" if self.ending else ""
        tried += f"; {len(failed)} failed" if failed else ""
        clock = " Times are by the wall clock, less an empty launch." * (self.key.device == "metalcompute")
        return f"{where}: {tried}.{clock}\nBest: {knobs_text(self.best.knobs)}; {time_text(self.best.seconds)}{gain}."

    def _preview(self) -> pd.DataFrame:
        return self.summary().drop(columns="knobs")

    def _repr_html_(self) -> str:
        return super()._repr_html_().replace("<p>", '<p style="white-space:pre-wrap">', 1)


def no_slower(seconds: float, rival: float, tie: bool) -> bool:
    """One stalled round makes a tie of any short race, so a tie excuses only a small loss."""
    return seconds <= rival * (_WIDEST_TIE if tie else 1)


def times_us(tuning: Tuning | None) -> list[float]:
    """The cells under `TIME_COLUMNS`, with NaN for what was not measured."""
    trials = {"time": tuning.best, **tuning.yardsticks} if tuning else {}
    found = (trials.get(column.removesuffix("_us")) for column in TIME_COLUMNS)
    return [trial.time_us if trial else math.nan for trial in found]


def keep(tunings: Sequence[Tuning]) -> None:
    store.change(store.store_path(), add=[tuning.entry() for tuning in tunings])
    forget_calls()


def keep_or_warn(keeping: Callable[[], None]) -> bool:
    """A store that cannot be written must not cost the caller the result of a sweep."""
    try:
        keeping()
    except StoreError as error:
        warnings.warn(f"the winners were not kept: {error}", TractlabWarning, stacklevel=3)
        return False
    return True


def _dumped(trial: Trial) -> dict[str, Any]:
    samples = [round(seconds * 1e6, 4) for seconds in trial.timing.samples] if trial.timing else []
    facts = {"status": trial.status, "verdict": trial.verdict, "note": trial.note, "found_s": round(trial.found_s, 3)}
    return {"knobs": trial.knobs, "samples_us": samples, **facts}


def _loaded(trial: Mapping[str, Any]) -> Trial:
    timing = Timing(tuple(us / 1e6 for us in trial["samples_us"])) if trial["samples_us"] else None
    candidate = Candidate.of(store.with_tuples(trial["knobs"]))
    return Trial(candidate, trial["status"], timing, trial["note"], trial["verdict"], trial["found_s"])
