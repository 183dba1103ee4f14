"""tl.tune on pools and models."""

import itertools
import math
import random
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

import tractlab as tl
from tests.tuned import POOL, SHAPE, knobs_in_a_new_process, own_store  # noqa: F401
from tractlab.core.errors import ArgumentError
from tractlab.device.check import Problem
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.driver import Limits
from tractlab.device.registry import find_device
from tractlab.measure.timer import Timing
from tractlab.tuning import model as model_tuning
from tractlab.tuning.bench import Bench
from tractlab.tuning.problem import Memory, few_images, with_traps
from tractlab.tuning.search import Search
from tractlab.tuning.space import Space, distance
from tractlab.tuning.sweep import Sweep
from tractlab.tuning.tune import pool_work
from tractlab.tuning.work import COPY, Trial


class PaperGpu:
    """A driver that only has limits."""

    name, kind, description, version, clock, prelude = "paper", "gpu", "", "", "device", "prelude/cuda.h"
    limits = Limits(1024, 49152, 100, 1 << 34)


class Modelled:
    """A runner whose times are a function of the knobs."""

    width = 4

    def __init__(self, seconds, noise=0.0):
        self.seconds, self.noise, self.random, self.screened = seconds, noise, random.Random(0), []

    def _timing(self, candidate):
        exact = 0.5 if candidate == COPY else self.seconds(candidate.knobs)
        return Timing(tuple(exact * (1 + self.random.uniform(-self.noise, self.noise)) for _ in range(15)))

    def _done(self, result):
        future = Future()
        future.set_result(result)
        return future

    def screen(self, candidate, best=math.inf):
        self.screened.append(candidate)
        return self._done(Trial(candidate, "ok", self._timing(candidate)))

    def race(self, candidates, budget):
        return self._done(list(map(self._timing, candidates)))


def modelled_sweep(seconds, noise=0.0, limits=PaperGpu.limits, clock="device"):
    device = GpuDevice(type("Driver", (PaperGpu,), {"limits": limits, "clock": clock}))
    space = Space(pool_work(POOL, (32, 64, 112, 112), "float32", "", device, None, None), device)
    sweep = Sweep(space, Modelled(seconds, noise))
    sweep.run(Search(space, sweep.trials), 100)
    return sweep


def test_a_sweep_is_verified_timed_and_set_beside_its_yardsticks(device):
    gpu = device != "cpu"
    space = {"threadgroup": [(8, 4), (64, 64)], "vector": [1, 3], "outputs": 1, "columns": 1}
    tuning = tl.tune(POOL, SHAPE, device=device, budget=60 if gpu else 0.4, space=space if gpu else None, keep=False)
    table = tuning.table()
    assert tuning.best.knobs.items() <= table.iloc[0].to_dict().items() and table.verdict[0] == "best"
    assert table.low_us[0] <= tuning.best.time_us <= table.high_us[0]
    assert all(tuning.yardsticks[name].time_us > 0 for name in ("tract", "default", "copy"))
    assert tuning.yardsticks["default"].knobs == find_device(device).default_knobs(POOL.task(SHAPE), {})
    assert "copy floor" in repr(tuning) and "tract&#x27;s scheme" in tuning._repr_html_().replace("'", "&#x27;")
    assert table.time_us.notna().equals(table.status.isin(["ok", "dropped"]).rename("time_us"))
    if gpu:
        fates = {(trial.threadgroup, trial.knobs.get("vector")): trial.status for trial in tuning.trials}
        assert tuning.best.threadgroup == (8, 4, 1)
        assert (fates[(64, 64, 1), 1], fates[(8, 4, 1), 3]) == ("oversized", "invalid")


@pytest.mark.parametrize("best", [((8, 8, 4), 2, 6, 2), ((64, 2, 1), 1, 1, 1), ((4, 4, 32), 4, 12, 1)])
def test_the_search_finds_a_far_optimum_among_thousands(best):
    def seconds(knobs):
        if knobs["strategy"] != "block":
            return 9
        own = (knobs[name] for name in ("threadgroup", "vector", "outputs", "columns"))
        return 1 + 0.1 * sum(map(distance, own, best))

    sweep = modelled_sweep(seconds)
    assert sweep.result().best.seconds < 1.03 and len(sweep.trials) < sweep.space.size / 15
    assert len(set(sweep.runner.screened)) == len(sweep.runner.screened)


