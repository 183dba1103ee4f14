"""The charts of profiles and comparisons."""

import base64
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from tractlab.core import theme
from tractlab.core.text import clipped, count_text
from tractlab.measure.families import FAMILIES, family
from tractlab.measure.lone import roofs
from tractlab.measure.peers import PEERS
from tractlab.measure.profile import Profile, lane
from tractlab.measure.timer import time_text

if TYPE_CHECKING:
    from tractlab.measure.compare import Comparison

_COLORS = theme.palette()
_SECONDS = FuncFormatter(lambda seconds, _: time_text(seconds) if seconds else "0")


class Chart(Figure):
    """A Matplotlib figure that shows itself once in a notebook, with no pyplot. It has `savefig` like any other."""

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        # JupyterLab shrinks a PNG to fit a narrow window, and would cut off an SVG.
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=2 * self.dpi)
        width = round(self.bbox.width)
        return {"image/png": base64.b64encode(file.getvalue()).decode()}, {"image/png": {"width": width}}

    def __repr__(self) -> str:
        return f"<Chart: {'; '.join(axes.get_title('left') for axes in self.axes)}>"


def _chart(height: float, *titles: str) -> tuple[Chart, list[Axes]]:
    chart = Chart(figsize=(10, height), dpi=90, layout="constrained", facecolor=_COLORS["paper"])
    for index, title in enumerate(titles):
        axes = chart.add_subplot(1, len(titles), index + 1, facecolor=_COLORS["paper"])
        axes.set_title(title, loc="left", fontsize=11, color=_COLORS["ink"], parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(_COLORS["line"])
        axes.tick_params(which="both", color=_COLORS["line"], labelcolor=_COLORS["ink"], labelsize=9)
    return chart, chart.axes


def _color(op: str) -> str:
    return _COLORS[FAMILIES[family(op)]]


def _legend(chart: Chart, ops: Iterable[str], *more: Any) -> None:
    present = set(map(family, ops))
    patches = [Patch(color=_COLORS[hue], label=name) for name, hue in FAMILIES.items() if name in present]
    chart.legend(handles=[*patches, *more], loc="outside lower center", ncols=5, frameon=False, fontsize=9)


def _bars(axes: Axes, rows: Sequence[tuple[str, float, str, str]], errors: Any = None) -> None:
    """Rows of a label, seconds, a colour and a note."""
    labels, seconds, colors, notes = ([row[column] for row in rows] for column in range(4))
    bars = axes.barh(range(len(rows)), np.array(seconds), 0.7, color=colors, xerr=errors, ecolor=_COLORS["ink"])
    axes.bar_label(bars, list(map(str, notes)), padding=4, fontsize=9, color=_COLORS["muted"])
    axes.set_yticks(range(len(rows)), [clipped(str(label), 36) for label in labels], parse_math=False)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)
    axes.margins(x=0.45)
    axes.set_ylim(max(len(rows), 1) - 0.5, -0.5)


def time_bars(profile: Profile, top: int) -> Chart:
    ops = profile.table("op").head(top)
    slowest = sorted(profile.parts(), key=lambda part: -part[2])[:top]
    height = 0.9 + 0.26 * max(len(ops), len(slowest), 2)
    chart, (left, right) = _chart(height, f"Time by op, of {time_text(profile.total)}", "Slowest")
    totals = [
        (f"{op} ({count})", us / 1e6, _color(op), f"{time_text(us / 1e6)}, {share:.0%}")
        for op, count, us, share in ops.itertuples(index=False)
    ]
    _bars(left, totals)
    _bars(right, [(name, seconds, _color(op), time_text(seconds)) for name, op, seconds in slowest])
    return chart


def timeline(profile: Profile) -> Chart:
    lanes = list(dict.fromkeys(lane(timed.step) for timed in profile.steps))
    chart, (axes,) = _chart(1.3 + 0.45 * len(lanes), f"{count_text(len(profile.steps), 'step')}, one after another")
    starts = np.cumsum([0, *(timed.seconds for timed in profile.steps)])
    for row, name in enumerate(lanes):
        own = [
            (start, timed) for start, timed in zip(starts, profile.steps) if lane(timed.step) == name and timed.seconds
        ]
        colors = [_color(timed.step.op) for _, timed in own]
        spans = [(start, timed.seconds) for start, timed in own]
        axes.broken_barh(spans, (row - 0.35, 0.7), facecolors=colors, edgecolor=_COLORS["paper"], linewidth=0.3)
    axes.set_yticks(range(len(lanes)), lanes)
    axes.invert_yaxis()
    axes.margins(x=0)
    axes.xaxis.set_major_formatter(_SECONDS)
    _legend(chart, (timed.step.op for timed in profile.steps if timed.seconds))
    return chart


def roofline(profile: Profile) -> Chart:
    chart, (axes,) = _chart(
        4.6, "A larger dot takes more time. One above its roof works from a cache, or saves multiplications"
    )
    kernels = [timed for timed in profile.steps if timed.step.flops and timed.step.nbytes and timed.seconds]
    intensities = [timed.step.flops / timed.step.nbytes for timed in kernels]
    speeds = [timed.step.flops / timed.seconds / 1e9 for timed in kernels]
    sizes = [12 + 1500 * min(0.2, timed.seconds / profile.total) for timed in kernels]
    axes.scatter(intensities, speeds, sizes, [_color(timed.step.op) for timed in kernels], alpha=0.7, linewidths=0)
    low, high = min(intensities, default=1) / 2, max(intensities, default=1) * 2
    for device in dict.fromkeys(timed.step.target for timed in kernels):
        gflops, gb_per_s = roofs(device, profile.threads if device.name == "cpu" else None)
        knee = gflops / gb_per_s
        corners = np.array([min(low, knee / 2), knee, max(high, knee * 2)])
        label = f"{device.name}: a large copy {gb_per_s:.0f} GB/s, a large product {gflops:.0f} GFLOP/s"
        color = _COLORS["muted" if axes.lines else "ink"]
        axes.plot(corners, np.minimum(gflops, corners * gb_per_s), color=color, linewidth=1, label=label)
    axes.set(xscale="log", yscale="log", xlabel="FLOP per byte", ylabel="GFLOP/s")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    _legend(chart, (timed.step.op for timed in kernels), *axes.lines)
    return chart


def race_bars(comparison: "Comparison") -> Chart:
    table = comparison.table().dropna(subset="time_us")
    chart, (axes,) = _chart(0.7 + 0.34 * max(len(table), 2), "Time of one call, with its 95% interval")
    rows = [
        (
            side,
            us / 1e6,
            _COLORS["red" if not agrees else "muted" if side in PEERS else "blue"],
            f"{time_text(us / 1e6)}, {verdict}{'' if agrees else ', DIFFERENT ANSWER'}",
        )
        for side, us, verdict, agrees in table[["side", "time_us", "verdict", "agrees"]].itertuples(index=False)
    ]
    _bars(axes, rows, np.array([table["time_us"] - table["low_us"], table["high_us"] - table["time_us"]]) / 1e6)
    return chart
