"""All that the tuner shows, drawn from a session: the time against its yardsticks, the heat map and the dials."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tractlab.core.theme import Theme
from tractlab.device.base import Knobs
from tractlab.measure.timer import time_text
from tractlab.tuning.result import YARDSTICKS, Tuning
from tractlab.tuning.session import AXES, Session, dials_of, turned
from tractlab.tuning.work import Trial, knobs_text
from tractlab.views.scene import Box, Scene, Style, Text
from tractlab.views.tuner_cover import cover_of, cover_scene

_WIDTH = 420
_MAP_HEIGHT = 230
_MAP_ORDER = ("x", "y", "outputs", "unroll", "rows", "vector")
_COLD = 1.5
"""In doublings of the best time, where the map's colour runs out."""


def caption(dial: str) -> str:
    return f"threadgroup {dial}" if dial in AXES else dial


def map_axes(dials: Mapping[str, Sequence[Any]], wanted: Sequence[str]) -> list[str]:
    """Across and down: those wanted if the strategy has them, else the dials that matter most."""
    ranked = sorted(dials, key=lambda name: (len(dials[name]) < 2, (*_MAP_ORDER, name).index(name)))
    return list(dict.fromkeys(name for name in (*wanted, *ranked) if name in dials))[:2]


def bars_scene(tuning: Tuning, current: Trial | None) -> Scene:
    """Bandwidth, so the longest bar is the best, and the copy floor is the length to reach."""
    rows = [("this setting", current, "blue")]
    rows += [("best so far", tuning.best, "green")] * bool(tuning.ending)
    for name, words in (YARDSTICKS | {"kept": "kept"}).items():
        if name in tuning.yardsticks:
            rows.append((words, tuning.yardsticks[name], "muted"))
    fastest = min((trial.seconds for _, trial, _ in rows if trial), default=1)
    scene, left, room = Scene(_WIDTH, 21 * max(4, len(rows))), 106, _WIDTH - 106 - 138
    for row, (words, trial, color) in enumerate(rows):
        y = 21 * row + 10
        scene.add(Text(left - 8, y, words, 12, "ink" if row == 0 else "muted", "end", row == 0))
        scene.add(Box(left, y - 7, room, 14, Style("panel", width=0)))
        if trial and trial.timing:
            seconds = max(trial.seconds, 1e-9)
            look = Style(color, 0.45 if color == "muted" else 1, width=0)
            scene.add(Box(left, y - 7, max(2, room * fastest / seconds), 14, look))
            scene.add(Text(left + room + 58, y, time_text(seconds), 12, "ink", "end"))
            scene.add(Text(_WIDTH, y, f"{_figure(tuning.nbytes / seconds / 1e9)} GB/s", 12, "muted", "end"))
    return scene


def map_scene(
    session: Session, tuning: Tuning, dials: Mapping[str, Sequence[Any]], axes: Sequence[str]
) -> tuple[Scene, dict[str, Any]]:
    """Each cell has the fastest trial with its two values. Also, by cell, the knobs to set and a description."""
    knobs = session.current.knobs
    columns = dials[axes[0]]
    rows: Sequence[Any] = dials[axes[1]] if len(axes) > 1 else [""]

    def place(of: Knobs) -> tuple[Any, ...]:
        return (*(dials_of(of).get(axis) for axis in axes), "")[:2]

    own = [
        t for t in tuning.trials if t.knobs.get("strategy") == knobs["strategy"] and session.space.holds(t.candidate)
    ]
    own.sort(key=lambda trial: (trial.verdict == "best", -trial.seconds))
    found = {place(trial.knobs): trial for trial in own if trial.status not in ("oversized", "invalid")}
    fastest = max(1e-9, min((trial.seconds for trial in own if trial.timing), default=1))
    unit, scale = ("ms", 1e3) if fastest > 1e-3 and own else ("µs", 1e6)
    left, top = 38, 38
    w, h = min(64, (_WIDTH - left) / len(columns)), min(30, _MAP_HEIGHT / len(rows))
    scene, cells = Scene(_WIDTH, top + h * len(rows) + 6), {}
    down = f"    ↓ {caption(axes[1])}" if len(axes) > 1 else ""
    scene.add(
        Text(0, 10, f"→ {caption(axes[0])}{down}", 11, "muted"), Text(_WIDTH, 10, f"time in {unit}", 11, "muted", "end")
    )
    size = min(11, w / 2.5, h * 0.8)
    scene.add(*(Text(left + (i + 0.5) * w, top - 9, str(a), size, "muted", "middle") for i, a in enumerate(columns)))
    scene.add(*(Text(left - 6, top + (j + 0.5) * h, str(b), size, "muted", "end") for j, b in enumerate(rows)))
    most = session.space.device.limits.get("max_threads", math.inf)
    for i, a in enumerate(columns):
        for j, b in enumerate(rows):
            trial, key = found.get((a, b)), f"cell:{i},{j}"
            if not trial and math.prod(value for axis, value in zip(axes, (a, b)) if axis in AXES) > most:
                continue
            box = Box(left + i * w + 1, top + j * h + 1, w - 2, h - 2, _look(trial, fastest), key)
            scene.add(box)
            if trial:
                scene.label(box, _figure(trial.seconds * scale) if trial.timing else "✕")
            setting = trial.knobs if trial else turned(knobs, **dict(zip(axes, (a, b))))
            fate = "not measured" if not trial else time_text(trial.seconds) if trial.timing else trial.status
            cells[key] = setting, f"{fate}: {knobs_text(setting)}"
            if trial and tuning.ending and trial == tuning.best:
                scene.marks.append(Box(box.x + 1, box.y + 1, w - 4, h - 4, Style(None, stroke="green", width=2.5)))
            if (a, b) == place(knobs):
                scene.marks.append(Box(box.x - 1, box.y - 1, w, h, Style(None, stroke="ink", width=1.6)))
    return scene, cells


