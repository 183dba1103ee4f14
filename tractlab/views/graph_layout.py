"""Where the boxes of a graph go, in columns and rows, and how its edges run between them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from fast_sugiyama import from_edges

Edge = tuple[int, int]
Point = tuple[float, float]

_SHARED_READERS = 5
_SHARED_SPAN = 8
_LONGEST_SPAN = 80
_BEND_WIDTH = 0.25
_THOROUGH_CELLS = 1500
_MOST_CELLS = 4000
"""A block with no neck is cut at this size anyway: the library recurses, and a deep one would overflow the stack."""


@dataclass(frozen=True)
class Arrangement:
    """`bends` holds the points that each edge passes. An edge that is absent from it is drawn as a stub."""

    points: dict[int, Point]
    bends: dict[Edge, list[Point]]


def arrange(count: int, edges: Iterable[Edge]) -> Arrangement:
    """Lay out boxes numbered in an order that can run.

    Networks narrow to a single box again and again. The blocks between those necks are laid out one by one, which
    keeps the time linear, keeps the spine straight, and gives equal blocks the same look.
    """
    unique = sorted(set(edges))
    ranks = _ranks(count, unique)
    readers = Counter(source for source, _ in unique)
    drawn = [
        (source, target)
        for source, target in unique
        if ranks[target] - ranks[source] <= (_SHARED_SPAN if readers[source] >= _SHARED_READERS else _LONGEST_SPAN)
    ]
    whole, bottom = Arrangement({}, {edge: [] for edge in drawn}), -1.0
    for boxes, inner in _blocks(ranks, drawn):
        number = {box: index for index, box in enumerate(boxes)}
        local = tuple((number[a], number[b]) for a, b in inner if a in number)
        block = _block(tuple(ranks[box] - ranks[boxes[0]] for box in boxes), local)
        dx = whole.points.get(boxes[0], (0, 0))[0] - block.points[0][0]
        dy = bottom + (boxes[0] not in whole.points)
        for index, (x, y) in block.points.items():
            whole.points.setdefault(boxes[index], (x + dx, y + dy))
            bottom = max(bottom, y + dy)
        for (a, b), bends in block.bends.items():
            whole.bends[boxes[a], boxes[b]] = [(x + dx, y + dy) for x, y in bends]
    return whole


def _ranks(count: int, edges: Sequence[Edge]) -> list[int]:
    """Each box's earliest row, except that side inputs, such as dequantised weights, wait just above their reader."""
    ranks, side = [0] * count, [True] * count
    targets = defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    for source, target in edges:
        ranks[target] = max(ranks[target], ranks[source] + 1)
        side[target] &= side[source] and len(targets[source]) == 1
    for box in reversed(range(count)):
        if side[box] and targets[box]:
            ranks[box] = min(ranks[target] for target in targets[box]) - 1
    return ranks


def _blocks(ranks: Sequence[int], edges: Sequence[Edge]) -> Iterator[tuple[list[int], list[Edge]]]:
    """The boxes and edges from one neck to the next. A neck ends one block and comes first in the following one."""
    height = max(ranks, default=-1) + 1
    rows: list[list[int]] = [[] for _ in range(height)]
    arriving: list[list[Edge]] = [[] for _ in range(height)]
    change = [0] * (height + 1)
    for box, rank in enumerate(ranks):
        rows[rank].append(box)
    for source, target in edges:
        arriving[ranks[target]].append((source, target))
        change[ranks[source] + 1] += 1
        change[ranks[target]] -= 1
    boxes: list[int] = []
    inner: list[Edge] = []
    cells = 0
    for rank, passing in enumerate(accumulate(change[:height])):
        boxes += rows[rank]
        inner += arriving[rank]
        cells += len(rows[rank]) + passing
        neck = len(rows[rank]) == 1 and not passing
        if boxes and (neck or cells > _MOST_CELLS or rank == height - 1):
            yield boxes, inner
            boxes, inner, cells = rows[rank][:] if neck else [], [], 0


@lru_cache(maxsize=256)
def _block(ranks: tuple[int, ...], edges: tuple[Edge, ...]) -> Arrangement:
    linked = sorted({box for edge in edges for box in edge})
    number = {box: index for index, box in enumerate(linked)}
    thorough = sum(ranks[b] - ranks[a] for a, b in edges) <= _THOROUGH_CELLS
    parts = from_edges(
        [(number[a], number[b]) for a, b in edges],
        vertex_spacing=100,
        dummy_size=_BEND_WIDTH,
        ranking_type="minimize" if thorough else "up",
        transpose=thorough,
        check_layout=False,
    )
    block, left = Arrangement({}, {}), 0.0
    for positions, _, _, pieces in parts:
        # Numbers past our own are the bends of long edges, and the library's rows count upwards.
        x0, y0 = min(x for _, (x, _) in positions), max(y for _, (_, y) in positions)
        top = min(ranks[linked[cell]] for cell, _ in positions if cell < len(linked))
        cells = {cell: (left + (x - x0) / 100, top + (y0 - y) / 100) for cell, (x, y) in positions}
        block.points.update({linked[cell]: point for cell, point in cells.items() if cell < len(linked)})
        following = dict(pieces)
        for source, cell in pieces:
            if source < len(linked):
                bends = []
                while cell >= len(linked):
                    bends.append(cells[cell])
                    cell = following[cell]
                block.bends[linked[source], linked[cell]] = bends
        left = max(x for x, _ in cells.values()) + 1
    for column, box in enumerate(box for box in range(len(ranks)) if box not in number):
        block.points[box] = (left + column, ranks[box])
    return block
