"""Decides which nodes run on our kernels, and wraps the others so that later passes leave them alone.

A wrapper is a node of tractlab's domain with the attributes `graph` and `reason`. Its op says who runs it:

- `Library`: ONNX Runtime or `onnx.reference`.
- `Reference`: NumPy, for a node that the libraries may not run and that has no kernel.
- `Control`: an If, Loop or Scan whose body holds a node that the libraries may not run.
- `Deferred`: the rest of the graph, planned once the shapes and the `operands` that it waits for are known.
"""

import itertools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tractlab.core.errors import UnsupportedError, blame
from tractlab.core.graph import DOMAIN, Graph, Node
from tractlab.core.view import Array
from tractlab.device.library import obstacle
from tractlab.ops import axes
from tractlab.ops.base import Site, UnboundError
from tractlab.ops.registry import dry_run, insists, rule
from tractlab.passes.editor import origins

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_NEIGHBOURLY = "the other nodes stay beside these, so that the library can fuse them"


def wrap_fallbacks(graph: Graph, grouped: bool) -> Graph:
    """With `grouped`, runs of library nodes become one, and take in the cheap ops between them."""
    bare = (node for node in graph.nodes if (node.domain, node.op) != (DOMAIN, "Library"))
    refusals = {node: error for node in bare if (error := _refusal(Site.of(node, graph)))}
    if not refusals:
        return graph
    waiting = _waiting(graph, refusals)
    tail = _descendants(graph, waiting)
    head = [node for node in graph.nodes if node not in tail]
    reasons = {node: _with_subject(node, str(refusals[node])) for node in head if node in refusals}
    kinds = {node: runner_kind(node, graph) for node in reasons}
    if grouped and "Library" in kinds.values():
        for node in _absorbed(graph, head, kinds):
            kinds[node], reasons[node] = "Library", _NEIGHBOURLY
    nodes: list[Node] = []
    for run in _runs(graph, head, kinds) if grouped else ([node] for node in head):
        if run[0] in kinds:
            distinct = dict.fromkeys(reasons[node] for node in run)
            nodes.append(wrapper(kinds[run[0]], graph, run, "; ".join(sorted(distinct, key=_NEIGHBOURLY.__eq__))))
        else:
            nodes += run
    if waiting:
        operands = {name for node in tail for name in _integer_operands(node, graph)}
        operands |= {error.operand for node in waiting if isinstance(error := refusals[node], UnboundError)}
        reason = f"{waiting[0]}: {refusals[waiting[0]]}"
        nodes.append(wrapper("Deferred", graph, list(tail), reason, operands=tuple(operands)))
    return replace(graph, nodes=tuple(nodes))


def wrapper(kind: str, graph: Graph, nodes: Sequence[Node], reason: str, **more: Any) -> Node:
    part = replace(graph.part(nodes), metadata=graph.metadata)
    attributes = {"graph": part, "reason": reason, **more}
    return Node(nodes[0].name, kind, part.inputs, part.outputs, attributes, DOMAIN, origins(*nodes))


def _with_subject(node: Node, reason: str) -> str:
    return reason if node.op in reason else f"{node.op}: {reason}"


def _refusal(site: Site) -> UnsupportedError | None:
    try:
        with blame(site.node):
            dry_run(site)
    except UnsupportedError as error:
        error.args = (str(error).removeprefix(f"{site.node}: "),)
        return error
    dtype = site.dtype()
    return None if dtype.isbuiltin == 1 and dtype.kind in "fiub" else UnsupportedError(f"no kernel takes {dtype}")


def runner_kind(node: Node, graph: Graph) -> str:
    if insists(Site.of(node, graph)):
        return "Reference"
    ours = not node.domain and any(_holds_insisting(body, graph.constants) for body in node.subgraphs)
    return "Control" if ours and not obstacle(node, graph) else "Library"


def _holds_insisting(body: Graph, outer: Mapping[str, Array]) -> bool:
    constants: Mapping[str, Array] = ChainMap(body.constants, outer)  # type: ignore[arg-type]
    return any(
        insists(Site(node, body.types, constants, body.opset))
        or any(_holds_insisting(inner, constants) for inner in node.subgraphs)
        for node in body.nodes
    )


def _integer_operands(node: Node, graph: Graph) -> list[str]:
    """The run-time inputs that say which axes, sizes or positions a node works on."""
    if not rule(node) or not (node.op in axes.RULES or node.op.startswith("Reduce") or node.op == "MaxUnpool"):
        return []
    candidates = () if node.op == "Concat" else node.inputs[1:]
    known = ((name, graph.type(name)) for name in candidates if name and name not in graph.constants)
    return [name for name, t in known if t.dtype is not None and t.dtype.kind == "i" and len(t.shape or ()) < 2]


def _waiting(graph: Graph, refusals: Mapping[Node, UnsupportedError]) -> list[Node]:
    """The nodes worth planning again at run time. Where a library runs anyway, it takes the cheap ones."""
    unbound = {node: error for node, error in refusals.items() if isinstance(error, UnboundError)}
    alone = len(unbound) == len(refusals)
    return [
        node
        for node, error in unbound.items()
        if insists(Site.of(node, graph))
        or (node.op in _CONVOLUTIONS and node.inputs[0] in graph.producers and not _is_quantised(node, graph))
        or (alone and error.operand in graph.inputs and error.operand in _integer_operands(node, graph))
    ]


def _descendants(graph: Graph, roots: Sequence[Node]) -> dict[Node, None]:
    found: dict[Node, None] = {}
    starts = set(roots)
    for node in graph.nodes if roots else ():
        if node in starts or any(graph.producers.get(name) in found for name in node.reads):
            found[node] = None
    return found


def _is_quantised(node: Node, graph: Graph) -> bool:
    return any(name in graph.producers and graph.producers[name].op == "DequantizeLinear" for name in node.inputs)


def _absorbed(graph: Graph, nodes: Sequence[Node], kinds: Mapping[Node, str]) -> list[Node]:
    """Nodes with kernels that the library should run: those that follow its nodes, and those that only feed them."""
    library = {node for node, kind in kinds.items() if kind == "Library"}
    anchored: set[Node] = set()
    for node in nodes:
        if node in kinds:
            continue
        feeders = [graph.producers[name] for name in node.reads if name in graph.producers]
        heavy = node.op in _CONVOLUTIONS and not _is_quantised(node, graph)
        if heavy or node.place or insists(Site.of(node, graph)):
            anchored.add(node)
        elif not library.isdisjoint(feeders):
            library.add(node)
        elif not anchored.isdisjoint(feeders):
            anchored.add(node)
    for node in reversed(nodes):
        readers = [reader for name in node.outputs for reader in graph.consumers.get(name, ())]
        if node not in kinds and node not in anchored and readers and library.issuperset(readers):
            library.add(node)
    return [node for node in nodes if node in library and node not in kinds]


def _runs(graph: Graph, nodes: Sequence[Node], kinds: Mapping[Node, str]) -> list[list[Node]]:
    """The nodes in an order that changes as seldom as it can between the library, on odd levels, and the rest."""
    levels: dict[Node, int] = {}
    for node in nodes:
        level = max((levels[graph.producers[name]] for name in node.reads if name in graph.producers), default=0)
        levels[node] = level + (level % 2 != (kinds.get(node) == "Library"))
    runs: list[list[Node]] = []
    for level, group in itertools.groupby(sorted(nodes, key=levels.__getitem__), levels.__getitem__):
        members = list(group)
        runs += [members] if level % 2 else ([node] for node in members)
    return runs
