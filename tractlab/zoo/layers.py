"""Writes a convolutional network down one layer at a time."""

from typing import Any

import numpy as np

from tractlab.core.graph import Graph, Node, TensorType
from tractlab.core.view import Array, Shape
from tractlab.loaders.weights import frozen
from tractlab.zoo.weights import Weights

Kernel = int | tuple[int, int]


class Layers:
    """Each method takes tensor names and returns one. A node and its output share a name, with `/` between scopes."""

    input = "input"

    def __init__(self, name: str, size: int, weights: Weights) -> None:
        self._name, self._size, self._weights = name, size, weights
        self._nodes: list[Node] = []
        self._constants: dict[str, Array] = {}
        self._channels = {self.input: 3}

    def node(self, op: str, name: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(Node(name, op, inputs, (name,), attributes))
        self._channels[name] = self._channels[inputs[0]]
        return name

    def conv(
        self, name: str, x: str, channels: int, kernel: Kernel, stride: int = 1, *, same: bool = True, norm: str
    ) -> str:
        """With `same`, padded so that a stride of 1 keeps the size."""
        sizes = (kernel, kernel) if isinstance(kernel, int) else kernel
        pads = tuple(size // 2 if same else 0 for size in sizes) * 2
        parameters = self._parameters(name, (channels, self._channels[x], *sizes), norm.replace("/", "."))
        self.node("Conv", name, x, *parameters, kernel_shape=sizes, strides=(stride, stride), pads=pads)
        self._channels[name] = channels
        return name

    def pool(self, op: str, name: str, x: str, kernel: int, stride: int, pad: int = 0) -> str:
        counts = {"count_include_pad": 1} if op == "AveragePool" else {}
        return self.node(op, name, x, kernel_shape=(kernel,) * 2, strides=(stride,) * 2, pads=(pad,) * 4, **counts)

    def concat(self, name: str, *parts: str) -> str:
        self.node("Concat", name, *parts, axis=1)
        self._channels[name] = sum(self._channels[part] for part in parts)
        return name

    def classifier(self, x: str, classes: int) -> Graph:
        """End the network with a global average and one linear layer."""
        features = self.node("Flatten", "flatten", self.node("GlobalAveragePool", "avgpool", x))
        parameters = self._parameters("fc", (classes, self._channels[x]), None)
        nodes = (*self._nodes, Node("fc", "Gemm", (features, *parameters), ("logits",), {"transB": 1}))
        types = {self.input: TensorType(np.dtype(np.float32), ("batch", 3, self._size, self._size))}
        metadata = {"producer": "tractlab.zoo", "weights": self._weights.description}
        return Graph(self._name, nodes, (self.input,), ("logits",), types, self._constants, {"": 17}, metadata)

    def _parameters(self, name: str, shape: Shape, norm: str | None) -> tuple[str, str]:
        layer = name.replace("/", ".")
        names = f"{layer}.weight", f"{layer}.bias"
        self._constants.update(zip(names, map(frozen, self._weights.layer(layer, shape, norm))))
        return names
