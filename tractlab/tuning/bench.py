"""One piece of work set up on its device, in this process: compile a candidate, verify it, time it."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np

from tractlab.core.errors import ArgumentError, CompileError, UnsupportedError
from tractlab.core.view import ALIGN, View
from tractlab.device.base import Address, Device, Kernel
from tractlab.device.cache import MemoryCache
from tractlab.device.calls import program_of
from tractlab.device.check import Problem, place
from tractlab.device.cpu.target import cores
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.registry import find_device
from tractlab.measure.timer import SelfTimed, Timing, race
from tractlab.tasks.base import Task
from tractlab.tasks.copy import Copy
from tractlab.tuning.compilers import precompile
from tractlab.tuning.edits import pointed, sources
from tractlab.tuning.problem import Memory, few_images, with_traps
from tractlab.tuning.verify import Verifier, differ_kernel
from tractlab.tuning.work import COPY, Candidate, Trial, Work

_PAST_THE_CACHE = 160 << 20
"""A GPU's calls rotate over this many bytes, three times the largest L2 cache."""
_MOST_CALLS = 24
_LEAST_AHEAD = 4
_SAMPLES, _SAMPLING_SECONDS = 7, 0.012
_CLEAR_LOSS = 1.5
"""A candidate that twice takes this many times as long as the best so far is timed no further."""

_Sets = Sequence[Sequence[Address]]


class _Data(NamedTuple):
    verifier: Verifier
    sets: _Sets
    copy_sets: _Sets


@cache
def _turn(device: Device) -> threading.Lock:
    """Held for a measurement, so that two tuners on one device do not time each other."""
    return threading.Lock()


def counts_launches(device: Device) -> bool:
    """Whether this is a GPU driver with no clock of its own, which slows down with every launch that it has made."""
    return device.kind == "gpu" and device.clock == "wall"


