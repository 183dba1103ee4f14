"""The arguments of `compile`, checked."""

import difflib
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError
from tractlab.core.graph import Graph, Node
from tractlab.device.base import Device
from tractlab.device.registry import find_device
from tractlab.ops.proto import all_nodes
from tractlab.passes.pipeline import Choice, chosen_passes

_PRECISIONS = {"float16": True, "fp16": True, "f16": True, "half": True, "float32": False, "fp32": False, "f32": False}


@dataclass(frozen=True)
class Options:
    device: Device
    chosen_by_auto: bool
    half: bool
    layout: str
    threads: int | None
    place: tuple[tuple[str, str], ...]
    """The device of each node that a person placed, by the node's name."""
    passes: frozenset[str]

    @classmethod
    def of(
        cls,
        graph: Graph,
        device: str | Device,
        precision: DTypeLike | None,
        layout: str,
        threads: int | None,
        place: Mapping[str, str] | None,
        passes: Choice,
    ) -> Self:
        name = np.dtype(precision).name if isinstance(precision, type) else str(precision or "float32").strip().lower()
        if name not in _PRECISIONS:
            raise ArgumentError(f"precision must be None, 'float32' or 'float16', got {precision!r}")
        if (forced := str(layout).strip().upper().replace("AUTO", "auto")) not in ("auto", "NCHW", "NHWC"):
            raise ArgumentError(f"layout must be 'auto', 'NCHW' or 'NHWC', got {layout!r}")
        if threads is not None and not (isinstance(threads, numbers.Integral) and threads > 0):
            raise ArgumentError(f"threads must be a whole number of 1 or more, got {threads!r}")
        auto = str(device).strip().lower() == "auto"
        return cls(
            find_device(device), auto, _PRECISIONS[name], forced, threads, _placed(graph, place), chosen_passes(passes)
        )

    def applied_to(self, graph: Graph) -> Graph:
        """The graph with each placed node marked."""
        if not (places := dict(self.place)):
            return graph
        return replace(graph, nodes=tuple(replace(node, place=places.get(node.name, "")) for node in graph.nodes))


def _placed(graph: Graph, place: Mapping[str, str] | None) -> tuple[tuple[str, str], ...]:
    """A node's own name counts for more than its op's."""
    if place is None:
        return ()
    if not isinstance(place, Mapping):
        raise ArgumentError(f"place must map ops or node names to devices, as in {{'MaxPool': 'cpu'}}; got {place!r}")
    nodes: list[Node] = list(all_nodes(graph))
    names, ops = {node.name for node in nodes}, {node.op.lower(): node.op for node in nodes}
    by_name, by_op = {}, {}
    for key, device in place.items():
        if key in names:
            by_name[key] = find_device(device).name
        elif str(key).lower() in ops:
            by_op[ops[key.lower()]] = find_device(device).name
        else:
            close = difflib.get_close_matches(str(key), [*ops.values(), *names], n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"its ops are {', '.join(sorted(ops.values()))}"
            raise ArgumentError(f"place names {key!r}, which is no node or op of the model; {hint}")
    return tuple((node.name, to) for node in nodes if (to := by_name.get(node.name, by_op.get(node.op))))
