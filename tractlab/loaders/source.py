"""Finds out what a path or some bytes hold, by content and never by suffix, and hands it to its loader."""

import io
import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tractlab.core.errors import ArgumentError, ModelError, OutOfMemoryError, blame
from tractlab.core.graph import Graph
from tractlab.core.text import size_text
from tractlab.loaders import foreign
from tractlab.loaders.limits import MAX_FILE_BYTES
from tractlab.loaders.onnx import read_onnx

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | io.BufferedIOBase | onnx.ModelProto


def read(source: Source) -> Graph:
    """The graph of an ONNX or TFLite model. Its types are only what the file declares; `passes.bind` works them out."""
    try:
        if isinstance(source, onnx.ModelProto):
            return read_onnx(source, None)
        if isinstance(source, io.BufferedIOBase):
            return read(source.read())
        if isinstance(source, bytes | bytearray | memoryview):
            with blame("the bytes given"):
                return _graph(_parse(bytes(source)), None)
        if isinstance(source, str | os.PathLike):
            path = Path(os.path.expanduser(os.fsdecode(source)))
            with blame(path):
                return _graph(_parse(_contents(path, os.fsdecode(source))), path.absolute())
    except MemoryError:
        raise OutOfMemoryError("there is not enough memory to load this model") from None
    raise ArgumentError(foreign.describe_object(source))


def _contents(path: Path, given: str) -> bytes:
    if "://" in given:
        raise ModelError("this is a URL; download the file and pass its path")
    try:
        if path.is_dir():
            raise ModelError(foreign.describe_folder(path))
        size = path.stat().st_size
        if not path.is_file():
            raise ModelError("this is not a regular file; pass the path of an ONNX or TFLite file, or its bytes")
        with path.open("rb") as file:
            if size > MAX_FILE_BYTES:
                raise ModelError(
                    foreign.describe_bytes(file.read(foreign.HEAD))
                    or f"the file is {size_text(size)}, and a model file holds at most 2 GiB; larger ONNX models keep "
                    "their weights as external data"
                )
            return file.read()
    except FileNotFoundError:
        raise ModelError(foreign.describe_missing(path)) from None
    except (OSError, ValueError) as error:
        raise ModelError(f"the file cannot be read: {error}") from None


def _parse(data: bytes) -> onnx.ModelProto | bytes:
    """An ONNX message, or the bytes themselves if they are TFLite. Apart from `_graph`, so that the bytes go early."""
    if data[4:8] == b"TFL3":
        return data
    try:
        model = onnx.ModelProto.FromString(data)
        if model.HasField("graph") and (model.ir_version or model.opset_import):
            return model
    except DecodeError, UnicodeDecodeError:
        pass
    raise ModelError(
        foreign.describe_bytes(data[: foreign.HEAD])
        or f"expected an ONNX or TFLite model, but these {len(data):,} bytes are neither, or are truncated, damaged "
        f"or nested too deeply (they start with {data[:12]!r}); download or export the model again"
    )


def _graph(parsed: onnx.ModelProto | bytes, path: Path | None) -> Graph:
    if isinstance(parsed, bytes):
        from tractlab.loaders.tflite.translate import read_tflite  # Its reader is two hundred modules.

        return read_tflite(parsed, path)
    return read_onnx(parsed, path)
