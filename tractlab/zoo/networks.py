"""The architectures. Layers carry torchvision's names, under which checkpoints store their weights."""

from dataclasses import dataclass

from tractlab.core.graph import Graph
from tractlab.zoo.layers import Kernel, Layers
from tractlab.zoo.weights import Weights


def tiny_cnn(weights: Weights) -> Graph:
    net = Layers("tiny_cnn", 32, weights)
    x = net.node("Relu", "relu1", net.conv("conv1", net.input, 16, 3, norm="bn1"))
    x = net.pool("MaxPool", "pool1", x, 2, 2)
    x = net.node("Relu", "relu2", net.conv("conv2", x, 32, 3, norm="bn2"))
    x = net.pool("AveragePool", "pool2", x, 3, 2, pad=1)
    x = net.node("Relu", "relu3", net.conv("conv3", x, 32, 3, norm="bn3"))
    return net.classifier(x, 10)


def resnet18(weights: Weights) -> Graph:
    net = Layers("resnet18", 224, weights)
    x = net.node("Relu", "relu", net.conv("conv1", net.input, 64, 7, 2, norm="bn1"))
    x = net.pool("MaxPool", "maxpool", x, 3, 2, pad=1)
    for stage, channels in enumerate((64, 128, 256, 512), 1):
        x = _residual(net, f"layer{stage}/0", x, channels, stride=1 if stage == 1 else 2)
        x = _residual(net, f"layer{stage}/1", x, channels, stride=1)
    return net.classifier(x, 1000)


def _residual(net: Layers, name: str, x: str, channels: int, stride: int) -> str:
    y = net.node("Relu", f"{name}/relu1", net.conv(f"{name}/conv1", x, channels, 3, stride, norm=f"{name}/bn1"))
    y = net.conv(f"{name}/conv2", y, channels, 3, norm=f"{name}/bn2")
    if stride > 1:
        x = net.conv(f"{name}/downsample/0", x, channels, 1, stride, norm=f"{name}/downsample/1")
    return net.node("Relu", f"{name}/relu2", net.node("Add", f"{name}/add", y, x))


def inception_v3(weights: Weights) -> Graph:
    net = Layers("inception_v3", 299, weights)
    x = _unit(net, "Conv2d_1a_3x3", net.input, 32, 3, 2, same=False)
    x = _unit(net, "Conv2d_2a_3x3", x, 32, 3, same=False)
    x = _unit(net, "Conv2d_2b_3x3", x, 64, 3)
    x = net.pool("MaxPool", "maxpool1", x, 3, 2)
    x = _unit(net, "Conv2d_3b_1x1", x, 80, 1)
    x = _unit(net, "Conv2d_4a_3x3", x, 192, 3, same=False)
    x = net.pool("MaxPool", "maxpool2", x, 3, 2)
    for name, pooled in (("5b", 32), ("5c", 64), ("5d", 64)):
        x = _Mixed(net, f"Mixed_{name}", x).on_35x35(pooled)
    x = _Mixed(net, "Mixed_6a", x).down_to_17x17()
    for name, width in (("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)):
        x = _Mixed(net, f"Mixed_{name}", x).on_17x17(width)
    x = _Mixed(net, "Mixed_7a", x).down_to_8x8()
    for name in ("7b", "7c"):
        x = _Mixed(net, f"Mixed_{name}", x).on_8x8()
    return net.classifier(x, 1000)


def _unit(net: Layers, name: str, x: str, channels: int, kernel: Kernel, stride: int = 1, same: bool = True) -> str:
    y = net.conv(f"{name}/conv", x, channels, kernel, stride, same=same, norm=f"{name}/bn")
    return net.node("Relu", f"{name}/relu", y)


_ROW, _COLUMN = (1, 7), (7, 1)


@dataclass(frozen=True)
class _Mixed:
    """One Inception block: branches that read `x`, joined along the channels."""

    net: Layers
    name: str
    x: str

    def on_35x35(self, pooled: int) -> str:
        return self._join(
            self._branch("1x1", (64, 1)),
            self._branch("5x5", (48, 1), (64, 5)),
            self._branch("3x3dbl", (64, 1), (96, 3), (96, 3)),
            self._averaged(pooled),
        )

    def down_to_17x17(self) -> str:
        return self._join(
            self._branch("3x3", (384, 3), halve=True),
            self._branch("3x3dbl", (64, 1), (96, 3), (96, 3), halve=True),
            self._halved(),
        )

    def on_17x17(self, width: int) -> str:
        return self._join(
            self._branch("1x1", (192, 1)),
            self._branch("7x7", (width, 1), (width, _ROW), (192, _COLUMN)),
            self._branch("7x7dbl", (width, 1), (width, _COLUMN), (width, _ROW), (width, _COLUMN), (192, _ROW)),
            self._averaged(192),
        )

    def down_to_8x8(self) -> str:
        return self._join(
            self._branch("3x3", (192, 1), (320, 3), halve=True),
            self._branch("7x7x3", (192, 1), (192, _ROW), (192, _COLUMN), (192, 3), halve=True),
            self._halved(),
        )

    def on_8x8(self) -> str:
        return self._join(
            self._branch("1x1", (320, 1)),
            *self._fork("3x3_2", self._branch("3x3_1", (384, 1))),
            *self._fork("3x3dbl_3", self._branch("3x3dbl", (448, 1), (384, 3))),
            self._averaged(192),
        )

    def _branch(self, branch: str, *units: tuple[int, Kernel], halve: bool = False) -> str:
        x = self.x
        for number, (channels, kernel) in enumerate(units, 1):
            name = f"{self.name}/branch{branch}" + (f"_{number}" if len(units) > 1 else "")
            strided = halve and number == len(units)
            x = _unit(self.net, name, x, channels, kernel, 2 if strided else 1, same=not strided)
        return x

    def _fork(self, branch: str, x: str) -> tuple[str, str]:
        name = f"{self.name}/branch{branch}"
        return _unit(self.net, f"{name}a", x, 384, (1, 3)), _unit(self.net, f"{name}b", x, 384, (3, 1))

    def _averaged(self, channels: int) -> str:
        pooled = self.net.pool("AveragePool", f"{self.name}/avgpool", self.x, 3, 1, pad=1)
        return _unit(self.net, f"{self.name}/branch_pool", pooled, channels, 1)

    def _halved(self) -> str:
        return self.net.pool("MaxPool", f"{self.name}/maxpool", self.x, 3, 2)

    def _join(self, *branches: str) -> str:
        return self.net.concat(f"{self.name}/concat", *branches)
