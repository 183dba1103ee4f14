"""Other people's models against ONNX Runtime and LiteRT, and the zoo against the exporters' architectures."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import numpy_helper

import tractlab as tl
from tests.onnx_text import on_onnxruntime
from tests.real_models import light, open_model
from tractlab.core.match import mismatch
from tractlab.loaders.tflite.file import parse
from tractlab.ops.proto import model_proto
from tractlab.ops.registry import is_pool
from tractlab.runtime.seeded import seeded

SMALL = ("mnist.onnx", "tract_qtdnn.onnx", "ultraface_rfb320.onnx", "yunet_n_dynamic.onnx")
SKELETONS = ("resnet18.skeleton", "inception_v3.skeleton", "inception_v3_nhwc_transposes.skeleton")
TFLITE = ("tiny_kws_int8", "tiny_resnet8_float", "tiny_resnet8_int8", "tiny_vww_float")


def check_against_onnxruntime(proto, device):
    model = tl.load(proto)
    inputs, plan = seeded(model.graph), model.compile(device=device)
    for got, want in zip(plan.run(inputs).values(), on_onnxruntime(proto, inputs), strict=True):
        # ONNX Runtime's Sigmoid is good only to an absolute 1e-7, which shows on a head that detects nothing.
        assert mismatch(got, want, 1e-4 * max(1, 0.01 / np.abs(want).max())) is None
    pools = {node.name for node in model.graph.nodes if is_pool(node)}
    assert {step.engine for step in plan.steps if pools & set(step.sources)} <= {"tractlab"}


@pytest.mark.parametrize("name", [*SMALL, *SKELETONS])
def test_onnx_models_match_onnxruntime(name, models):
    check_against_onnxruntime(open_model(models / name), "cpu")


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "inception_v1"])
def test_classic_architectures_match_onnxruntime(name):
    check_against_onnxruntime(light(name), "cpu")


def test_tiny_cnn_matches_onnxruntime(device):
    check_against_onnxruntime(model_proto(tl.zoo.tiny_cnn().graph), device)


@pytest.mark.parametrize("name", TFLITE)
def test_tflite_models_match_litert(name, models):
    litert = pytest.importorskip("tests.tflite_models").litert
    data = (models / f"{name}.tflite").read_bytes()
    model = tl.load(data)
    (example,) = seeded(model.graph).values()
    x = np.random.default_rng(0).normal(0, 40 if "int8" in name else 1, (8, *example.shape[1:]))
    x = x.clip(-128, 127).astype(example.dtype)
    (got,) = model.run(x, device="cpu").values()
    reference, optimised = (np.concatenate([litert(data, [row[None]], fast)[0] for row in x]) for fast in (False, True))
    if "float" in name:
        assert mismatch(got, reference) is None
    else:
        gap = np.abs(reference.astype(int) - optimised).max()
        assert min(np.abs(got.astype(int) - want).max() for want in (reference, optimised)) <= max(2, gap)


def test_a_trace_has_every_tensor_of_a_tflite_file(models):
    litert, path = pytest.importorskip("tests.tflite_models").litert, models / "tiny_resnet8_float.tflite"
    model = tl.load(path)
    inputs, names = seeded(model.graph), [op.outputs[0].name for op in parse(path.read_bytes()).operators]
    trace = model.trace(inputs, device="cpu")
    for name, want in zip(names, litert(path.read_bytes(), list(inputs.values()), names=names), strict=True):
        assert mismatch(trace[name], want) is None


@pytest.mark.parametrize("name", ["inception_v3", "resnet18"])
def test_the_zoo_has_the_exported_architectures(name, models):
    graph, exported = getattr(tl.zoo, name)().graph, open_model(models / f"{name}.skeleton")
    ours = [node for node in graph.nodes if node.op in ("Conv", "Gemm")]
    theirs = [node for node in exported.graph.node if node.op_type in ("Conv", "Gemm")]
    del exported.graph.initializer[:]
    for mine, other in zip(ours, theirs, strict=True):
        for source, target in zip(mine.inputs[1:], other.input[1:], strict=True):
            exported.graph.initializer.append(numpy_helper.from_array(graph.constants[source], target))
    inputs = seeded(graph)
    assert mismatch(*on_onnxruntime(model_proto(graph), inputs), *on_onnxruntime(exported, inputs)) is None


def test_seeds_decide_the_zoo_s_weights():
    first, again, other = (tl.zoo.tiny_cnn(seed=seed).graph.constants["fc.weight"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_pretrained_weights_get_their_batch_norm_folded_in(tmp_path, monkeypatch):
    hub, safetensors = pytest.importorskip("huggingface_hub"), pytest.importorskip("safetensors.numpy")
    from tractlab.zoo.weights import Pretrained

    values = {"c.weight": 6, "n.weight": 4, "n.bias": 1, "n.running_mean": 5, "n.running_var": 3}
    safetensors.save_file({name: np.float32([value]) for name, value in values.items()}, tmp_path / "w")
    monkeypatch.setattr(hub, "hf_hub_download", lambda *names: tmp_path / "w")
    weight, bias = Pretrained("any", epsilon=1).layer("c", (1, 1, 1, 1), "n")
    assert (weight.item(), bias.item()) == (12, -9)


def test_pretrained_weights_that_cannot_be_had_are_explained(monkeypatch):
    def offline(*names):
        raise ConnectionError("no route")

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", offline)
    with pytest.raises(tl.TractlabError, match="offline, leave out pretrained"):
        tl.zoo.resnet18(pretrained=True)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(tl.TractlabError, match=r"tractlab\[zoo\]"):
        tl.zoo.resnet18(pretrained=True)


def test_eight_threads_share_a_plan_over_changing_shapes(device):
    model = tl.zoo.tiny_cnn()
    plan, rng = model.compile(device=device), np.random.default_rng(0)
    batches = [rng.standard_normal((1 + index % 2, 3, 32, 32), np.float32) for index in range(64)]
    with ThreadPoolExecutor(8) as threads:
        results = np.concatenate([outputs["logits"] for outputs in threads.map(plan.run, batches)])
    assert mismatch(results, *on_onnxruntime(model_proto(model.graph), {"input": np.concatenate(batches)})) is None
