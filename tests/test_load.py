"""What `tl.load` accepts, and what it says of everything else."""

import io
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tractlab as tl
from tests.onnx_text import parsed
from tractlab.core.errors import ModelError
from tractlab.device.library import blocked
from tractlab.loaders import read
from tractlab.passes.bind import faults

X = np.arange(4, dtype=np.float32)
W = np.float32([1, 10, 100, 1000])
FUNCTION = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def scaler():
    return parsed("g (float[4] x) => (float[4] y) { y = Mul(x, w) }", w=W)


def result(source, x=X):
    (y,) = tl.load(source).run(x, device="cpu").values()
    return y


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "model", "modèle 模型.onnx", "wrong.tflite", "m.json"])
def test_a_file_is_known_by_its_content(name, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(scaler().SerializeToString())
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (tmp_path / name, str(tmp_path / name), f"~/{name}"):
        np.testing.assert_array_equal(read(source).constants["w"], W)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview, io.BytesIO])
def test_bytes_load(kind):
    np.testing.assert_array_equal(result(kind(scaler().SerializeToString())), X * W)


def test_a_model_proto_is_neither_changed_nor_shared():
    proto = scaler()
    model = tl.load(proto)
    assert proto == scaler()
    proto.graph.initializer[0].raw_data = bytes(16)
    np.testing.assert_array_equal(model.run(X, device="cpu")["y"], X * W)


def archive(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, "{}")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer.*git lfs pull"),
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "Keras.*export"),
        (archive("metadata.json", "config.json", "model.weights.h5"), "Keras.*export"),
        (archive("model/data.pkl", "model/version"), "PyTorch.*torch.onnx.export"),
        (pickle.dumps({"weight": 1}, 2), "PyTorch.*torch.onnx.export"),
        (b"\x0a\x20\x0a\x05input\x12\x0bPlaceholder*\x0a\x0a\x05dtype\x12\x010", "TensorFlow GraphDef.*tf2onnx"),
        (b"\x08\x01\x12\x09\x0a\x07\x22\x05serve", "SavedModel.*tf2onnx"),
        (b'\x0c\0\0\0\0\0\0\0{"w":{}}    ', "safetensors"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"just some words", "expected an ONNX or TFLite model"),
    ],
)
def test_a_foreign_file_is_named(data, message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=f"model.onnx: .*{message}"):
        tl.load(path)


def test_what_is_no_file_is_explained(tmp_path):
    (tmp_path / "resnet.onnx").touch()
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/saved_model.pb").touch()
    os.mkfifo(tmp_path / "pipe")
    for source, message in {
        tmp_path / "resnt.onnx": "no such file; did you mean 'resnet.onnx'",
        tmp_path: "folder.*resnet.onnx",
        tmp_path / "saved": "SavedModel",
        tmp_path / "pipe": "not a regular file",
        tmp_path / ("long" * 99): "cannot be read",
        "https://example.com/m.onnx": "URL",
        "a\0b": "cannot be read",
        7: "expected a path.*got int",
    }.items():
        with pytest.raises(tl.TractlabError, match=message):
            tl.load(source)


def test_every_truncation_is_refused():
    data = parsed("g (float[4] x) => (float[4] y) { y = Mul(x, w) }", w=W)
    del data.opset_import[1:]
    whole = data.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(ModelError):
            read(whole[:length])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, b) b = Relu(a) y = Relu(b)", "cycle through (Add|Relu 'Relu_1')"),
        ("y = Add(x, ghost)", "Add .* 'ghost', which is undefined"),
        ("z = Relu(x)", "output 'y' is undefined"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("y = Add(x)", "1 inputs, but Add takes 2"),
        ("y = MaxPool(x)", "'kernel_shape' is required"),
        ('y = Concat<axis = "0">(x, x)', "'axis' must be of type INT"),
        ("s = Constant<value_ints = [99999999, 99999999]>() y = ConstantOfShape(s)", "too large; the limit"),
        (
            "y = If(x) <then_branch = a () => (r) { r = Neg(ghost) }, else_branch = b () => (r) { r = Neg(x) }>",
            "ghost",
        ),
    ],
)
def test_a_broken_graph_is_refused(body, message):
    with pytest.raises(tl.TractlabError, match=message):
        result(parsed(f"g (float[4] x) => (float[4] y) {{ {body} }}"))


@pytest.mark.parametrize("dims", [[5], [3], [-4], [2**40, 2**40], [2, -2, -1]])
@pytest.mark.parametrize("raw", [True, False])
def test_weights_must_fit_their_shape(dims, raw):
    model = scaler()
    model.graph.initializer[0].CopyFrom(helper.make_tensor("w", 1, [4], W.tobytes() if raw else W, raw))
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ModelError, match="weight 'w'"):
        read(model)