def frame(session: Session, wanted_axes: Sequence[str]) -> dict[str, Any]:
    """What the widget's script needs."""
    tuning, current, knobs = session.sweep.result(), session.current, session.current.knobs
    trial = next((trial for trial in tuning.trials if trial.candidate == current), None)
    dials = session.dials(knobs)
    axes = map_axes(dials, wanted_axes)
    heat, cells = map_scene(session, tuning, dials, axes)
    strategies = session.space.strategies
    if not session.space.work.edits:
        strategies = list(session.space.device.space(session.space.work.task)["strategy"])
    fault = f"{trial.status.capitalize()}: {trial.note}" if trial and not trial.timing else ""
    usable = bool(trial and trial.timing and not session.refusal)
    return {
        "knobs": knobs,
        "strategies": strategies,
        "dials": [(name, caption(name), values) for name, values in dials.items()],
        "axes": axes,
        "cells": cells,
        "bars": bars_scene(tuning, None if session.refusal else trial).svg(),
        "map": heat.svg(),
        "cover": cover_scene(cover_of(session.space, knobs)).svg(),
        "reading": reading(session, tuning, trial),
        "problem": session.refusal or session.failure or fault,
        "progress": session.progress,
        "news": _news(session, tuning),
        "keepable": usable and not current.edited,
        "kept": usable and session.sweep.yardsticks.get("kept") == current,
    }


def reading(session: Session, tuning: Tuning, trial: Trial | None) -> tuple[str, str]:
    """The current setting's time or state, and a remark."""
    if session.refusal:
        return "Not run", ""
    if not trial:
        return f"{session.activity.capitalize()}…" if session.activity else "Not measured", ""
    if not trial.timing:
        return trial.status.capitalize(), ""
    low, high = trial.timing.interval
    remarks = ["verified", *[f"{time_text(low)} to {time_text(high)}"] * (low < high)]
    default = tuning.yardsticks.get("default")
    if default and default.timing and default.candidate != trial.candidate:
        raced = {default.candidate, trial.candidate} <= session.sweep.finals.keys()
        other_low, other_high = default.timing.interval
        tie = trial.timing.ties(default.timing) if raced else low <= other_high and other_low <= high
        remarks += ["a tie with the default" if tie else f"{default.seconds / trial.seconds:.2f}x the default's speed"]
    return time_text(trial.seconds), " · ".join(remarks)


def picture(session: Session, wanted_axes: Sequence[str], theme: Theme = "light") -> str:
    tuning, trial, knobs = session.sweep.result(), session.trial, session.current.knobs
    dials, scene = session.dials(knobs), Scene(750)
    scene.write(f"{session.space.work.about}, on {session.space.device.name}", 14, bold=True)
    scene.write(f"{knobs_text(knobs)}: {', '.join(filter(None, reading(session, tuning, trial)))}")
    scene.place(bars_scene(tuning, trial), 0, scene.height + 8)
    top = scene.height + 12
    scene.place(map_scene(session, tuning, dials, map_axes(dials, wanted_axes))[0], 0, top)
    scene.place(cover_scene(cover_of(session.space, knobs)), _WIDTH + 30, top)
    return scene.svg(theme)


def _news(session: Session, tuning: Tuning) -> str:
    measured = sum(trial.timing is not None and session.space.holds(trial.candidate) for trial in tuning.trials)
    if session.progress is not None:
        return f"Sweeping: {measured} measured"
    ending = {"": "", "stopped": "Stopped: ", "failed": "Gave up: "}.get(tuning.ending, "Swept: ")
    return f"{ending}{measured} measured"


def _look(trial: Trial | None, fastest: float) -> Style:
    if not trial:
        return Style("panel", width=0)
    if not trial.timing:
        return Style("red", 0.35, width=0)
    warmth = min(1, max(0, 1 - math.log2(max(trial.seconds, 1e-9) / fastest) / _COLD))
    return Style("blue", round(0.08 + 0.47 * warmth**2, 2), width=0)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}" if value >= 1 else f"{value:.2f}"
