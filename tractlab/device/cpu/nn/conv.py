"""Chooses how a convolution runs, and tells the tuner what else it could try."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.window import per_axis
from tractlab.device.base import Knobs
from tractlab.device.cpu.family import Design
from tractlab.device.cpu.nn import cost, depthwise, direct, winograd
from tractlab.device.cpu.nn.cost import Schedule
from tractlab.device.cpu.nn.layer import Layer, layer_of, reach
from tractlab.device.cpu.nn.script import Script
from tractlab.device.cpu.target import Target, cores
from tractlab.tasks.conv import Convolution

_SCHEDULES = {"direct": direct.schedules, "winograd": winograd.schedules, "depthwise": depthwise.schedules}
_WRITERS = {"direct": direct.write, "winograd": winograd.write, "depthwise": depthwise.write}
_KNOBS = {"direct": ("blocks", "registers"), "winograd": ("blocks", "registers", "tile"), "depthwise": ("blocks",)}
_MAX_PADDING = 64
_SMALL_IMAGE = 128 * 128


def strategies(layer: Layer, target: Target) -> list[str]:
    return ["direct", *["winograd"] * bool(winograd.tiles(layer)), *["depthwise"] * depthwise.applies(layer, target)]


def knobs(task: Convolution, given: Knobs, target: Target) -> Knobs:
    if not task.y.size:
        return {}
    layer = layer_of(task)[0]
    _check_padding(layer)
    chosen = schedule(layer, given, target)
    return {name: getattr(chosen, name) for name in ("strategy", *_KNOBS[chosen.strategy])}


def _check_padding(layer: Layer) -> None:
    """A padded copy is made of what the windows span, which a vast stride or dilation can leave nearly empty."""
    axes = layer.rows, layer.columns
    spanned = math.prod(len(reach(axis, range(axis.out))) for axis in axes)
    used = math.prod(max(axis.size, axis.out) + axis.kernel for axis in axes)
    if spanned > max(_MAX_PADDING * used, _SMALL_IMAGE):
        raise UnsupportedError(f"the CPU kernel takes padding of up to {_MAX_PADDING} times the image")


def space(task: Convolution, strategy: str | None, target: Target) -> Mapping[str, Sequence[Any]]:
    if not task.y.size:
        return {}
    layer, threads = layer_of(task)[0], cores()
    chosen = schedule(layer, {"threads": threads, **({"strategy": strategy} if strategy else {})}, target)
    ranked = sorted(_SCHEDULES[chosen.strategy](layer, {"threads": threads}, target))
    values = {name: list(dict.fromkeys(getattr(each, name) for each in ranked))[:6] for name in _KNOBS[chosen.strategy]}
    return {"strategy": strategies(layer, target), **values}


def design(task: Convolution, knobs: Knobs, target: Target) -> Design:
    (layer, batch), script = layer_of(task), Script(target)
    chosen = schedule(layer, knobs, target)
    _WRITERS[chosen.strategy](script, layer, chosen)
    return script.design(chosen.cycles * min(knobs["threads"], chosen.blocks * chosen.parts * layer.groups), *batch)


def schedule(layer: Layer, given: Knobs, target: Target) -> Schedule:
    """The quickest by the cost model among those that have the given knobs."""
    checked = {"threads": given["threads"]}
    offered = strategies(layer, target)
    if "strategy" in given:
        if given["strategy"] not in offered:
            raise ArgumentError(
                f"strategy {given['strategy']!r} cannot run this convolution; use {' or '.join(offered)}"
            )
        offered = [given["strategy"]]
    if "blocks" in given:
        if not isinstance(given["blocks"], Integral) or int(given["blocks"]) < 1:
            raise ArgumentError(f"blocks must be a whole number of 1 or more, got {given['blocks']!r}")
        checked["blocks"] = int(given["blocks"])
    if "registers" in given:
        checked["registers"] = per_axis("registers", given["registers"], 2)
        if not cost.fits(target, *checked["registers"]):
            raise ArgumentError(
                f"registers {given['registers']} do not fit: use up to {cost.MAX_PIXELS} pixels, "
                f"with (pixels + 1) * vectors under {target.registers}"
            )
    if "tile" in given:
        checked["tile"] = per_axis("tile", given["tile"], 2)
        if checked["tile"] not in (tiles := winograd.tiles(layer)):
            advice = f"use one of {', '.join(map(str, tiles))}" if tiles else "leave it out"
            raise ArgumentError(f"this convolution has no Winograd tile {given['tile']}; {advice}")
    fitting = [name for name in offered if checked.keys() <= {"threads", *_KNOBS[name]}]
    return _quickest(layer, tuple(fitting or offered), tuple(checked.items()), target)


@lru_cache(1024)
def _quickest(layer: Layer, offered: Sequence[str], given: Sequence[tuple[str, Any]], target: Target) -> Schedule:
    return min(each for name in offered for each in _SCHEDULES[name](layer, dict(given), target))