def test_the_built_in_yardstick_follows_a_winner_that_only_the_race_finds():
    device, edits = GpuDevice(PaperGpu()), {"pool/direct.c": tl.kernel_source("pool/direct.c") + "\n"}
    chosen = {"strategy": "direct", "threadgroup": [(32, 4), (32, 5)]}
    space = Space(pool_work(POOL, SHAPE, "float32", "", device, None, edits), device, chosen)
    runner = Modelled(lambda knobs: 1 if knobs["threadgroup"] == (32, 4, 1) else 1.1)
    runner.race = Modelled(lambda knobs: 1 if knobs["threadgroup"] == (32, 5, 1) else 1.1).race
    sweep = Sweep(space, runner)
    sweep.run(space.every(), 100)
    tuning = sweep.result()
    built_in = tuning.yardsticks["built-in"]
    assert tuning.best.threadgroup == built_in.threadgroup == (32, 5, 1)
    assert not built_in.candidate.edited and built_in.verdict == "tie"


def test_equal_candidates_tie_and_leave_the_default_in_place():
    tuning = modelled_sweep(lambda knobs: 1, noise=0.01).result()
    assert tuning.best == tuning.yardsticks["default"] and set(tuning.table().verdict) == {"best", "tie", ""}


def test_a_driver_that_counts_launches_gets_few_and_whole_simd_groups():
    falling = itertools.count()
    limits = replace(PaperGpu.limits, thread_multiple=32)
    sweep = modelled_sweep(lambda knobs: 0.98 ** next(falling), limits=limits, clock="wall")
    tiles = [candidate.knobs["threadgroup"] for candidate in sweep.runner.screened if candidate != COPY]
    assert len(tiles) < 80 and not any(math.prod(tile) % 32 for tile in tiles)


def test_an_interrupt_keeps_what_was_measured(monkeypatch):
    screen, count = Bench.screen, itertools.count()

    def interrupted(*arguments):
        if next(count) == 5:
            raise KeyboardInterrupt
        return screen(*arguments)

    monkeypatch.setattr(Bench, "screen", interrupted)
    tuning = tl.tune(POOL, SHAPE, device="cpu", budget=60)
    assert tuning.ending == "stopped" and tuning.table().time_us.count() == 4 and "stopped early" in repr(tuning)
    assert tl.tunings()[0].best.knobs == tuning.best.knobs


def test_a_kept_winner_serves_this_process_and_the_next(monkeypatch):
    cpu, x = find_device("cpu"), np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    before = POOL(x)
    tuning = tl.tune(POOL, x, device="cpu", budget=0.2, space={"strategy": "direct", "unroll": 3}, keep=False)
    assert len(tl.tunings()) == 0
    tuning.keep()
    built, build = [], cpu.build
    monkeypatch.setattr(cpu, "build", lambda task, knobs, *rest: built.append(knobs) or build(task, knobs, *rest))
    np.testing.assert_array_equal(POOL(x), before)
    assert built == [tuning.best.knobs] == knobs_in_a_new_process("cpu") and built[0]["strategy"] == "direct"
    for other in replace(POOL, layout="NHWC").task(SHAPE), POOL.task(SHAPE, "float16"), POOL.task((1, *SHAPE[1:])):
        assert cpu.knobs(other) == cpu.default_knobs(other, {})
    limit = {"threads": cpu.cores + 1}
    assert cpu.knobs(POOL.task(SHAPE), limit) == cpu.default_knobs(POOL.task(SHAPE), limit)
    tl.tunings().clear()
    POOL(x)
    assert built[-1] == cpu.default_knobs(POOL.task(SHAPE), {})


def test_a_winner_that_is_slower_than_the_default_is_not_kept():
    space = {"strategy": "direct", "vector": 1, "unroll": 1, "threads": 1}
    assert tl.tune(POOL, (1, 16, 64, 64), device="cpu", budget=0.2, space=space).speedup < 1
    assert len(tl.tunings()) == 0


@pytest.mark.parametrize("loss, kept", [(1.05, True), (30, False)])
def test_a_stalled_round_excuses_only_a_small_loss(loss, kept):
    device = GpuDevice(PaperGpu())
    space = Space(pool_work(POOL, SHAPE, "float32", "", device, None, None), device, {"strategy": "direct"})
    sweep, chosen = Sweep(space, Modelled(lambda knobs: 1)), space.complete({"strategy": "direct"})
    sweep.measure([space.default, chosen])
    sweep.finals = {space.default: Timing((1, 1, 1, 1, 1, 99)), chosen: Timing((loss,) * 6)}
    tuning = sweep.result()
    assert tuning.yardsticks["default"].verdict == "tie" and tuning.improves == kept


@pytest.mark.parametrize(
    "pool, dtype", [(replace(POOL, indices=True), "float16"), (POOL, "uint8"), (tl.Pool("avg", 2), "float64")]
)
def test_other_types_and_indices_are_verified(pool, dtype):
    table = tl.tune(pool, SHAPE, dtype, "cpu", budget=0.1, keep=False).table()
    assert set(table.status) <= {"ok", "dropped"}


