"""The explorer's Python side, and the command line."""

import json
from itertools import pairwise
from xml.etree import ElementTree

import nbformat
import pytest

import tractlab as tl
from tests.explored import HOSTILE, block, blocked, normal, tall
from tractlab import cli
from tractlab.testing import assert_close, graph_model, node


def links(scene):
    return {(scene["names"][a], scene["names"][b]) for a, b, *_ in (*scene["links"], *scene["stubs"])}


def test_the_file_view_has_the_files_edges_and_runs_nothing():
    view = tl.explore(block()[0])
    chain = ["x", "conv", "relu", "average", "narrow", "join", "pool", "sine", "cosine", "y"]
    assert links(view.opening["scene"]) == {*pairwise(chain), ("relu", "join")}
    assert "1×24×6×6" in [text for *_, text in view.opening["scene"]["labels"]]
    assert view._repr_mimebundle_()[0]["image/svg+xml"].count("<g ") == len(chain)
    assert not {"values", "steps", "profile"} & vars(view.study).keys()


def test_each_step_links_to_the_copy_that_it_reads(device):
    nodes = [node("MaxPool", "x", name, kernel_shape=[2, 2]) for name in "ab"] + [node("Sin", "x", "c")]
    model = graph_model(nodes, {"x": normal(1, 8, 6, 6)})
    found = links(tl.explore(model, device="cpu", place={"a": device}).answer_scene("plan"))
    assert {("x", "b"), ("x", "c"), ("b", "b (output)")} < found
    if device != "cpu":
        path = ["x", "CopyToDevice(x)", "a", "CopyToHost(a)", "a (output)"]
        assert set(pairwise(path)) < found


def test_every_answer_works_on_any_device(device):
    model, x = block()
    view = tl.explore(model, x, device=device)
    paints = {color: view.answer_paint("plan", color) for color in view.opening["colors"]}
    assert device in paints["device"]["tags"] and "all within tolerance" in paints["error"]["title"]
    assert dict(view.answer_timing("pool")["facts"])["device"].startswith(device)
    assert "pool" in [name for name, *_ in view.answer_summary()["timeline"]]
    assert_close(view.value("y"), model.run(x, device="cpu")["y"])
    assert len(view.answer_tensor("p")["maps"]["tiles"]) == 12
    json.dumps([paints, view.answer_summary(), view.answer_scene("plan")], allow_nan=False)


def test_what_the_tuner_keeps_reaches_the_next_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACTLAB_CACHE_DIR", str(tmp_path))
    view = tl.explore(block()[0], device="cpu")
    assert "strategy direct" not in dict(view.answer_timing("pool")["facts"])["kernel"]
    view.answer_open("pool", "tuner")
    tuner = view._frame.children[1]
    tuner.knobs = {"strategy": "direct"}
    tuner.keep()
    assert view.revision == 1
    assert "strategy direct" in dict(view.answer_timing("pool")["facts"])["kernel"]
    tuner.close()


def test_a_node_says_when_the_plan_gave_it_other_work():
    view = tl.explore(block()[0], device="cpu")
    assert "1x8x12x12" in dict(view.answer_timing("average")["facts"])["rewritten"]
    assert "rewritten" not in dict(view.answer_timing("pool")["facts"])


def test_weights_reach_the_browser_only_as_summaries():
    w = normal(1024, 1024)
    view = tl.explore(graph_model([node("MatMul", "x w", "y")], {"x": normal(1, 1024)}, {"w": w}))
    card = view.answer_tensor("w")
    assert sum(card["histogram"]["counts"]) == w.size
    assert len(json.dumps([view.get_state("opening"), view.answer_details("y"), card])) < w.nbytes / 50


def test_the_error_colour_points_at_an_overflow():
    nodes = [
        node("MaxPool", "x", "p", kernel_shape=[2]),
        node("Exp", "p", "e"),
        node("MaxPool", "e", "y", kernel_shape=[2]),
    ]
    x = normal(1, 2, 9) + 12
    view = tl.explore(graph_model(nodes, {"x": x}), x, device="cpu", precision="half")
    assert view.answer_paint("file", "error")["tags"][2:4] == ["inf", "0"]


def test_settings_are_checked_and_a_tensor_selects_its_node():
    view = tl.explore(block()[0], device="cpu")
    view.selection = "j"
    assert (view.selection, view.node.op) == ("join", "Concat")
    for name, value in {"selection": "pol", "color": "red", "device": "tpu", "place": {"nothing": "cpu"}}.items():
        with pytest.raises(tl.TractlabError):
            setattr(view, name, value)
    assert (view.selection, view.color, view.options) == ("join", "op", {"device": "cpu"})


def test_a_large_graph_has_a_small_static_picture():
    svg = tl.explore(tall(100)).picture()
    assert "the first 400 of 1,002 boxes" in "".join(ElementTree.fromstring(svg).itertext())
    assert len(svg) < 130_000


def test_a_model_that_cannot_run_still_opens_and_gets_a_report(tmp_path):
    view = tl.explore(blocked())
    assert "unknown" in view.answer_details("mystery")["blocked"]
    assert "cannot run" in blocked()._repr_html_()
    assert view.picture().count("cannot run") == 1
    with pytest.warns(tl.TractlabWarning, match="no profile"):
        view.save(tmp_path / "report.html")
    assert "mystery" in (tmp_path / "report.html").read_text("utf-8")


def test_the_report_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    block(pool=HOSTILE)[0].save("model.onnx")
    assert cli.main(["report", "model.onnx", "--device", "cpu", "--shape", "x=1x3x12x12"]) == 0
    page = (tmp_path / "model.html").read_text("utf-8")
    assert "<img" not in page and page.count("</script>") == 2
    for arguments, message in [
        (["absent.onnx"], "absent.onnx"),
        (["model.onnx", "-o", "model.onnx"], "overwrite"),
        (["model.onnx", "-o", "report.pdf"], "end the name with .html"),
        (["model.onnx", "-o", "no/folder.html"], "no folder"),
        (["model.onnx", "--shape", "x"], "--shape takes"),
        (["model.onnx", "--device", "tpu"], "unknown"),
    ]:
        assert cli.main(["report", *arguments]) == 1
        assert message in capsys.readouterr().err


def test_the_lab_command_writes_a_starter_and_keeps_edits(tmp_path):
    first = cli.starter(None, tmp_path / "lab")
    first.write_text("edited")
    assert cli.starter(None, tmp_path / "lab").read_text() == "edited"
    block()[0].save(path := tmp_path / "it's.onnx")
    notebook = nbformat.read(cli.starter(path, tmp_path / "lab"), 4)
    nbformat.validate(notebook)
    names = {}
    exec("\n".join(cell.source for cell in notebook.cells[:2]), names)
    assert len(names["model"].graph.nodes) == 8
