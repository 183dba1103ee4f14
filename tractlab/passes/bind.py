"""Works out every tensor's type in one walk, and turns what is known before a run into constants."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tractlab.core.errors import ModelError, TractlabError, TractlabWarning, blame
from tractlab.core.graph import DOMAIN, UNKNOWN, Graph, Node, TensorType
from tractlab.core.text import dims
from tractlab.core.view import Array
from tractlab.device.library import Library, blocked, obstacle
from tractlab.ops.base import Site
from tractlab.ops.infer import OPERAND_SIZE, infer
from tractlab.ops.proto import sequence_of
from tractlab.ops.registry import evaluate, insists
from tractlab.passes.arithmetic import calculate, partial_shape, partial_value
from tractlab.passes.sizes import Shapes, input_types

MAX_RANK = 32
MAX_ELEMENTS = 2**40
FOLD_BYTES = 1 << 28
"""By how much folding may grow a graph's constants."""

_RANDOM = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
    "Dropout",
)
# A library finds its integer kernels by the DequantizeLinear in front of a weight.
_NEVER_FOLDED = frozenset((*_RANDOM, "DequantizeLinear"))


class _SizeError(ModelError):
    """A size past the limits, which is refused even for viewing."""


def bind(
    graph: Graph,
    shapes: Shapes | None = None,
    values: Mapping[str, Array] | None = None,
    fold: bool = True,
    viewing: bool = False,
) -> Graph:
    """The graph with a type for every tensor, given `shapes` for its inputs and fixed `values` for some of them.

    Types that the graph already holds for other tensors are hints: a size that differs gives a warning. With `fold`,
    nodes whose outputs are known become constants; without it every node stays. A node that breaks its op's rules is
    an error, or with `viewing` a warning.
    """
    fixed = {name: _read_only(np.array(value)) for name, value in (values or {}).items()}
    types = {name: known for name, known in input_types(graph, shapes).items() if name not in fixed}
    for name, known in types.items():
        with blame(f"input {name!r}"):
            _check_size(known)
    walk = _Walk(graph, types, {**graph.constants, **fixed}, fold, viewing)
    nodes = tuple(node for node in graph.nodes if not (walk.visit(node) and fold))
    for fault in list(walk.faults.values())[:1]:
        warnings.warn(f"the model can be viewed but cannot run: {fault}", TractlabWarning, stacklevel=2)
    if walk.differences:
        more = f" (and {len(walk.differences) - 1} more)" if len(walk.differences) > 1 else ""
        warnings.warn(f"{walk.differences[0]}{more}; the computed shape is used", TractlabWarning, stacklevel=2)
    constants = {**graph.constants, **fixed}
    if fold:
        needed = {*graph.outputs, *(name for node in nodes for name in node.reads)}
        constants = {name: value for name, value in walk.known.items() if name in needed}
    inputs = tuple(name for name in graph.inputs if name not in fixed)
    return replace(graph, nodes=nodes, inputs=inputs, types=walk.types, constants=constants)


def faults(graph: Graph) -> dict[str, str]:
    """By name, the nodes that keep a graph from running, with the reason: an unknown op, or inputs that do not fit."""
    walk = _Walk(graph, input_types(graph, None), dict(graph.constants), fold=False, viewing=True)
    for node in graph.nodes:
        walk.visit(node)
    return walk.faults | blocked(graph)


