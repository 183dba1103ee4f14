"""Checks that every family makes of the knobs it is given."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from tractlab.core.errors import ArgumentError
from tractlab.core.text import dims
from tractlab.device.base import Knobs
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.launch import Triple


def choose(given: Knobs, name: str, allowed: Sequence[Any], default: Any) -> Any:
    """The given value of a knob, which must be one of `allowed`, or else the default."""
    if name not in given:
        return default
    if given[name] not in allowed:
        raise ArgumentError(
            f"{name}={given[name]!r} does not suit this work; use one of {', '.join(map(str, allowed))}"
        )
    return allowed[allowed.index(given[name])]


def as_threadgroup(value: Any) -> Triple:
    """An int, or one to three of them, as (x, y, z)."""
    try:
        sizes = [operator.index(size) for size in (value if hasattr(value, "__len__") else [value])]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise ArgumentError(f"threadgroup must be one to three positive whole numbers, as in (32, 4, 1); got {value!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def threadgroup_fault(threadgroup: Triple, limits: Limits) -> str | None:
    """Why a device cannot run this threadgroup, if it cannot."""
    threads = math.prod(threadgroup)
    if threads > limits.max_threads:
        return f"threadgroup {dims(threadgroup)} has {threads} threads, but the most is {limits.max_threads}"
    if threads % limits.thread_multiple:
        return (
            f"threadgroup {dims(threadgroup)} has {threads} threads, but needs a multiple of {limits.thread_multiple}"
        )
    return None


def given_or_flat(given: Knobs, threads: int, limits: Limits) -> Triple:
    """The given threadgroup, or else a row of `threads`, or of as many as the device allows."""
    threadgroup: Triple = given.get("threadgroup", (min(threads, limits.max_threads), 1, 1))
    return threadgroup


def flat_threadgroups(limits: Limits) -> list[Triple]:
    return [(threads, 1, 1) for threads in (32, 64, 128, 256, 512, 1024) if threads <= limits.max_threads]
