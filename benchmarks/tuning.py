"""The tuner: how long a sweep takes and how good its winner is, beside an exhaustive search and Kernel Tuner.

Every sweep starts with no compiled kernel in memory or on disk. `--device opencl --tiny` rehearses it with no GPU.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import tractlab as tl
from benchmarks import pool_cases
from tractlab.device.gpu.launch import ceil_div
from tractlab.device.registry import find_device
from tractlab.tuning.bench import Bench
from tractlab.tuning.result import Tuning
from tractlab.tuning.session import Session, turned
from tractlab.tuning.space import REFUSALS, Space
from tractlab.tuning.tune import pool_work
from tractlab.tuning.work import Trial, knobs_text
from tractlab.views.tuner_scene import frame

CASES = {case.name: case for case in pool_cases.read("suite")}
SHAPES = (
    ("resnet_stem", "NCHW", "float32"),
    ("inception_avg_35", "NHWC", "float32"),
    ("yolo_sppf_5", "NHWC", "float16"),
    ("inception_max_71", "NCHW", "float16"),
    ("yolo_spp_13", "NCHW", "float32"),
    ("inception_global", "NHWC", "float32"),
)
"""Kernel Tuner gets the first three."""
NEAR = 1.03
PARTS = ("sweeps", "peer", "slider", "suite", "model")


class Pooled:
    def __init__(self, arguments: argparse.Namespace, name: str, layout: str, dtype: str) -> None:
        self.tiny, self.device, self.label = arguments.tiny, find_device(arguments.device), f"{name} {layout} {dtype}"
        case = replace(CASES[name], c=8) if self.tiny else CASES[name]
        self.subject = case.pool(layout), case.shape(layout, 1 if self.tiny else 32), dtype
        self.work = pool_work(*self.subject, "", self.device, None, None)
        self.space = Space(self.work, self.device)

    def tune(self, **settings: Any) -> Tuning:
        return tl.tune(*self.subject, self.device.name, keep=False, progress=False, **settings)

    @contextmanager
    def cold(self) -> Iterator[None]:
        temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        with temporary as folder, patch.dict(os.environ, TRACTLAB_CACHE_DIR=folder):
            self.device._functions.clear()
            yield

    def grids(self) -> list[dict[str, Any]]:
        """Some hundreds of candidates: `block` in powers of two and in odd tiles, and the other likely strategy."""
        strategies, grids = self.space.strategies, []
        if "block" in strategies:
            knobs, values = self.space.complete({"strategy": "block"}).knobs, self.space.values("block")
            grid = self.space.tiled_grid(knobs)
            rest = {"vector": list(values["vector"][-2:]), "outputs": [1, 2, 4], "columns": [1, 2]}
            tiles = [tile for tile in self.space.threadgroups(knobs) if 96 <= math.prod(tile) <= 256 and tile[2] <= 64]
            powers = [tile for tile in tiles if math.prod(tile) in (128, 256)]
            powers = sorted(powers, key=lambda tile: (-tile[0], -tile[1]))[:24]
            odd = sorted(set(tiles) - set(powers), key=lambda t: math.prod(map(ceil_div, grid, t)) * math.prod(t))[:8]
            grids += [{"strategy": "block", "threadgroup": each, **rest} for each in (powers, odd) if each]
        grids += [{"strategy": name} for name in strategies if name in ("separable", "cooperative")]
        if self.tiny:
            first = grids[0]
            return [
                {**first, "threadgroup": first["threadgroup"][:2], "outputs": [1, 2], "columns": [1], "vector": [1]}
            ]
        return grids

    def rematch(self, trials: list[Trial]) -> list[float]:
        """Their seconds in one fresh race, so that neither search is judged by its own luck."""
        with closing(Bench(self.work)) as bench:
            return [timing.median for timing in bench.race([trial.candidate for trial in trials], 0.1).result()]


def sweeps(pooled: Pooled) -> Tuning:
    """Returns the exhaustive search of the first grid."""
    with pooled.cold():
        start = time.perf_counter()
        tuning = pooled.tune()
        seconds = time.perf_counter() - start
        searches = [pooled.tune(space=grid, exhaustive=True) for grid in pooled.grids()]
        ours, *others = pooled.rematch([each.best for each in (tuning, *searches)])
    count = len({trial.candidate for each in searches for trial in each.trials if trial.timing})
    print(f"{pooled.label}: {len(tuning.trials)} candidates in {seconds:.2f} s; {knobs_text(tuning.best.knobs)}")
    print(f"  {ours * 1e6:.2f} us, {tuning.speedup:.3f}x the default's speed, {ours / min(others):.3f}x the time of")
    print(f"  the best of {count} candidates, which took {sum(each.seconds for each in searches):.1f} s to search")
    return searches[0]


def peer(pooled: Pooled, exhaustive: Tuning, workers: ProcessPoolExecutor) -> None:
    from benchmarks import tuning_peer

    chosen = pooled.grids()[0]
    space = Space(pooled.work, pooled.device, chosen)
    timed = {space.signature(t.candidate): t.seconds for t in exhaustive.trials if space.holds(t.candidate)}
    names, times = tuning_peer.parameters(chosen), {}
    for at in itertools.product(*names.values()):
        if at[:3] in chosen["threadgroup"]:
            times[at] = timed[space.signature(space.complete(tuning_peer.knobs_at(chosen, dict(zip(names, at)))))]
    target = NEAR * min(times.values())
    with pooled.cold():
        start = time.perf_counter()
        tuning = pooled.tune(space=chosen)
        seconds = time.perf_counter() - start
    hits = [
        t.found_s for t in tuning.trials if space.holds(t.candidate) and timed[space.signature(t.candidate)] <= target
    ]
    share = timed[space.signature(tuning.best.candidate)] / min(times.values())
    print(
        f"{pooled.label}, {len(times)} candidates, {sum(each <= target for each in times.values())} within 3%: "
        f"tractlab has one after {min(hits, default=math.inf):.2f} s and ends after {seconds:.2f} s at {share:.3f}x"
    )
    needed = tuning_peer.evaluations_needed(workers, chosen, times, target)
    strategy = min(needed, key=needed.get)
    evaluations = int(min(needed[strategy], tuning_peer.MOST_EVALUATIONS))
    print(f"  Kernel Tuner's evaluations to get there: {needed}")
    print(
        f"  {strategy} takes {tuning_peer.seconds_taken(space, chosen, strategy, evaluations):.2f} s for {evaluations}"
    )


def slider(pooled: Pooled) -> None:
    """From a request to the frame that the widget would send, for settings that are compiled but not yet measured."""
    shown = []
    session = Session(pooled.space, Bench(pooled.work), lambda: shown.append((frame(session, ()), time.perf_counter())))
    with closing(session):
        knobs, delays = session.current.knobs, []
        session.request(knobs)
        session.wait()
        for name, values in session.dials(knobs).items():
            for value in values[: 1 if pooled.tiny else 5]:
                try:
                    candidate = pooled.space.complete(turned(knobs, **{name: value}))
                except REFUSALS:
                    continue
                if candidate not in session.sweep.trials:
                    pooled.device.build(pooled.work.task, candidate.knobs)
                    shown.clear()
                    start = time.perf_counter()
                    session.request(candidate.knobs)
                    session.wait()
                    delays.append(min(at for each, at in shown if "verified" in each["reading"][1]) - start)
    median, worst = statistics.median(delays) * 1e3, max(delays) * 1e3
    print(f"{pooled.label}: {len(delays)} slider moves, median {median:.1f} ms, worst {worst:.1f} ms")


def suite(arguments: argparse.Namespace) -> None:
    ratios = []
    forms = list(itertools.product(CASES, ("NCHW", "NHWC"), ("float32", "float16")))
    for form in forms[:2] if arguments.tiny else forms:
        tuning = Pooled(arguments, *form).tune(budget=arguments.suite_budget)
        copy, default = (tuning.yardsticks[name].seconds for name in ("copy", "default"))
        ratios.append((tuning.best.seconds / copy, default / copy))
        print(*form, "over a copy: {:.3f} tuned, {:.3f} untuned;".format(*ratios[-1]), knobs_text(tuning.best.knobs))
    for name, column in zip(("tuned", "untuned"), zip(*ratios)):
        within = f"{sum(ratio <= 1.15 for ratio in column)} of {len(column)} within 1.15x"
        mean = statistics.geometric_mean(column)
        print(f"{name} over a copy: geometric mean {mean:.3f}, worst {max(column):.2f}, {within}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="small shapes and few candidates")
    parser.add_argument("--shapes", type=int, nargs="+", default=range(len(SHAPES)), help="which of the six to sweep")
    parser.add_argument("--suite-budget", type=float, default=4, help="seconds for each of the suite's 52 cases")
    parser.add_argument("--model-budget", type=float, default=60)
    arguments = parser.parse_args()
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # The driver's own cache of compiled kernels.
    device = find_device(arguments.device)
    print(f"{device.description}, {device.version}, {os.cpu_count()} cores")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as workers:
        for number in arguments.shapes if {"sweeps", "peer"} & set(arguments.parts) else ():
            exhaustive = sweeps(pooled := Pooled(arguments, *SHAPES[number]))
            if "peer" in arguments.parts and number < 3:
                peer(pooled, exhaustive, workers)
    if "slider" in arguments.parts:
        slider(Pooled(arguments, *SHAPES[0]))
    if "suite" in arguments.parts:
        suite(arguments)
    if "model" in arguments.parts:
        model = tl.zoo.tiny_cnn() if arguments.tiny else tl.zoo.resnet18()
        print(tl.tune(model, device=device.name, budget=arguments.model_budget, keep=False, progress=False))


if __name__ == "__main__":
    main()
