"""tl.tuner from Python. tests/browser/test_tuner.py drives it with a mouse."""

import gc
import threading
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pytest

import tractlab as tl
from tests.test_tuning import PaperGpu
from tests.tuned import POOL, SHAPE, own_store  # noqa: F401
from tractlab.core.errors import ArgumentError
from tractlab.device.gpu.device import GpuDevice
from tractlab.tuning.bench import Bench
from tractlab.tuning.space import Space
from tractlab.tuning.tune import pool_work
from tractlab.tuning.work import COPY
from tractlab.views.tuner_cover import cover_of, cover_scene


@pytest.fixture
def view():
    with closing(tl.tuner(POOL, SHAPE, device="cpu").wait()) as opened:
        yield opened


def test_the_latest_request_wins_and_its_neighbours_compile_ahead(view, monkeypatch):
    entered, release, screen, ahead = threading.Event(), threading.Event(), Bench.screen, []
    monkeypatch.setattr(Bench, "screen", lambda *given: entered.set() or (release.wait(60) and screen(*given)))
    monkeypatch.setattr(Bench, "ahead", lambda bench, candidates: ahead.extend(candidates))
    for unroll in 11, 12, 13, 14:
        view.knobs = {"strategy": "direct", "unroll": unroll}
        assert entered.wait(60) and view.frame["reading"][0] == "Compiling…" and not view.frame["keepable"]
    release.set()
    assert set(view.wait().table().query("unroll > 10").unroll) == {11, 14}
    assert "verified" in view.frame["reading"][1]
    assert ahead and all(len(set(each.settings) - set(view.session.current.settings)) == 1 for each in ahead)


def test_a_gpu_measures_while_every_compiler_is_busy(monkeypatch):
    gpu, release = GpuDevice(PaperGpu()), threading.Event()
    monkeypatch.setattr("tractlab.tuning.bench.find_device", lambda name: gpu)
    monkeypatch.setattr(Bench, "_lay_out", lambda bench: None)
    monkeypatch.setattr(Bench, "_kernel", lambda bench, candidate: release.wait(60))
    monkeypatch.setattr(Bench, "_screen", lambda bench, candidate, best: "measured")
    with closing(Bench(pool_work(POOL, SHAPE, "float32", "", gpu, None, None))) as bench:
        try:
            for _ in range(4):
                bench.ahead([COPY] * 64)
            assert bench.screen(COPY).result(20) == "measured"
        finally:
            release.set()


def test_the_first_moves_meet_no_full_collection(view):
    before = gc.get_stats()[2]["collections"]
    view.configure()
    assert (opened := gc.get_stats()[2]["collections"]) > before
    for unroll in 1, 2, 3:
        view.knobs = {"strategy": "direct", "unroll": unroll}
        view.wait()
    assert gc.get_stats()[2]["collections"] == opened


def test_an_invalid_setting_is_explained_not_run(view):
    before = len(view.table())
    view.knobs = {"unroll": 99}
    assert "unroll must be from 1 to" in view.wait().frame["problem"] and len(view.table()) == before
    with pytest.raises(ArgumentError, match="cannot be kept"):
        view.keep()


def test_a_sweep_ends_on_its_winner_which_keep_stores(view):
    result = view.sweep(0.5).wait().result
    assert view.knobs == result.best.knobs and len(result.table()) > 2
    assert view.keep().best.knobs == tl.tunings()[0].best.knobs == result.best.knobs and view.frame["kept"]
    with closing(tl.tuner(POOL, SHAPE, device="cpu")) as again:
        assert again.knobs == result.best.knobs


def test_other_work_starts_afresh_and_bad_work_changes_nothing(view):
    view.answer_configure(layout="NHWC")
    assert view.subject["shape"] == "4x12x14x4" and view.wait().result.about.layout == "NHWC"
    view.answer_configure(shape="(2, 9, 9, 8)", dtype="float16")
    for shape in "1x2", "big", "1x99999x99999x9":
        with pytest.raises(ArgumentError):
            view.answer_configure(shape=shape)
    assert view.wait().result.about[2:] == ("2x9x9x8", "NHWC", "float16") and "define" in view.source


def test_a_nodes_name_stays_text_in_the_picture():
    node = tl.testing.node("MaxPool", ["x"], ["y"], name="<script>&", kernel_shape=[2, 2])
    model = tl.testing.graph_model([node], {"x": np.ones((1, 2, 6, 6), "float16")})
    with closing(tl.tuner(model.node("y"), device="cpu").wait()) as view:
        text = " ".join(ElementTree.fromstring(view.picture()).itertext())
    assert "<script>&" in text and "float16" in text and "copy floor" in text


def test_the_cover_counts_idle_threads():
    device = GpuDevice(PaperGpu)
    space = Space(pool_work(POOL, (1, 2, 20, 20), "float32", "", device, None, None), device)
    cover = cover_of(space, space.complete({"strategy": "direct", "threadgroup": (8, 4)}).knobs)
    assert cover[:2] == ((10, 10), (8, 4)) and f"{1 - 100 / (16 * 12):.0%} of the threads are idle" in cover.story
    assert "■ idle" in cover_scene(cover).svg()
    for strategy in space.strategies:
        assert cover_scene(cover_of(space, space.complete({"strategy": strategy}).knobs)).height > 0
