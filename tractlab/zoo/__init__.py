"""Well-known networks, built in code with seeded weights so that nothing has to be downloaded.

Each takes a float32 NCHW batch called `input` and gives `logits`. Batch normalisation is folded into the convolutions,
as exporters do.
"""

from tractlab.model import Model
from tractlab.zoo import networks
from tractlab.zoo.weights import Pretrained, Seeded

__all__ = ["inception_v3", "resnet18", "tiny_cnn"]


def inception_v3(pretrained: bool = False, *, seed: int = 0) -> Model:
    """Inception v3 for 299x299 images: 94 convolutions and 14 pools.

    `pretrained=True` fetches torchvision's ImageNet weights (96 MB, once). They take RGB as `pixel / 127.5 - 1`.
    """
    weights = Pretrained("timm/inception_v3.tv_in1k", epsilon=1e-3) if pretrained else Seeded(seed)
    return Model(networks.inception_v3(weights))


def resnet18(pretrained: bool = False, *, seed: int = 0) -> Model:
    """ResNet-18 for 224x224 images.

    `pretrained=True` fetches timm's ImageNet weights (47 MB, once). They take RGB as `(pixel / 255 - mean) / std`, with
    mean (0.485, 0.456, 0.406) and std (0.229, 0.224, 0.225).
    """
    weights = Pretrained("timm/resnet18.a1_in1k", epsilon=1e-5) if pretrained else Seeded(seed)
    return Model(networks.resnet18(weights))


def tiny_cnn(*, seed: int = 0) -> Model:
    """Three convolutions with a max, an average and a global pool, for 32x32 images and ten classes."""
    return Model(networks.tiny_cnn(Seeded(seed)))
