"""What the browser is told about a tensor: figures, a histogram and small pictures, never the tensor itself."""

import math
from typing import Any

import numpy as np
from PIL import Image

from tractlab.core.graph import Graph
from tractlab.core.view import Array
from tractlab.measure.summary import finite_slabs, is_numeric, summarise
from tractlab.views.scene import png_url, shares

_LISTED_VALUES = 12
_BINS = 48
_TILES = 12
_TILE_PIXELS, _PICTURE_PIXELS = 76, 160
_NOT_FINITE = (255, 40, 40)


def tensor_card(value: Any) -> dict[str, Any]:
    """Figures and a histogram, or the values themselves if there are only a few."""
    if not isinstance(value, np.ndarray):
        return {"figures": [], "values": f"{len(value)} items" if value is not None else "absent"}
    if value.size <= _LISTED_VALUES or not is_numeric(value):
        shown = ", ".join(str(item)[:40] for item in value.flat[:_LISTED_VALUES])
        shown += ", …" * (value.size > _LISTED_VALUES)
        return {"figures": [], "values": f"[{shown}]" if value.ndim else shown}
    summary = summarise(value)
    figures = [(name, f"{getattr(summary, name):.3g}") for name in ("min", "max", "mean", "std")]
    card: dict[str, Any] = {"figures": [*figures, ("zeros", f"{summary.zeros:.0%}")]}
    if summary.nan or summary.inf:
        card["warning"] = f"{summary.nan:,} NaN and {summary.inf:,} inf among {value.size:,} values"
    if 0 < (span := summary.max - summary.min) < math.inf:
        bins = (np.minimum((slab - summary.min) / span * _BINS, _BINS - 1).astype(int) for slab in finite_slabs(value))
        counts = np.sum([np.bincount(slab, minlength=_BINS) for slab in bins], axis=0)
        card["histogram"] = {"counts": counts.tolist(), "low": figures[0][1], "high": figures[1][1]}
    return card


def channel_axis(graph: Graph, name: str, shape: tuple[int, ...]) -> int:
    """Which axis of a 4-D tensor holds its channels: 1 beside a convolution or pool, else the odd one out."""
    around = [graph.producers.get(name), *graph.consumers.get(name, ())]
    if any(node and ("Conv" in node.op or "Pool" in node.op) for node in around):
        return 1
    _, a, b, c = (math.log(max(1, size)) for size in shape)
    return 3 if abs(a - b) < abs(b - c) else 1


def maps(graph: Graph, name: str, value: Any, first: int = 0) -> dict[str, Any] | None:
    """A page of pictures from the first item of the batch, each on its own colour scale."""
    if not is_numeric(value) or value.size <= _LISTED_VALUES or value.squeeze().ndim < 2:
        return None
    is_weight = name in graph.constants
    if is_weight and value.ndim == 4 and value.shape[1] in (1, 3) and min(value.shape[2:]) > 1:
        what, planes = "filter", np.moveaxis(value, 1, -1) if value.shape[1] == 3 else value[:, 0]
    elif is_weight:
        what, planes = "matrix", value.reshape(1, len(value), -1)
    elif value.ndim == 4:
        what, planes = "channel", np.moveaxis(value, channel_axis(graph, name, value.shape), 1)[0]
    else:
        what, planes = "slice", value.reshape(-1, *value.shape[-2:])
    first = min(max(0, first), len(planes) - 1)
    pixels = _TILE_PIXELS if len(planes) > 1 else _PICTURE_PIXELS
    return {
        "what": what,
        "first": first,
        "total": len(planes),
        "step": _TILES,
        "clickable": what == "channel" and name in graph.producers,
        "tiles": [picture(plane, pixels) for plane in planes[first : first + _TILES]],
    }


def picture(plane: Array, pixels: int = _PICTURE_PIXELS) -> str:
    """A data URL of a 2-D array in false colour, or of an RGB one, sampled down to `pixels` a side at most."""
    from matplotlib import colormaps  # slow to import, and not needed before a node is clicked

    rows, columns = (np.linspace(0, n - 1, min(n, pixels)).round().astype(int) for n in plane.shape[:2])
    sample = plane[np.ix_(rows, columns)].astype(np.float64)
    levels = (254 * shares(sample) * sample.any()).astype(np.uint8)
    image = Image.fromarray(levels if levels.ndim == 3 else np.where(np.isfinite(sample), levels, 255))
    if levels.ndim == 2:
        image.putpalette(colormaps["viridis"](np.linspace(0, 1, 255), bytes=True)[:, :3].tobytes() + bytes(_NOT_FINITE))
    return png_url(image)