class _Walk:
    def __init__(
        self, graph: Graph, types: dict[str, TensorType], known: dict[str, Array], fold: bool, viewing: bool = False
    ) -> None:
        self.graph, self.known, self.fold, self.viewing = graph, known, fold, viewing
        self.faults: dict[str, str] = {}
        self.types = types | {name: TensorType.of(value) for name, value in known.items()}
        self.partial: dict[str, Array] = {}
        self.differences: list[str] = []
        self.room = FOLD_BYTES

    def visit(self, node: Node) -> bool:
        """Record what is known of the node's outputs, and say whether that includes their values."""
        site = Site(node, self.types, self.known, self.graph.opset)
        try:
            with blame(node):
                types = self._types(site)
                for known in types:
                    _check_size(known)
                values = self._values(site, types)
        except TractlabError as error:
            if not self.viewing or isinstance(error, _SizeError):
                raise
            self.faults[node.name], types, values = str(error), [UNKNOWN] * len(node.outputs), None
        for index, name in enumerate(node.outputs):
            if name:
                if values:
                    self.known[name] = _read_only(values[index])
                self.types[name] = TensorType.of(values[index]) if values else types[index]
                self._compare(node, name)
        return bool(values)

    def _types(self, site: Site) -> Sequence[TensorType]:
        node = site.node
        declared = [self.graph.types.get(name, UNKNOWN) for name in node.outputs]
        if obstacle(node, self.graph) and node.domain != DOMAIN:
            return declared  # No kernel will ever rely on these, and they keep the rest of the graph readable.
        found = self._control_types(node) if any(node.subgraphs) else infer(site, self.graph.opsets)
        if found and found[0].static is None and (shape := partial_shape(site, self.partial)) is not None:
            found = [replace(found[0], shape=shape)]
        return [
            TensorType(hint.dtype, known.shape, hint.container)
            if known.dtype is None and not known.container
            else known
            for known, hint in zip(found, declared)
        ]

    def _control_types(self, node: Node) -> Sequence[TensorType]:
        """The sizes that a subgraph declares are hints too, so only what both branches of an If compute is kept."""
        count = len(node.outputs)
        if node.domain:
            return [UNKNOWN] * count
        if node.op == "If":
            first, second = (self._branch(node.attributes[name], count) for name in ("then_branch", "else_branch"))
            return list(map(_either, first, second))
        body = next(node.subgraphs)
        if node.op not in ("Loop", "Scan", "SequenceMap"):
            return [UNKNOWN] * count
        results = [body.type(name) for name in body.outputs[node.op == "Loop" :]]
        if len(results) != count:
            raise ModelError(f"it has {count} outputs, but its body gives {len(results)}")
        if node.op == "SequenceMap":
            return [sequence_of(known.dtype) if known.dtype else UNKNOWN for known in results]
        return [replace(known, shape=None) for known in results]

    def _branch(self, graph: Graph, count: int) -> list[TensorType]:
        if len(graph.outputs) != count:
            raise ModelError(f"it has {count} outputs, but its branch {graph.name!r} gives {len(graph.outputs)}")
        types = {name: self.types.get(name, UNKNOWN) for name in graph.captures}
        known = {name: self.known[name] for name in graph.captures if name in self.known}
        walk = _Walk(graph, types, known | dict(graph.constants), fold=False)
        try:
            for node in graph.nodes:
                walk.visit(node)
        except TractlabError:
            # A branch may be unsound for shapes on which it is never taken.
            return [TensorType(graph.type(name).dtype) for name in graph.outputs]
        return [walk.types.get(name, UNKNOWN) for name in graph.outputs]

    def _values(self, site: Site, types: Sequence[TensorType]) -> Sequence[Array] | None:
        node = site.node
        if len(types) == 1 and (value := partial_value(site, types[0], self.partial)) is not None:
            if all(isinstance(size, int) for size in value.flat):
                return [value.astype(np.int64).astype(types[0].dtype)]
            if value.size <= OPERAND_SIZE:
                self.partial[node.outputs[0]] = value
            return None
        if not all(name in self.known for name in node.inputs if name) or not self._worth_folding(site, types):
            return None
        if (values := evaluate(site)) is None and (value := calculate(site, types[0])) is not None:
            values = [value]
        if values is None and not insists(site) and all(node.outputs):
            operands = {name: self.known[name] for name in node.inputs if name}
            outputs = dict(zip(node.outputs, types))
            values = Library(Graph("fold", (node,), (), node.outputs, outputs, operands, self.graph.opsets), 1).run(())
        return values if values is None or len(values) >= len(types) else None

    def _worth_folding(self, site: Site, types: Sequence[TensorType]) -> bool:
        node = site.node
        if node.op in _NEVER_FOLDED or node.domain or any(node.subgraphs) or not types or obstacle(node, self.graph):
            return False
        if any(known.static is None for known in types):
            return False
        operands = [self.known[name] for name in node.inputs if name]
        if all(math.prod(known.static or ()) <= OPERAND_SIZE for known in types):
            return self.fold or all(operand.size <= OPERAND_SIZE for operand in operands)
        made, used = sum(known.nbytes or 0 for known in types), sum(operand.nbytes for operand in operands)
        if not self.fold or made > FOLD_BYTES or made - used > self.room:
            return False
        self.room -= max(0, made - used)
        return True

    def _compare(self, node: Node, name: str) -> None:
        declared, found = self.graph.types.get(name, UNKNOWN).shape, self.types[name].shape
        if declared is None or found is None or declared == found:
            return
        if len(declared) != len(found) or any(
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(declared, found)
        ):
            self.differences.append(f"{node}: {name!r} is declared as {dims(declared)} but comes to {dims(found)}")


def _either(a: TensorType, b: TensorType) -> TensorType:
    if a.dtype != b.dtype or a.container or b.container:
        return a if a == b else UNKNOWN
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return TensorType(a.dtype)
    return TensorType(a.dtype, tuple(x if x == y else None for x, y in zip(a.shape, b.shape)))


def _check_size(known: TensorType) -> None:
    shape = known.shape or ()
    if len(shape) > MAX_RANK:
        raise _SizeError(f"a tensor has {len(shape)} axes; the limit is {MAX_RANK}")
    sizes = [size for size in shape if isinstance(size, int) and size]
    if min(sizes, default=0) < 0:
        raise ModelError(f"shape {list(shape)} has a negative size")
    if math.prod(sizes) > MAX_ELEMENTS:
        raise _SizeError(f"shape {dims(shape)} is too large; the limit is {MAX_ELEMENTS:,} elements in one tensor")


def _read_only(array: Array) -> Array:
    view = np.asarray(array, order="C").view()
    view.flags.writeable = False
    return view
