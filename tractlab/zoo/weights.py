"""Where a layer's weight and bias come from: a seeded generator, or a checkpoint under PyTorch's parameter names."""

import math
from typing import Protocol

import numpy as np

from tractlab.core.errors import ArgumentError, ModelError
from tractlab.core.view import Array, Shape


class Weights(Protocol):
    description: str

    def layer(self, name: str, shape: Shape, norm: str | None = None) -> tuple[Array, Array]:
        """The weight and bias of layer `name`, with the batch normalisation called `norm` folded in."""


class Seeded:
    """Scaled as He et al. do, so that activations keep their size from layer to layer."""

    def __init__(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ArgumentError(f"seed must be a whole number of 0 or more, got {seed!r}")
        self._rng = np.random.default_rng(seed)
        self.description = f"random, seed {seed}"

    def layer(self, name: str, shape: Shape, norm: str | None = None) -> tuple[Array, Array]:
        weight = self._rng.random(shape, np.float32)
        weight -= 0.5
        weight *= math.sqrt(24 / math.prod(shape[1:]))
        return weight, 0.05 * self._rng.standard_normal(shape[0], np.float32)


class Pretrained:
    """A safetensors checkpoint from the Hugging Face Hub, whose client caches it and shows a progress bar."""

    def __init__(self, repository: str, epsilon: float) -> None:
        try:
            from huggingface_hub import hf_hub_download
            from safetensors.numpy import load_file
        except ImportError as error:
            raise ModelError(f"pretrained weights need {error.name}; run `pip install 'tractlab[zoo]'`") from None
        try:
            self._tensors = load_file(hf_hub_download(repository, "model.safetensors"))
        except Exception as error:  # The client's errors differ with its version and its HTTP library.
            raise ModelError(
                f"the weights {repository} are not cached and could not be downloaded from the Hugging Face Hub; if "
                f"you are offline, leave out pretrained=True to get seeded weights ({type(error).__name__}: {error})"
            ) from None
        self._epsilon = epsilon
        self.description = repository

    def layer(self, name: str, shape: Shape, norm: str | None = None) -> tuple[Array, Array]:
        weight = self._tensors[f"{name}.weight"].reshape(shape)
        if norm is None:
            return weight, self._tensors[f"{name}.bias"]
        gain, shift, mean, variance = (
            self._tensors[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + self._epsilon)
        return weight * scale[:, None, None, None], shift - mean * scale
