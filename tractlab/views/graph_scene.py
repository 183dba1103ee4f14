"""A graph as boxes, links and labels in pixels: one description for the canvas and for the static picture."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from tractlab.core.errors import ArgumentError
from tractlab.core.graph import Dim, Graph, Node, TensorType
from tractlab.core.text import dims
from tractlab.views.graph_layout import arrange

MAX_BOXES = 100_000

WIDTH, HEIGHT = 156, 38
_COLUMN, _ROW, _MARGIN = 176, 70, 24


@dataclass(frozen=True)
class Box:
    """A node, a step, or (with `end`) an input or output. `members` are the file's nodes that it stands for."""

    name: str
    title: str
    note: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    members: tuple[str, ...] = ()
    end: bool = False


class Scene(TypedDict):
    """The lists from `names` to `y` have an entry per box. `x` and `y` are centres."""

    box: tuple[int, int]
    size: tuple[int, int]
    names: list[str]
    titles: list[str]
    notes: list[str]
    members: list[tuple[str, ...]]
    writes: list[tuple[str, ...]]
    ends: list[bool]
    x: list[int]
    y: list[int]
    links: list[tuple[int, int, list[tuple[int, int]]]]
    stubs: list[tuple[int, int]]
    labels: list[tuple[int, int, str]]


def node_box(node: Node, graph: Graph) -> Box:
    reads = tuple(name for name in node.reads if name not in graph.constants)
    return Box(node.name, node.op, gist(node, graph), reads, tuple(filter(None, node.outputs)), (node.name,))


def gist(node: Node, graph: Graph) -> str:
    """The few settings that tell this node from its neighbours, or else its name."""
    weights = next((graph.constants[name] for name in node.inputs if name in graph.constants), None)
    kernel = node.attributes.get("kernel_shape", ())
    if node.op in ("Conv", "ConvTranspose") and weights is not None:
        kernel = weights.shape[2:]
    if kernel:
        strides, groups = node.attributes.get("strides", (1,)), node.attributes.get("group", 1)
        stride = f" /{strides[0] if len(set(strides)) == 1 else dims(strides)}" * any(step != 1 for step in strides)
        filters = f", {weights.shape[0]} filters" if node.op == "Conv" and weights is not None else ""
        return f"{dims(kernel)}{stride}{f', {groups} groups' if groups != 1 else filters}"
    if "perm" in node.attributes:
        return f"perm {' '.join(map(str, node.attributes['perm']))}"
    if weights is not None and weights.ndim > 1:
        return f"weights {dims(weights.shape)}"
    return node.name


def with_ends(boxes: Sequence[Box], graph: Graph, copies: Mapping[str, str] | None = None) -> list[Box]:
    """The boxes between one for each of the graph's inputs and outputs, named after its tensor where that is free.

    `copies` says which outputs are read from a copy, and under what name.
    """
    taken = {node.name for node in graph.nodes}

    def end(tensor: str, role: str) -> Box:
        name = f"{tensor} ({role})" if tensor in taken else tensor
        taken.add(name)
        reads, writes = ((), (tensor,)) if role == "input" else (((copies or {}).get(tensor, tensor),), ())
        return Box(name, tensor, f"{role}, {graph.type(tensor).dtype or '?'}", reads, writes, end=True)

    return [*(end(name, "input") for name in graph.inputs), *boxes, *(end(name, "output") for name in graph.outputs)]


def compose(boxes: Sequence[Box], type_of: Callable[[str], TensorType]) -> Scene:
    """Link each box to those that write what it reads, and lay them out."""
    if len(boxes) > MAX_BOXES:
        raise ArgumentError(f"a graph of {len(boxes):,} nodes is too large to draw; cut out {MAX_BOXES:,} at most")
    writer: dict[str, int] = {}
    shapes: dict[tuple[int, int], tuple[Dim, ...] | None] = {}
    for index, box in enumerate(boxes):
        for name in box.reads:
            if name in writer:
                shapes.setdefault((writer[name], index), type_of(name).shape)
        writer |= dict.fromkeys(box.writes, index)
    spelt = _spelt(set(shapes.values()))
    carried = {edge: spelt[shape] for edge, shape in shapes.items()}
    arranged = arrange(len(boxes), carried)
    cells = [*arranged.points.values(), *(bend for bends in arranged.bends.values() for bend in bends)] or [(0, 0)]
    left = min(column for column, _ in cells)

    def pixel(cell: tuple[float, float]) -> tuple[int, int]:
        return round((cell[0] - left) * _COLUMN) + WIDTH // 2 + _MARGIN, round(cell[1] * _ROW) + HEIGHT // 2 + _MARGIN

    centres = [pixel(arranged.points[index]) for index in range(len(boxes))]
    right, bottom = pixel((max(column for column, _ in cells), max(row for _, row in cells)))
    return Scene(
        box=(WIDTH, HEIGHT),
        size=(right + WIDTH // 2 + _MARGIN, bottom + HEIGHT // 2 + _MARGIN),
        names=[box.name for box in boxes],
        titles=[box.title for box in boxes],
        notes=[box.note for box in boxes],
        members=[tuple(name for name in box.members if name != box.name) for box in boxes],
        writes=[box.writes for box in boxes],
        ends=[box.end for box in boxes],
        x=[x for x, _ in centres],
        y=[y for _, y in centres],
        links=[(*edge, _corners([pixel(bend) for bend in bends])) for edge, bends in arranged.bends.items()],
        stubs=[edge for edge in carried if edge not in arranged.bends],
        labels=_labels(carried, centres),
    )


def _spelt(shapes: Collection[tuple[Dim, ...] | None]) -> dict[tuple[Dim, ...] | None, str]:
    """Each shape in few letters. A dimension's name is cut to its first word where no other starts with that."""
    words = {size: size.partition("_")[0] for shape in shapes for size in shape or () if isinstance(size, str)}
    uses = Counter(words.values())
    short: dict[Dim, str] = {name: word for name, word in words.items() if word and uses[word] == 1}
    return {
        shape: "" if shape is None else "×".join(dims([short.get(size, size)]) for size in shape) or "scalar"
        for shape in shapes
    }


def _corners(bends: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The points where a link enters and leaves each straight run beside the boxes."""
    points = [(x, y + half) for x, y in bends for half in (-HEIGHT // 2, HEIGHT // 2)]
    last = len(points) - 1
    return [p for i, p in enumerate(points) if i in (0, last) or not points[i - 1][0] == p[0] == points[i + 1][0]]


def _labels(carried: dict[tuple[int, int], str], centres: Sequence[tuple[int, int]]) -> list[tuple[int, int, str]]:
    """A shape goes under the box that makes it; if the box makes several, above each reader that has room."""
    shapes = defaultdict(set)
    for (source, _), shape in carried.items():
        shapes[source].add(shape)
    arrivals = Counter(target for _, target in carried)
    below = [(source, 1, min(made)) for source, made in shapes.items() if len(made) == 1]
    above = [(b, -1, shape) for (a, b), shape in carried.items() if len(shapes[a]) > 1 and arrivals[b] == 1]
    return [
        (centres[box][0] + 6, centres[box][1] + side * (HEIGHT // 2 + 9), shape)
        for box, side, shape in below + above
        if shape
    ]
