"""Checks that a file's nodes form a graph, names them uniquely and puts them in an order that can run."""

import heapq
from collections.abc import Container, Sequence
from dataclasses import replace

from tractlab.core.errors import ModelError
from tractlab.core.graph import Node


def named_uniquely(nodes: Sequence[Node]) -> list[Node]:
    """The first holder of a name keeps it. Later ones, and nameless nodes, get their position added."""
    taken, seen, result = {node.name for node in nodes}, {""}, []
    for index, node in enumerate(nodes):
        if node.name in seen:
            name = f"{node.name or node.op}_{index}"
            while name in taken:
                name += "_"
            taken.add(name)
            node = replace(node, name=name)
        seen.add(node.name)
        result.append(node)
    return result


def in_order(nodes: Sequence[Node], given: Container[str], outputs: Sequence[str], nested: bool) -> tuple[Node, ...]:
    """The file's order, changed only where it must be. What a `nested` graph lacks, the graph around it must supply."""
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producer or name in given:
                other = nodes[producer[name]] if name in producer else "an input or a weight"
                raise ModelError(f"tensor {name!r} is defined twice: by {node} and by {other}")
            producer[name] = index
    readers: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for name in node.reads:
            if name in producer:
                readers[producer[name]].append(index)
                waiting[index] += 1
            elif not nested and name not in given:
                raise ModelError(f"{node} reads tensor {name!r}, which is undefined: no input, weight or node gives it")
    for name in outputs:
        if not nested and name not in producer and name not in given:
            raise ModelError(f"output {name!r} is undefined: no input, weight or node gives it")
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise ModelError(f"the graph has a cycle through {_on_cycle(nodes, producer, waiting)}")
    return tuple(order)


def _on_cycle(nodes: Sequence[Node], producer: dict[str, int], waiting: list[int]) -> Node:
    """Every stuck node reads from another, so walking back must come round."""
    index, seen = next(i for i, count in enumerate(waiting) if count), set()
    while index not in seen:
        seen.add(index)
        index = next(producer[name] for name in nodes[index].reads if name in producer and waiting[producer[name]])
    return nodes[index]
