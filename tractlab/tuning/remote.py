"""A sweep over the workers of an executor, such as a Dask cluster. The machine that leads it needs no GPU."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, cast

from tractlab.core.errors import ArgumentError, DeviceError
from tractlab.device.base import Device
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.driver import Driver
from tractlab.device.registry import find_device
from tractlab.device.store import Key
from tractlab.measure.timer import Timing
from tractlab.tuning.bench import Bench
from tractlab.tuning.work import Candidate, Trial, Work

_IN_FLIGHT = 16
"""For an executor that does not say how many threads it has."""


@dataclass(frozen=True)
class Cluster:
    executor: Executor
    width: int

    @classmethod
    def of(cls, executor: Any) -> Cluster:
        if hasattr(executor, "get_executor"):  # A Dask client. Equal calls must run again, so they are not pure.
            return cls(executor.get_executor(pure=False), max(1, sum(executor.nthreads().values())))
        if not isinstance(executor, Executor):
            raise ArgumentError(f"executor must be a Dask client or a concurrent.futures.Executor, got {executor!r}")
        return cls(executor, _IN_FLIGHT)

    def device(self, name: str) -> Device:
        """A worker's device, which here can say what it would compile but cannot run it."""
        return self.executor.submit(_outline, name).result()


class Remote:
    """A `Runner`. Any worker screens a candidate, and the finalists race in one call, so on one worker."""

    def __init__(self, cluster: Cluster, work: Work, device: Device) -> None:
        self.width, self._submit = cluster.width, cluster.executor.submit
        self._bench = work, Key.of(device, work.task, work.threads)

    def screen(self, candidate: Candidate, best: float = math.inf) -> Future[Trial]:
        return self._submit(_call, *self._bench, "screen", candidate, best)

    def race(self, candidates: Sequence[Candidate], budget: float) -> Future[list[Timing]]:
        return self._submit(_call, *self._bench, "race", candidates, budget)

    def ahead(self, candidates: Sequence[Candidate]) -> None:
        """Nothing says which worker would get them."""

    def is_compiled(self, candidate: Candidate) -> bool:
        return False

    def close(self) -> None:
        """The executor is the caller's."""


def _outline(name: str) -> Device:
    device = find_device(name)
    if not isinstance(device, GpuDevice):
        return device
    return _Outline({name: getattr(device.driver, name) for name in Driver.__annotations__})


class _Outline(GpuDevice):
    def __init__(self, facts: dict[str, Any]) -> None:
        super().__init__(cast(Driver, SimpleNamespace(**facts)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Outline, (vars(self.driver),)


@lru_cache(1)
def _bench(work: Work, key: Key) -> Bench:
    """A worker keeps the data of the latest work."""
    if (own := Key.of(find_device(work.device), work.task, work.threads)) != key:
        differing = ", ".join(f"{name} {a!r} against {b!r}" for name, a, b in zip(Key._fields, own, key) if a != b)
        raise DeviceError(f"a worker is unlike the rest ({differing}); give all one kind of device and one tractlab")
    return Bench(work)


def _call(work: Work, key: Key, method: str, *arguments: Any) -> Any:
    return getattr(_bench(work, key), method)(*arguments).result()
