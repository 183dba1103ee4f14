"""What profiles and comparisons report. How fast anything is belongs to the benchmarks."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from matplotlib.text import Text

import tractlab as tl
from tests.explored import HOSTILE, block, normal
from tractlab.device.registry import find_device
from tractlab.measure import compare as comparing
from tractlab.measure import compare_pool
from tractlab.measure.peers import installed, pool_runner
from tractlab.measure.timer import Timing
from tractlab.runtime.execution import Workspace
from tractlab.testing import assert_close, graph_model, node


def words(chart):
    """The text of a chart, once it has been drawn as a notebook draws it."""
    assert chart._repr_mimebundle_()[0]["image/png"]
    return " ".join(text.get_text() for text in chart.findobj(Text))


def test_times_follow_their_steps_into_every_table(monkeypatch, device):
    walk, seconds = Workspace.walk, {"Conv": 3e-3, "MaxPool": 2e-3, "Sin+Cos": 5e-3}
    monkeypatch.setattr(Workspace, "walk", lambda *a: (replace(d, seconds=seconds.get(d.step.op, 0)) for d in walk(*a)))
    model, x = block()
    profile = model.profile(x, device=device, budget=0)
    steps, planned = profile.table(), model.compile(device).table()
    assert steps[planned.columns].equals(planned)
    pool = steps[steps["op"] == "MaxPool"].iloc[0]
    assert pool[["time_us", "spread_us", "share"]].tolist() == pytest.approx([2000, 0, 2 / 13])
    assert pool[["gflops", "gb_per_s"]].tolist() == pytest.approx([24 * 144 / 2e6, 24 * 180 * 4 / 2e6])
    nodes = profile.table("node").set_index("node")["time_us"]
    assert list(nodes.index) == [one.name for one in model.graph.nodes]
    assert nodes["conv"] / nodes["relu"] == pytest.approx(2 * 27)
    assert nodes[["sine", "cosine"]].sum() == pytest.approx(5000) and nodes[["sine", "cosine"]].min() > 0
    assert nodes.sum() == pytest.approx(13000) == profile.table("op")["time_us"].sum()
    assert {name: 1e6 * seconds for name, _, seconds in profile.parts()}["sine"] == pytest.approx(nodes["sine"])
    kinds = profile.table("kind").set_index("kind")["time_us"]
    assert kinds["fallbacks"] == pytest.approx(5000) and kinds.sum() == pytest.approx(1e6 * profile.run.median)
    assert "no kernel for Sin" in profile.overheads().set_index("op").loc["Sin+Cos", "reason"]
    assert ("CopyToDevice" in set(profile.overheads()["op"])) == (device != "cpu")


def test_names_stay_text_in_every_export(tmp_path):
    model, x = block(pool=HOSTILE)
    profile, view = model.profile(x, device="cpu", budget=0), tl.explore(model, x, device="cpu")
    results = (profile, model.trace(x, device="cpu"), tl.diff(model, x, "cpu", {"device": "cpu", "passes": False}))
    for html in (result._repr_html_() for result in results):
        assert "<img" not in html and "&lt;img" in html
    texts = [*map(words, (profile.plot(), profile.timeline(), profile.roofline()))]
    texts.append(" ".join(ElementTree.fromstring(view.picture()).itertext()))
    assert HOSTILE[-30:] in texts[0] and "GB/s" in texts[2] and "MaxPool" in texts[3]
    profile.save_trace(tmp_path / "trace.json")
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert HOSTILE in [event["name"] for event in events]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(1e6 * profile.total)


def test_a_real_profile_times_every_kernel_and_copy_under_roofs(device):
    model, x = block()
    profile = model.profile(x, device=device, budget=0)
    assert all(0 < timed.seconds < 1 for timed in profile.steps if timed.step.jobs or timed.step.transfer)
    assert profile.table("kind").set_index("kind").loc["transfers", "steps"] == 2 * (device != "cpu")
    if find_device(device).kind == "gpu":  # The roofs take seconds on a stand-in.
        assert f"{device}: a large copy" in words(profile.roofline())


@pytest.mark.parametrize(
    "slip", [lambda m: m.profile("cpu"), lambda m: tl.diff(m, "cpu", "onnxruntime"), lambda m: tl.compare(m, ["cpu"])]
)
def test_a_side_in_place_of_the_inputs_is_explained(slip):
    with pytest.raises(tl.TractlabError, match="those of compare with on="):
        slip(block()[0])


def test_compare_checks_answers_and_profiles_nodes(device):
    model, x = block()
    result = tl.compare(model, x, on=["onnxruntime", device, {"device": "cpu", "precision": "float16"}], budget=0)
    table = result.table()
    assert table["side"].tolist() == ["onnxruntime", device, "cpu precision=float16"]
    assert table["agrees"].all() and table.eval("0 < low_us <= time_us <= high_us").all()
    if device == "cpu":
        nodes = result.table("node")
        assert set(nodes.query("node == 'sine'")["side"]) == set(table["side"])
        assert "onnxruntime" in words(result.plot())


def test_a_wrong_or_unable_side_never_wins(monkeypatch):
    times = {"onnxruntime": 1.0, "cpu": 2.0, "cpu layout=NHWC": 4.0}
    monkeypatch.setattr(comparing, "race", lambda sides, *_, **__: {side: Timing((times[side],) * 9) for side in sides})
    x = normal(1, 4, 8, 8)
    monkeypatch.setattr(compare_pool, "pool_runner", lambda peer, _, *rest: pool_runner(peer, tl.Pool("avg", 2), *rest))
    result = tl.compare(tl.Pool("max", 2), x, ["onnxruntime", "cpu", {"device": "cpu", "layout": "NHWC"}])
    assert result.table()[["agrees", "verdict"]].values.tolist()[1:] == [[True, "fastest"], [True, "2x the time"]]
    assert "elements differ" in result.table()["note"][0]
    model = graph_model([node("SumPool", "x", "y", kernel_shape=[2, 2])], {"x": x})
    assert tl.compare(model, on=["onnxruntime", "cpu"]).table()["verdict"].tolist() == ["cannot run", "fastest"]


def test_compare_takes_a_pool_node_on_any_device(device):
    sides = [device, {"device": device, "layout": "NHWC"}, *filter(installed, ["torch"])]
    table = tl.compare(block()[0].node("pool"), on=sides, budget=0).table()
    assert table["agrees"].all() and (table["time_us"] > 0).all()


@pytest.mark.parametrize("peer", ["onnxruntime", "tract", "openvino", "torch"])
def test_each_peer_is_given_the_pool_that_was_asked_for(peer):
    if not installed(peer):
        pytest.skip(f"{peer} is not installed")
    cases = [
        (tl.Pool("max", 3, 2, 1, layout="NHWC"), (2, 9, 8, 3)),
        (tl.Pool("max", 3, 2, ceil_mode=True, indices=True), (2, 3, 8, 8)),
        (tl.Pool("sum", 3, 2, "same", layout="CHW"), (3, 8, 8)),
        (tl.Pool("avg", 3, 1, 1, layout="WC"), (7, 2)),
        (tl.Pool("avg", 8), (1, 3, 8, 8)),
    ]
    for pool, shape in cases:
        x = normal(*shape)
        expected = pool(x) if pool.indices else [pool(x)]
        for got, wanted in zip(pool_runner(peer, pool, x).outputs(), expected, strict=True):
            assert_close(got, wanted)
