"""ONNX's window attributes, which pools and convolutions share."""

from collections.abc import Sequence
from typing import Any

from tractlab.core.errors import ArgumentError
from tractlab.ops.base import Site


def window_settings(site: Site, kernel: Sequence[int]) -> dict[str, Any]:
    """The arguments of `Window.resolve`, bar the input's sizes."""
    rank, mode = len(kernel), site.get("auto_pad") or "NOTSET"
    pads = site.ints(len(site.node.inputs), "pads") or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise ArgumentError(f"pads {pads} must have two entries for each of the {rank} spatial axes")
    if mode != "NOTSET" and any(pads):
        raise ArgumentError(f"pads {pads} and auto_pad {mode} may not be used together")
    return {
        "kernel": kernel,
        "stride": site.get("strides") or 1,
        "padding": tuple(zip(pads[:rank], pads[rank:])) if mode == "NOTSET" else mode,
        "dilation": site.get("dilations") or 1,
        "ceil_mode": bool(site.get("ceil_mode")) and mode == "NOTSET",
    }