def test_a_batch_of_repeated_images_has_the_references_answer():
    task = tl.Pool("avg", 3, 1, 1, layout="NHWC").task((7, 5, 6, 8))
    few = with_traps(Problem.seeded(few_images(task)))
    x, y = Memory.of(task.x, few.inputs[0]).array, Memory.of(task.y, few.expected[0]).array
    np.testing.assert_array_equal(task.reference([x])[0], y)
    assert 0 < np.isnan(y).mean() < 0.1


def twin_model():
    """Three equal convolutions, then a pool."""
    rng, node = np.random.default_rng(0), tl.testing.node
    nodes = [node("Conv", [a, "w"], [b], name=b, pads=[1] * 4) for a, b in ("xa", "ab", "bc")]
    nodes += [node("MaxPool", ["c"], ["y"], name="=pool", kernel_shape=[2, 2], strides=[2, 2])]
    x, w = rng.standard_normal((1, 16, 10, 10), np.float32), rng.standard_normal((16, 16, 3, 3), np.float32) / 12
    return tl.testing.graph_model(nodes, {"x": x}, {"w": w}), x


def test_a_model_tunes_each_kernel_once_and_its_plans_pick_up_the_winners(monkeypatch):
    monkeypatch.setattr(model_tuning, "_MOST", 0.25)
    (model, x), options = twin_model(), {"device": "cpu", "passes": False}
    stale = model.compile(**options)
    tuned = tl.tune(model, budget=60, keep=False, **options)
    table = tuned.table()
    assert dict(zip(table.nodes, table.calls))["a", "b", "c"] == 3 and len(tuned.tunings) == len(table)
    assert {"a", "b", "c", "=pool"} <= tuned.best.keys() and tuned.speedup > 0 and "untuned" in repr(tuned)
    assert model.compile(**options) is stale
    convolution = next(tuning for tuning in tuned.tunings if tuning.about.name == "Conv 'a'")
    other = next(t for t in convolution.trials if t.timing and t not in convolution.yardsticks.values())
    replace(convolution, best=other).keep()
    steps = {step.sources: step for step in model.compile(**options).steps}
    assert steps["b",].jobs[0].kernel.knobs == steps["c",].jobs[0].kernel.knobs == other.knobs
    tl.testing.assert_close(model.run(x, **options)["y"], stale.run(x)["y"])
    tuned.keep()
    assert len(tl.tunings()) == len(table)


def test_a_sweep_runs_on_a_dask_cluster(own_store):  # noqa: F811
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        cluster.get_client() as client,
    ):
        space = {"strategy": "direct", "unroll": [1, 2, 3, 4], "vector": [1, 2], "threads": 1}
        tuning = tl.tune(POOL, SHAPE, device="cpu", executor=client, space=space, budget=60, keep=False)
        direct = [trial for trial in tuning.trials if trial.timing and trial.knobs["strategy"] == "direct"]
        served = client.run(lambda: __import__("tractlab.tuning.remote", fromlist="_")._bench.cache_info().hits)
    assert len({(t.knobs["unroll"], t.knobs["vector"]) for t in direct}) == 8 and tuning.best.verdict == "best"
    assert len(served) == 2 and min(served.values()) > 0
    assert tuning.key == tl.tune(POOL, SHAPE, device="cpu", budget=0.01, keep=False).key


@pytest.mark.parametrize(
    "arguments, settings, message",
    [
        ((POOL,), {}, "needs the shape"),
        (("max", SHAPE), {}, "expected a tl.Pool"),
        ((POOL, (4, 4)), {}, "has 4 axes"),
        ((POOL, (0, 1, 5, 5)), {}, "may hold 1 to"),
        ((POOL, (1 << 20, 1 << 20, 5, 5)), {}, "may hold 1 to"),
        ((POOL, "big"), {}, "whole numbers"),
        ((POOL, SHAPE, "real"), {}, "dtype 'real' is unknown"),
        ((POOL, SHAPE), {"budget": math.nan}, "budget must be"),
        ((POOL, SHAPE), {"space": {"threadgroup": 32}}, "no strategy on cpu has"),
        ((POOL, SHAPE), {"space": {"strategy": "best"}}, "does not suit"),
        ((POOL, SHAPE), {"space": {"rows": []}}, "1 to 100,000 values"),
        ((POOL, SHAPE), {"space": {"rows": [1.5]}}, "whole numbers"),
        ((POOL, SHAPE), {"space": {"rows": range(999), "unroll": range(999)}, "exhaustive": True}, "narrow the space"),
        ((POOL, SHAPE), {"vector": 4}, "in space="),
        ((POOL, SHAPE), {"edits": {"pool/block.c": ""}}, "edits are to GPU kernels"),
        ((POOL, SHAPE), {"executor": 4}, "executor must be"),
    ],
)
def test_bad_arguments_are_explained(arguments, settings, message):
    with pytest.raises(ArgumentError, match=message):
        tl.tune(*arguments, device="cpu", **settings)
