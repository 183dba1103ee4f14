"""Lets the schedules for different input shapes share their library sessions, and so the copies of weights in those."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tractlab.core.graph import Graph, TensorType
from tractlab.device.cache import MemoryCache
from tractlab.device.library import Library

MAX_SESSIONS = 256


class Sessions:
    """`graph` is bound with its sizes left open, so its types and constants hold for every input shape."""

    def __init__(self, graph: Graph, threads: int | None) -> None:
        self.graph, self._threads = graph, threads
        self._libraries: MemoryCache[Library] = MemoryCache(MAX_SESSIONS)

    def runner(self, part: Graph) -> Shared:
        """`part` is cut from the graph at one size. What was folded only at that size becomes an input."""
        sized = {name: value for name, value in part.constants.items() if name not in self.graph.constants}
        inputs = (*part.inputs, *sized)
        types = {name: self._open_type(name, part) for name in (*inputs, *part.outputs)}
        constants = {name: value for name, value in part.constants.items() if name not in sized}
        key = (tuple(node.name for node in part.nodes), inputs, part.outputs, *types.values())
        opened = replace(part, inputs=inputs, types=types, constants=constants)
        return Shared(self._libraries.get(key, lambda: Library(opened, self._threads)), tuple(sized.values()))

    def _open_type(self, name: str, part: Graph) -> TensorType:
        """Without names, which a library would take as a promise that sizes are equal."""
        shape = self.graph.type(name).shape
        sizes = None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)
        return replace(part.type(name), shape=sizes)


class Shared:
    """A shared session with one size's values for its last inputs."""

    def __init__(self, library: Library, values: tuple[Any, ...]) -> None:
        self._library, self._values = library, values

    @property
    def engine(self) -> str:
        return self._library.engine

    def run(self, values: Sequence[Any]) -> list[Any]:
        return self._library.run((*values, *self._values))