def test_nodes_are_sorted_and_named_and_constants_lifted():
    model = parsed(
        "g (float[4] x) => (float[4] y) { y = Add(b, c) b = Neg(a) a = Neg(x) c = Constant<value_float = 2.0>() }"
    )
    for node, name in zip(model.graph.node, ["twin", "twin", "", ""]):
        node.name = name
    graph = read(model)
    assert [(node.name, node.outputs[0]) for node in graph.nodes] == [("Neg_2", "a"), ("twin_1", "b"), ("twin", "y")]
    assert graph.constants["c"] == 2
    assert not graph.constants["c"].flags.writeable


def test_old_files_list_weights_among_their_inputs():
    model = parsed("g (float[4] x, float[4] w) => (float[4] y) { y = Mul(x, w) }", opset=6, w=W)
    model.ir_version = 3
    np.testing.assert_array_equal(result(model), X * W)


def test_sparse_weights():
    model = parsed("g (float[4] x) => (float[4] y) { y = Mul(x, w) }")
    values, indices = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.int64([1, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    np.testing.assert_array_equal(result(model), [0, 5, 0, 21])


def test_functions_are_inlined_with_their_attributes_and_defaults():
    model = parsed(
        f"""g (float[4] x) => (float[4] y) {{ n = Mul(x, w) a = local.Twice<slope = 0.5>(n) y = local.Leak(a) }}
        {FUNCTION} Leak <slope: float = 0.25> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
        {FUNCTION} Twice <slope> (a) => (c) {{
            b = local.Leak<slope: float = @slope>(a) c = local.Leak<slope: float = @slope>(b) }}""",
        w=-W,
    )
    assert [node.op for node in read(model).nodes] == ["Mul", *["LeakyRelu"] * 3]
    np.testing.assert_array_equal(result(model), -X * W / 16)


def test_functions_that_never_end_or_explode_are_refused():
    main = "g (float[4] x) => (float[4] y) { y = local.F0(x) }"
    with pytest.raises(ModelError, match="calls itself"):
        read(parsed(f"{main} {FUNCTION} F0 (a) => (b) {{ b = local.F0(a) }}"))
    doubling = (f"{FUNCTION} F{i} (a) => (c) {{ b = local.F{i + 1}(a) c = local.F{i + 1}(b) }}" for i in range(22))
    with pytest.raises(ModelError, match=r"expand to .* nodes"):
        read(parsed(f"{main} {' '.join(doubling)}"))


@pytest.mark.parametrize("depth", [26, 200])
def test_deep_nesting_is_refused(depth):
    model = parsed("g (bool c) => (bool y) { }")
    graph = model.graph
    for _ in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=["y"])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    for source in (model, model.SerializeToString()):
        with pytest.raises(ModelError, match="nested"):
            read(source)


def test_an_unknown_op_opens_for_viewing():
    model = tl.load(parsed("g (float[N] x) => (float[N] y) <float[N] a> { a = local.Mystery(x) y = Relu(a) }"))
    assert "'Mystery' of domain 'local'" in blocked(model.graph)["Mystery_0"]
    assert model.graph.type("y").shape == ("N",)
    with pytest.raises(tl.TractlabError, match="Mystery"):
        model.run(X, device="cpu")


def external(folder, location="w.bin", **entries):
    model = scaler()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("offset", [0, 3, 2**31 + 64])
def test_external_data_is_read_at_any_offset(offset, tmp_path):
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(offset)
        file.write(W.tobytes())
    path = external(tmp_path, offset=offset, length=16)
    assert read(path).constants["w"].flags.owndata == bool(offset % 4)
    np.testing.assert_array_equal(result(path), X * W)


def test_external_data_follows_the_links_of_a_download_cache(tmp_path):
    blob = external(tmp_path / "blobs")
    (tmp_path / "blobs/1234").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to(blob)
    (tmp_path / "snapshot/w.bin").symlink_to(tmp_path / "blobs/1234")
    np.testing.assert_array_equal(read(tmp_path / "snapshot/m.onnx").constants["w"], W)


def test_bad_external_data_is_refused(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for path in (tmp_path / "outside.bin", folder / "w.bin"):
        path.write_bytes(W.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    for entries, message in [
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"offset": 4}, "too short"),
        ({"offset": -4}, "too short"),
        ({"length": 8}, "holds 8 bytes"),
        ({"offset": "x"}, "no number"),
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": tmp_path / "outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
    ]:
        with pytest.raises(ModelError, match=message):
            read(external(folder, **entries))
    with pytest.raises(ModelError, match="load the model by its path"):
        read(external(folder).read_bytes())


def test_a_node_whose_shapes_do_not_fit_opens_for_viewing():
    broken = parsed("g (float[4] x) => (y) { a = Add(x, w) y = Relu(a) }", w=W[:3])
    with pytest.warns(tl.TractlabWarning, match=r"cannot run.*Add 'Add_0'.*do not broadcast"):
        model = tl.load(broken)
    assert list(faults(model.graph)) == ["Add_0"]
    assert model.table()["op"].tolist() == ["Add", "Relu"]
    with pytest.raises(tl.TractlabError, match="do not broadcast"):
        model.run(X, device="cpu")
