"""The model that people hold."""

from tractlab.loaders import Source, read
from tractlab.passes.sizes import Shapes
from tractlab.runtime.network import Network


class Model(Network):
    """An immutable model: list it, run it, and find out where its time and its errors come from."""


def load(source: Source, shapes: Shapes | None = None) -> Model:
    """Open an ONNX or TFLite model from a path, bytes or an `onnx.ModelProto`.

    `shapes` fixes open sizes: it maps input names to shapes, or dimension names to sizes.
    """
    return Model(read(source), shapes)
