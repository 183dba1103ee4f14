"""What the rules of all pooling strategies share: their limits, and how a given knob is checked."""

from collections.abc import Sequence
from typing import Any

from tractlab.core.errors import ArgumentError
from tractlab.device.base import Knobs

SHORT_CODE, LONG_CODE = 750, 6000
"""In instructions, which compile at about 20 a millisecond: what the rule aims for, and what is refused."""
MAX_PREFETCH = 1 << 18
NEAR_BYTES, CACHED_BYTES = 1 << 19, 12 << 20
"""Work larger than these is taken to come from the shared cache, and from main memory."""


def chosen(name: str, given: Knobs, allowed: Sequence[Any], default: Any) -> Any:
    if name not in given:
        return default
    if given[name] not in allowed:
        options = f"from {allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else f"one of {allowed}"
        raise ArgumentError(f"{name} must be {options} for this pool on the CPU, got {given[name]!r}")
    return allowed[allowed.index(given[name])]


def chosen_lanes(given: Knobs, default: int, most: int = 64) -> int:
    lanes: int = chosen("vector", given, [1 << power for power in range(7) if 1 << power <= max(1, most)], default)
    return lanes


def even(total: int, most: int) -> int:
    """The size of the parts when `total` is cut evenly into parts of at most `most`."""
    return -(-total // -(-total // most)) if total else 1
