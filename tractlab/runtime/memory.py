"""The memory plan: which steps wait for which, and which tensors share a buffer because their lives do not overlap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

from tractlab.device.base import Device
from tractlab.runtime.steps import Step, Storage

_CANDIDATES = 32
"""How many of the buffers freed last are tried for a new tensor."""


@dataclass(eq=False)
class Region:
    """One buffer, which tensors occupy in turn. `users` has a bit for each step that touches the present one."""

    device: Device
    nbytes: int
    users: int


def waits(steps: Sequence[Step]) -> list[set[int]]:
    """Per step, the earlier steps that wrote what it reads. Steps that write one storage write separate parts of it."""
    writers: dict[Storage, set[int]] = {}
    found = []
    for index, step in enumerate(steps):
        found.append({writer for storage in step.reads for writer in writers.get(storage, ())})
        for storage in step.writes:
            writers.setdefault(storage, set()).add(index)
    return found


def _finished_before(steps: Sequence[Step]) -> Iterator[int]:
    """Per step, a bit for each step that is sure to have ended before it starts. A GPU runs branches side by side."""
    masks: list[int] = []
    settled = 0
    for index, (step, earlier) in enumerate(zip(steps, waits(steps))):
        in_order = step.device == "cpu" or step.transfer is not None
        mask = (1 << index) - 1 if in_order else settled
        for other in () if in_order else earlier:
            mask |= masks[other] | 1 << other
        if in_order and (step.jobs or step.transfer):
            settled = mask | 1 << index
        masks.append(0 if in_order else mask)
        yield mask


def plan_memory(steps: Sequence[Step]) -> dict[Storage, Region]:
    """A buffer is reused only where the order of steps already makes that safe, so reuse costs no parallelism."""
    users: dict[Storage, int] = {}
    safe: dict[Storage, list[int]] = {}
    last: dict[Storage, int] = {}
    for index, (step, finished) in enumerate(zip(steps, _finished_before(steps))):
        for storage in (*step.reads, *step.writes):
            users[storage] = users.get(storage, 0) | 1 << index
        for storage in step.writes:
            safe.setdefault(storage, []).append(finished)
        last |= dict.fromkeys(step.storages, index)
    regions: dict[Storage, Region] = {}
    free: list[Region] = []
    for index, step in enumerate(steps):
        planned = [storage for storage in step.storages if storage.constant is None and not storage.value]
        for storage in planned:
            if storage not in regions:
                finished = reduce(and_, safe.get(storage, [0]))
                regions[storage] = _take(free, storage, finished)
                regions[storage].users = users.get(storage, 0)
        free += [regions[storage] for storage in planned if last[storage] == index]
    return regions


def _take(free: list[Region], storage: Storage, finished: int) -> Region:
    """The tightest free buffer that fits, else the largest, grown. Ties go to the latest freed, which is in cache."""
    usable = [r for r in free[: -_CANDIDATES - 1 : -1] if r.device is storage.device and not r.users & ~finished]
    if not usable:
        return Region(storage.device, storage.nbytes, 0)
    region = min(usable, key=lambda r: (r.nbytes < storage.nbytes, abs(r.nbytes - storage.nbytes)))
    free.remove(region)
    region.nbytes = max(region.nbytes, storage.nbytes)
    return region
