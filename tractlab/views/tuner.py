"""`tl.tuner`: a pool's knobs as sliders, each move measured at once."""

import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd
import traitlets
from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError
from tractlab.core.layout import Layout
from tractlab.device.base import Knobs
from tractlab.device.registry import available_devices, find_device
from tractlab.ops.poolspec import PoolSpec
from tractlab.runtime.network import ModelNode
from tractlab.tuning.result import Tuning
from tractlab.tuning.session import Session
from tractlab.tuning.space import Space
from tractlab.tuning.tune import TIMEOUT, checked_seconds, pool_subject, pool_work, runner_for
from tractlab.tuning.work import knobs_text
from tractlab.views import tuner_scene
from tractlab.views.widget import Widget

SWEEP_BUDGET = 10.0


class Tuner(Widget):
    """Set `knobs`, or call `configure`, `sweep`, `stop` and `keep`, as the controls do. `wait` for the measurements."""

    script = "tuner.js"
    styles = ("tuner.css",)

    knobs = traitlets.Dict(help="those asked for; the rule fills in the rest").tag(sync=True)
    axes = traitlets.List(traitlets.Unicode(), help="the heat map's dials, across and down").tag(sync=True)
    frame = traitlets.Dict().tag(sync=True)
    subject = traitlets.Dict().tag(sync=True)

    def __init__(
        self, pool: PoolSpec, shape: Any, dtype: Any, name: str, device: str, edits: Any, timeout: float
    ) -> None:
        self._name, self._edits, self._timeout, self._drawing = name, edits, timeout, threading.Lock()
        self.session = self._session(pool, shape, dtype, device)
        super().__init__()
        self._open(pool, shape)
        self.observe(lambda _: self.session.request(self.knobs), "knobs")
        self.observe(lambda _: self._draw(), "axes")

    @property
    def result(self) -> Tuning:
        """All that has been measured for the present device, shape, layout and type."""
        return self.session.sweep.result()

    def table(self) -> pd.DataFrame:
        return self.result.table()

    @property
    def source(self) -> str:
        """The text that is compiled for the current setting."""
        return self.session.space.source(self.session.current)

    def configure(
        self, device: str | None = None, shape: Any = None, layout: str | None = None, dtype: DTypeLike | None = None
    ) -> Self:
        """Start afresh on other work. A new layout alone rearranges the shape with it."""
        pool, work = self.pool if layout is None else replace(self.pool, layout=layout), self.session.space.work
        if shape is None:
            shape = pool.axes.arrange(self.pool.axes.canonical(self.shape, 1))
        fresh = self._session(pool, shape, work.about.dtype if dtype is None else dtype, device or work.device)
        self.session.close()
        self.session = fresh
        self._open(pool, shape)
        return self

    def sweep(self, budget: float = SWEEP_BUDGET) -> Self:
        """Start a sweep. When it ends the sliders go to the winner, unless they have been moved since."""
        session, before = self.session, self.knobs

        def plane(knobs: Knobs) -> list[str]:
            return tuner_scene.map_axes(session.dials(knobs), self.axes)

        def done(knobs: Knobs) -> None:
            if self.session is session and self.knobs == before:
                self.knobs = dict(knobs)

        session.start_sweep(checked_seconds("budget", budget), plane, done)
        return self

    def stop(self) -> Self:
        self.session.stop()
        return self

    def keep(self) -> Tuning:
        """Wait, then store the current setting for later calls and plans."""
        return self.wait().session.keep()

    def wait(self) -> Self:
        """Return once the current setting is measured and any sweep has ended."""
        self.session.wait()
        return self

    def close(self) -> None:
        if session := getattr(self, "session", None):
            session.close()
        super().close()

    def picture(self) -> str:
        return tuner_scene.picture(self.session, self.axes)

    def answer_configure(self, shape: str | None = None, **others: str) -> None:
        if shape is not None and not re.fullmatch(r"[(\[\s]*\d{1,12}([x×,\s]+\d{1,12})*[,)\]\s]*", shape):
            raise ArgumentError(f"a shape is whole numbers, as in 1x64x112x112; got {shape[:40]!r}")
        self.configure(shape=shape and tuple(map(int, re.findall(r"\d+", shape))), **others)

    def answer_devices(self) -> list[str]:
        return [device.name for device in available_devices()]

    def answer_source(self) -> str:
        return self.source

    def answer_sweep(self) -> None:
        self.sweep()

    def answer_stop(self) -> None:
        self.stop()

    def answer_keep(self) -> None:
        self.session.keep()

    def _session(self, pool: PoolSpec, shape: Any, dtype: Any, device: str) -> Session:
        target = find_device(device)
        work = pool_work(pool, shape, dtype, self._name, target, None, self._edits)
        return Session(Space(work, target), runner_for(work, target, self._timeout), self._draw)

    def _open(self, pool: PoolSpec, shape: Any) -> None:
        self.pool, self.shape, space = pool, tuple(shape), self.session.space
        about, axes, knobs = space.work.about, pool.axes, self.session.current.knobs
        types = ["float32", "float16", "float64", *["uint8", "int8"] * (pool.kind == "max"), about.dtype]
        self.subject = {
            **about._asdict(),
            "device": space.device.name,
            "hardware": space.device.description + ", by the wall clock" * (space.device.name == "metalcompute"),
            "layouts": [Layout(axes.spatial, last, axes.batched).name for last in (False, True)],
            "dtypes": list(dict.fromkeys(types)),
            "edited": list(dict(space.work.edits)),
        }
        self.knobs = knobs
        self.session.request(knobs)

    def _draw(self) -> None:
        with self._drawing:
            self.frame = tuner_scene.frame(self.session, self.axes)

    def __repr__(self) -> str:
        space = self.session.space
        return f"<Tuner of {space.work.about}, on {space.device.name}: {knobs_text(self.session.current.knobs)}>"


def tuner(
    pool: PoolSpec | ModelNode,
    shape: Any = None,
    dtype: DTypeLike | None = None,
    device: str = "auto",
    *,
    edits: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> Tuner:
    """Sliders for a pool's knobs, with its time beside the yardsticks and a heat map. The arguments are `tune`'s."""
    return Tuner(*pool_subject(pool, shape, dtype), device, edits, checked_seconds("timeout", timeout))
