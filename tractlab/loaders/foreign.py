"""Names what people pass in place of a model, and says how to get a usable one from it."""

import difflib
import re
from pathlib import Path

HEAD = 1 << 16
"""How many of a file's first bytes are enough to name it."""

_TORCH = "load the model in PyTorch and export it with torch.onnx.export(model, example_inputs, 'model.onnx')"
_KERAS = "load it in Keras and export it with model.export('model.onnx', format='onnx'), or convert it to TFLite"
_TF2ONNX = "convert it with `python -m tf2onnx.convert {} --output model.onnx`, or to TFLite"
_SAVED_MODEL = f"this is a TensorFlow SavedModel; {_TF2ONNX.format('--saved-model FOLDER')}"

_SIGNATURES = (
    (rb"\Z", "it is empty; expected an ONNX or TFLite model"),
    (
        rb"(\xef\xbb\xbf)?version https://git-lfs",
        "this is a Git LFS pointer, not the model; fetch the real file with `git lfs pull`",
    ),
    (rb"(\.\./)*(/|\.git/)annex/objects", "this is a git-annex pointer, not the model; run `git annex get`"),
    (rb"\x89HDF", f"this is a Keras (HDF5) file; {_KERAS}"),
    (rb"PK\x03\x04.*(config\.json|metadata\.json|\.weights\.h5)", f"this is a Keras file; {_KERAS}"),
    (rb"PK\x03\x04.*(\.pkl|/data/|/code/|/version|archive_format)", f"this is a PyTorch file; {_TORCH}"),
    (rb"PK\x03\x04.{26}[^/]*?\.npy|\x93NUMPY", "this is a NumPy file of arrays, not a model"),
    (
        rb"PK\x03\x04",
        "this is a zip archive; unpack the model from it, or export it to ONNX if PyTorch or Keras saved it",
    ),
    (
        rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar",
        "this is a compressed file or archive; unpack the model first",
    ),
    (rb"\x80[\x02-\x05]", f"this is a Python pickle, such as a PyTorch checkpoint; {_TORCH}"),
    (rb'.{4}\0{4}\{\s*"', f"this is a safetensors file, which holds weights but no graph; {_TORCH}"),
    (rb"GGUF", "this is a GGUF file for llama.cpp; export the original model to ONNX"),
    (rb".{4}ORTM", "this is ONNX Runtime's own .ort format; pass the .onnx file that it was made from"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)",
        "this is a web page, not the model; download the raw file instead of the page that shows it",
    ),
    (rb"\x08\x01\x12.*(serve|tensorflow|saved_model)", _SAVED_MODEL),
    (
        rb"\x0a.{1,5}\x0a.*\x12.(Placeholder|Const|NoOp)|\s*node \{",
        f"this is a TensorFlow GraphDef; {_TF2ONNX.format('--graphdef FILE --inputs IN:0 --outputs OUT:0')}",
    ),
    (rb"\s*(ir_version:|<\s*ir_version)", "this is ONNX as text; read it with onnx.load and pass the result"),
)


def describe_bytes(head: bytes) -> str | None:
    return next((message for pattern, message in _SIGNATURES if re.match(pattern, head, re.DOTALL)), None)


def describe_folder(folder: Path) -> str:
    if (folder / "saved_model.pb").exists():
        return _SAVED_MODEL
    if folder.suffix.lower() in (".mlpackage", ".mlmodelc"):
        return "this is a Core ML model; export the original model to ONNX or TFLite"
    models = _models_in(folder)
    return "this is a folder; pass a model file" + (f", such as {', '.join(models[:5])}" if models else "")


def describe_missing(path: Path) -> str:
    close = difflib.get_close_matches(path.name, _models_in(path.parent), n=1)
    where = "" if path.is_absolute() else f" in {Path.cwd()}"
    return f"no such file{where}" + (f"; did you mean {close[0]!r}?" if close else "")


def describe_object(source: object) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "torch" in packages:
        return "this is a PyTorch object; export it with torch.onnx.export(model, example_inputs, 'model.onnx')"
    if packages & {"keras", "tensorflow"}:
        return "this is a Keras or TensorFlow object; export it with model.export('model.onnx', format='onnx')"
    return f"expected a path, bytes or an onnx.ModelProto, got {type(source).__name__}"


def _models_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("*") if path.suffix.lower() in (".onnx", ".tflite"))