def copy_of(task: Task) -> Copy:
    line = View.dense(np.float32, (max(4, task.nbytes // 32 * 4),))
    return Copy(line, line)


class Bench:
    """Its methods return at once. A GPU's candidates compile side by side, and are measured one at a time."""

    def __init__(self, work: Work) -> None:
        self.work, self.device = work, find_device(work.device)
        # Where kernels run on the CPU, a compiler at work would show in their times.
        self.width = cores() if self.device.kind == "gpu" else 1
        self._threads = self._compilers = ThreadPoolExecutor(1, "tractlab tuner")
        if self.device.kind == "gpu":
            # Compiling ahead has its own threads, so that a measurement never waits for one.
            self._threads = ThreadPoolExecutor(self.width + 3, "tractlab tuner")
            self._compilers = ThreadPoolExecutor(max(_LEAST_AHEAD, self.width), "tractlab compiler")
        self._kernels: MemoryCache[Kernel] = MemoryCache(128)
        self._compiled: set[Candidate] = set()
        self._ahead: list[Future[Kernel]] = []
        self._few = self._threads.submit(Problem.seeded, few_images(work.task))
        self.ready = self._threads.submit(self._lay_out)

    def screen(self, candidate: Candidate, best: float = math.inf) -> Future[Trial]:
        """Verify it and time it briefly. `best` is the seconds of the fastest so far."""
        return self._threads.submit(self._screen, candidate, best)

    def race(self, candidates: Sequence[Candidate], budget: float) -> Future[list[Timing]]:
        """Time verified candidates in turns."""
        return self._threads.submit(self._race, candidates, budget)

    def ahead(self, candidates: Sequence[Candidate]) -> None:
        """Compile these, in place of any from an earlier call that have not begun."""
        for future in self._ahead:
            future.cancel()
        nearest = candidates[: max(_LEAST_AHEAD, self.width)]
        self._ahead = [self._compilers.submit(self._kernel, candidate) for candidate in nearest]

    def is_compiled(self, candidate: Candidate) -> bool:
        return candidate in self._compiled

    def close(self) -> None:
        for threads in self._threads, self._compilers:
            threads.shutdown(wait=False, cancel_futures=True)

    def _lay_out(self) -> _Data:
        task, device = self.work.task, self.device
        with ThreadPoolExecutor() as helpers:
            poisoning = helpers.map(Memory.of, task.inputs)
            outputs = [Memory.of(view) for view in task.outputs]
            differs = [helpers.submit(differ_kernel, device, memory) for memory in outputs]
            trapped = helpers.submit(lambda: with_traps(self._few.result()))
            inputs = list(poisoning)
            for memory, images in zip(inputs, self._few.result().inputs):
                memory.fill(images)
            sets = self._sets(inputs, task.outputs)
            copy_sets = self._sets([], [copy_of(task).x] * 2)
            checks = [(memory, differ.result()) for memory, differ in zip(outputs, differs)]
            return _Data(Verifier(device, task, trapped.result(), inputs, checks), sets, copy_sets)

    def _sets(self, inputs: Sequence[Memory], others: Sequence[View]) -> _Sets:
        """The operands of each call in a timed program. Several calls in a row hide the cost of starting one."""
        task, device = self.work.task, self.device
        if device.kind == "gpu" and not counts_launches(device):
            calls = min(_MOST_CALLS, max(2, int(min(1e9 / task.nbytes, 2e10 / max(1, task.flops)))))
        else:
            calls = min(16, max(1, (1 << 20) // (task.nbytes + task.flops // 8))) if device.name == "cpu" else 1
        distinct = math.ceil(_PAST_THE_CACHE / task.nbytes) if device.kind == "gpu" and self.work.cold else 1
        count = min(calls, distinct)
        sets = [[*(memory.upload(device) for memory in inputs), *map(self._blank, others)] for _ in range(count)]
        return sets * max(1, calls // len(sets))

    def _blank(self, view: View) -> Address:
        """Memory whose contents do not matter. The host's must still be written once, or it is all one page."""
        if self.device.kind == "gpu" and not view.reach.start:
            offset = view.align % ALIGN
            return Address(self.device.allocate(offset + view.reach.stop * view.dtype.itemsize), offset)
        return place(self.device, view)

    def _kernel(self, candidate: Candidate) -> Kernel:
        device, task = self.device, self.work.task

        def build() -> Kernel:
            if candidate == COPY:
                return device.build(copy_of(task), device.default_knobs(copy_of(task), self.work.given))
            knobs = device.default_knobs(task, candidate.knobs)
            weights = self._few.result().weights if task.weights else ()
            if not isinstance(device, GpuDevice):
                return device.build(task, knobs, weights)
            if arch := device.driver.limits.cuda_arch:
                for source in sources(self.work, device, candidate):
                    precompile(source, arch)
            return device.build(task, knobs, weights, dict(self.work.edits) if candidate.edited else None)

        kernel = self._kernels.get(candidate, build)
        self._compiled.add(candidate)
        return kernel

    def _timer(self, candidate: Candidate) -> Callable[[], float]:
        data = self.ready.result()
        sets = data.copy_sets if candidate == COPY else data.sets
        program = program_of(self.device, self._kernel(candidate), *sets)
        return lambda: program.time() / len(sets)

    def _screen(self, candidate: Candidate, best: float) -> Trial:
        try:
            kernel = self._kernel(candidate)
            verifier = self.ready.result().verifier
            with _turn(self.device):
                if candidate != COPY and (fault := verifier.fault(kernel)):
                    return Trial(candidate, "wrong", note=fault)
                seconds = 0 if counts_launches(self.device) else _SAMPLING_SECONDS
                return _sampled(candidate, self._timer(candidate), best, seconds)
        except CompileError as error:
            return Trial(candidate, "uncompilable", note=pointed(str(error), dict(self.work.edits)))
        except (ArgumentError, UnsupportedError) as error:
            return Trial(candidate, "oversized", note=str(error))

    def _race(self, candidates: Sequence[Candidate], budget: float) -> list[Timing]:
        timers = {candidate: SelfTimed(self._timer(candidate)) for candidate in candidates}
        with _turn(self.device):
            timings = race(timers, 0, min_rounds=9) if counts_launches(self.device) else race(timers, budget)
        return [timings[candidate] for candidate in candidates]


def _sampled(candidate: Candidate, timer: Callable[[], float], best: float, seconds: float) -> Trial:
    deadline = time.perf_counter() + seconds
    first, *samples = timer(), timer()
    if min(first, *samples) > _CLEAR_LOSS * best:
        return Trial(candidate, "dropped", Timing((min(first, *samples),)))
    while len(samples) < 3 or (len(samples) < _SAMPLES and time.perf_counter() < deadline):
        samples.append(timer())
    return Trial(candidate, "ok", Timing(tuple(samples)))
