"""Kernel Tuner on one of our pool kernels, over the same candidates.

Its strategies are ranked in its own simulation mode, on the times of our exhaustive search. The best one then runs for
real, with verification, for as many evaluations as it needs in the median to come within the target.
"""

import contextlib
import io
import json
import math
import random
import signal
import statistics
import tempfile
import time
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import kernel_tuner
import numpy as np

from tractlab.core.match import TOLERANCE
from tractlab.device.check import Problem
from tractlab.device.gpu.source import assemble, kernel_files
from tractlab.tuning.problem import Memory, few_images
from tractlab.tuning.space import Space

STRATEGIES = (
    *("random_sample", "genetic_algorithm", "simulated_annealing", "pso", "diff_evo", "firefly_algorithm"),
    *("greedy_ils", "greedy_mls", "mls", "dual_annealing", "hybrid_vndx", "adaptive_tabu_greywolf", "bayes_opt"),
)
SEEDS = 15
MOST_EVALUATIONS = 40
REPLAY_SECONDS = 10

_BLOCK = ("block_size_x", "block_size_y", "block_size_z")
# Kernel Tuner launches a threadgroup in three dimensions, and our kernels count its threads in one.
_UNFLATTENED = {
    "threadIdx.x": "(threadIdx.x + TILE_X * (threadIdx.y + TILE_Y * threadIdx.z))",
    "get_local_id(0)": "(get_local_id(0) + TILE_X * (get_local_id(1) + TILE_Y * get_local_id(2)))",
    "(THREADS, 1, 1)": "(TILE_X, TILE_Y, TILE_Z)",
}

Point = tuple[int, ...]
"""A threadgroup's three sizes, then the other knobs."""


def parameters(chosen: Mapping[str, Any]) -> dict[str, list[int]]:
    blocks = {name: sorted(set(sizes)) for name, sizes in zip(_BLOCK, zip(*chosen["threadgroup"]))}
    return blocks | {f"knob_{name}": list(v) for name, v in chosen.items() if name not in ("strategy", "threadgroup")}


def knobs_at(chosen: Mapping[str, Any], settings: Mapping[str, int]) -> dict[str, Any]:
    rest = {name.removeprefix("knob_"): int(value) for name, value in settings.items() if name.startswith("knob_")}
    return {"strategy": chosen["strategy"], "threadgroup": tuple(int(settings[name]) for name in _BLOCK), **rest}


def _tune(chosen: Mapping[str, Any], strategy: str, seed: int, most: int, *kernel: Any, **rest: Any) -> list[Any]:
    random.seed(seed)
    np.random.seed(seed)
    tiles = " or ".join(f"({' and '.join(map('{} == {}'.format, _BLOCK, tile))})" for tile in chosen["threadgroup"])
    settings = {"strategy": strategy, "strategy_options": {"max_fevals": most}, "restrictions": [tiles], "quiet": True}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return kernel_tuner.tune_kernel("entry", *kernel, parameters(chosen), **settings, **rest)[0]


def _give_up(*_: object) -> None:
    raise TimeoutError("a strategy can circle for ever among candidates that it has seen")


def _replay(chosen: Mapping[str, Any], times: Mapping[Point, float], target: float, strategy: str, seed: int) -> float:
    """How many distinct candidates a strategy evaluates up to the first that takes `target` or less."""
    names = list(parameters(chosen))
    costs = dict.fromkeys(("compile_time", "verification_time", "benchmark_time"), 0)
    cache = {",".join(map(str, at)): {**dict(zip(names, at)), "time": ms, **costs} for at, ms in times.items()}
    header = {"device_name": "", "kernel_name": "entry", "tune_params_keys": names, "tune_params": parameters(chosen)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cache.json")
        path.write_text(json.dumps({**header, "objective": "time", "cache": cache}, indent=""))
        simulated = {"cache": str(path), "simulation_mode": True, "lang": "OpenCL"}
        signal.signal(signal.SIGALRM, _give_up)
        signal.alarm(REPLAY_SECONDS)
        try:
            results = _tune(chosen, strategy, seed, MOST_EVALUATIONS, "__kernel void entry() {}", 1, [], **simulated)
        finally:
            signal.alarm(0)
    visited = dict.fromkeys(tuple(result[name] for name in names) for result in results)
    return next((count for count, at in enumerate(visited, 1) if times[at] <= target), math.inf)


def evaluations_needed(
    workers: Executor, chosen: Mapping[str, Any], times: Mapping[Point, float], target: float
) -> dict[str, float]:
    """By strategy, the median over seeds."""
    runs = {
        strategy: [workers.submit(_replay, chosen, times, target, strategy, seed) for seed in range(SEEDS)]
        for strategy in STRATEGIES
    }
    # Some strategies fail or hang on a small space. They are left out, and so are missing from what is printed.
    done = {strategy: seeds for strategy, seeds in runs.items() if not any(run.exception() for run in seeds)}
    return {strategy: statistics.median(run.result() for run in seeds) for strategy, seeds in done.items()}


def seconds_taken(space: Space, chosen: Mapping[str, Any], strategy: str, evaluations: int) -> float:
    """The data and the right answer are made beforehand, and are not counted."""
    task, device = space.work.task, space.device
    prelude, few = device.driver.prelude, Problem.seeded(few_images(task))
    text = kernel_files()[prelude]
    for flat, solid in _UNFLATTENED.items():
        text = text.replace(flat, solid)

    def launch(settings: Mapping[str, int]) -> Any:
        (only,) = device.launches(task, device.default_knobs(task, knobs_at(chosen, settings)))
        return only

    def threads(settings: Mapping[str, int]) -> Point:
        x, y, z = launch(settings).threadgroup
        return launch(settings).groups * x, y, z

    x, y = (Memory.of(view, images) for view, images in ((task.x, few.inputs[0]), (task.y, few.expected[0])))
    x, y = (memory.data[memory.offset :][: memory.view.nbytes].view(task.x.dtype) for memory in (x, y))
    arguments, answer, options = [x, np.zeros_like(y)], [None, y], ["--std=c++17", "-w"]
    if device.name != "cuda":
        arguments, answer, options = [x, np.int64(0), np.zeros_like(y), np.int64(0)], [None, None, y, None], []
    start = time.perf_counter()
    _tune(
        *(chosen, strategy, 0, evaluations),
        *(lambda settings: assemble(task, launch(settings), prelude, {prelude: text}), threads, arguments),
        answer=answer,
        atol=TOLERANCE[y.dtype.name],
        lang="NVCUDA" if device.name == "cuda" else "OpenCL",
        compiler_options=options,
    )
    return time.perf_counter() - start
