"""Broad families of ops, so that every chart and graph colours them alike."""

import re
from functools import lru_cache

from tractlab.ops import axes, elementwise, resample

FAMILIES = {
    "convolution": "blue",
    "matrix product": "sky",
    "pool": "orange",
    "elementwise": "green",
    "reduction": "purple",
    "shape": "muted",
    "copy": "red",
    "other": "yellow",
}
"""Each family with the name of its colour in the theme."""

_PATTERNS = {
    "convolution": "Conv",
    "matrix product": "MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN",
    "pool": "Pool|Unpool",
    "reduction": "Reduce|Softmax|Norm|LRN|ArgM",
    "copy": "^Copy|^Change",
    "shape": "Shape|Gather|Scatter|Tile",
    "elementwise": "Quantize|Dequantize|Cast|Where|Round|Equal|Less|Greater|^(And|Or|Not)$",
}


@lru_cache(maxsize=1024)
def family(op: str) -> str:
    """The family of an op. A fused step such as `Conv+Relu` belongs to that of its first op."""
    first = op.partition("+")[0]
    if first in elementwise.OPS:
        return "elementwise"
    if first in axes.RULES or first in resample.RULES:
        return "shape"
    return next((name for name, pattern in _PATTERNS.items() if re.search(pattern, first)), "other")
