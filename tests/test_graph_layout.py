"""Any graph gets a layout that can be read."""

import random
from collections import defaultdict
from itertools import pairwise

import pytest

from tractlab.views.graph_layout import arrange


def random_edges(count, reach, seed):
    rng = random.Random(seed)
    return [
        (max(0, i - rng.randint(1, reach)), i) for i in range(1, count) for _ in range(rng.choice((0, 1, 1, 1, 2, 3)))
    ]


GRAPHS = {
    "empty": (0, []),
    "unlinked": (4, [(1, 3)]),
    "fan": (302, [(0, i) for i in range(1, 301)] + [(i, 301) for i in range(1, 301)]),
    "deep with no neck": (6000, [(i, i + step) for i in range(5998) for step in (1, 2)]),
    **{f"random {seed}": (60, random_edges(60, 1 + seed % 9, seed)) for seed in range(40)},
}


@pytest.mark.parametrize("name", GRAPHS)
def test_boxes_never_overlap_and_edges_run_down(name):
    count, edges = GRAPHS[name]
    layout = arrange(count, edges)
    assert sorted(layout.points) == list(range(count))
    rows = defaultdict(list)
    for x, y in layout.points.values():
        rows[y].append(x)
    assert all(b - a > 0.99 for row in rows.values() for a, b in pairwise(sorted(row)))
    for (source, target), bends in layout.bends.items():
        assert all(a[1] < b[1] for a, b in pairwise([layout.points[source], *bends, layout.points[target]]))


def test_a_widely_shared_tensor_becomes_stubs_and_a_skip_connection_does_not():
    chain = [(i, i + 1) for i in range(100)]
    layout = arrange(101, [*chain, *((0, i) for i in range(10, 100, 10)), (41, 69)])
    assert set(layout.bends) == {*chain, (41, 69)}
