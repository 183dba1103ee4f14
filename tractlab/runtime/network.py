"""A graph that can be listed, compiled and run."""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError, TractlabError
from tractlab.core.graph import Graph, Node, TensorType
from tractlab.core.layout import Layout
from tractlab.core.text import card, dims
from tractlab.core.view import Shape
from tractlab.device import store
from tractlab.device.cache import MemoryCache
from tractlab.ops.base import Site
from tractlab.ops.pool import KINDS, pool_settings
from tractlab.ops.poolspec import PoolSpec
from tractlab.ops.registry import flops, is_pool
from tractlab.passes.bind import bind
from tractlab.passes.pipeline import Choice
from tractlab.passes.sizes import Shapes, input_types
from tractlab.runtime.options import Options
from tractlab.runtime.plan import Plan
from tractlab.runtime.pooling import Pool
from tractlab.runtime.seeded import seeded

if TYPE_CHECKING:
    import pandas as pd

MAX_PLANS = 4
"""How many sets of options a model keeps compiled."""


class Network:
    """Immutable. `graph` is the file's, with every tensor's type worked out and its named dimensions kept."""

    def __init__(self, graph: Graph, shapes: Shapes | None = None) -> None:
        self._graph = bind(graph, shapes, fold=False, viewing=not shapes)
        self._plans: MemoryCache[Plan] = MemoryCache(MAX_PLANS)
        self._edition = store.edition

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def inputs(self) -> dict[str, TensorType]:
        return {name: self.graph.type(name) for name in self.graph.inputs}

    @property
    def outputs(self) -> dict[str, TensorType]:
        return {name: self.graph.type(name) for name in self.graph.outputs}

    @cached_property
    def example(self) -> Graph:
        """The graph at the sizes of seeded inputs, as far as it takes them. Costs are counted on it."""
        try:
            shapes = {name: array.shape for name, array in seeded(self.graph).items()}
            sized = bind(self.graph, shapes)
        except TractlabError:
            return self.graph
        return replace(sized, nodes=self.graph.nodes, constants={**self.graph.constants, **sized.constants})

    def table(self) -> "pd.DataFrame":
        """Per node: its shapes, type, parameters, arithmetic and bytes moved. Costs take an open batch as 1."""
        import pandas as pd

        columns = ["name", "op", "input_shapes", "output_shapes", "dtype", "params", "flops", "bytes"]
        rows = [tuple(ModelNode(node, self).facts().values()) for node in self.graph.nodes]
        return pd.DataFrame(rows, columns=columns).astype({"flops": "Int64", "bytes": "Int64"})

    def node(self, name: str) -> ModelNode:
        """The node of this name, or the one that makes the tensor of this name."""
        found = next((node for node in self.graph.nodes if node.name == name), self.graph.producers.get(name))
        if found is None:
            of_op = [node.name for node in self.graph.nodes if node.op.lower() == str(name).lower()]
            close = of_op[:5] or difflib.get_close_matches(str(name), [node.name for node in self.graph.nodes])
            hint = f"did you mean {' or '.join(map(repr, close))}?" if close else "model.table() lists them"
            raise ArgumentError(f"there is no node {name!r}; {hint}")
        return ModelNode(found, self)

    def compile(
        self,
        device: str = "auto",
        shapes: Shapes | None = None,
        precision: DTypeLike | None = None,
        layout: str = "auto",
        threads: int | None = None,
        place: Mapping[str, str] | None = None,
        passes: Choice = None,
    ) -> Plan:
        """A plan that runs the model.

        `shapes` fixes open sizes, by input or by dimension name. `precision="float16"` stores in half and accumulates
        in float32. `layout` forces the pools' layout. `place` maps ops or node names to other devices. `passes` lists
        the rewrites to run, or switches some off, as in `{"merge_siblings": False}`; False runs none.
        """
        options = Options.of(self.graph, device, precision, layout, threads, place, passes)
        fixed = input_types(self.graph, shapes) if shapes else {}
        if self._edition != store.edition:  # A tuning has been kept or cleared since these plans were made.
            self._edition = store.edition
            self._plans.clear()
        return self._plans.get(
            (options, *fixed.values()),
            lambda: Plan(replace(self.graph, types={**self.graph.types, **fixed}), options),
        )

    def run(self, inputs: Any = None, **options: Any) -> dict[str, Any]:
        """The outputs by name, in the graph's order. `options` are those of `compile`."""
        return self.compile(**options).run(inputs)

    def __repr__(self) -> str:
        ends = (", ".join(f"{name}: {known}" for name, known in side.items()) for side in (self.inputs, self.outputs))
        return f"<Model {self.graph.name!r}: {len(self.graph.nodes)} nodes; {' -> '.join(ends)}>"


@dataclass(frozen=True, repr=False)
class ModelNode:
    """A node of a model. A pool node stands wherever a `Pool` and a shape are asked for."""

    node: Node
    model: Network

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(self.node.attributes)

    @property
    def shape(self) -> Shape:
        """Of its first input, with open sizes as in seeded inputs."""
        if (shape := self.model.example.type(self.node.input(0)).static) is None:
            raise ArgumentError(f"the input shape of {self.node} is not known; load the model with shapes=")
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.model.graph.type(self.node.input(0)).dtype)

    @property
    def pool(self) -> Pool:
        if not is_pool(self.node):
            raise ArgumentError(f"{self.node} is not a pool")
        site, sizes = Site.of(self.node, self.model.example), self.shape[2:]
        if len(sizes) > 3:
            raise ArgumentError(f"{self.node} has {len(sizes)} spatial axes; a Pool has at most 3")
        return Pool(
            KINDS[self.op],
            **pool_settings(site, sizes),
            layout=Layout(len(sizes), channels_last=False).name,
            count_include_pad=bool(site.get("count_include_pad")),
            p=site.get("p", 2),
        )

    def facts(self) -> dict[str, Any]:
        graph, example, node = self.model.graph, self.model.example, self.node
        inputs, outputs = [name for name in node.inputs if name], [name for name in node.outputs if name]
        weights = [graph.constants[name] for name in inputs if name in graph.constants]
        sizes = [example.type(name).nbytes for name in (*inputs, *outputs)]

        def shapes(names: Sequence[str]) -> str:
            return ", ".join("?" if (shape := graph.type(name).shape) is None else dims(shape) for name in names)

        return {
            "name": node.name,
            "op": node.op,
            "inputs": shapes([name for name in inputs if name not in graph.constants]),
            "outputs": shapes(outputs),
            "dtype": str(graph.type(outputs[0]).dtype or "") if outputs else "",
            "params": sum(math.prod(w.shape) for w in weights if w.dtype != np.int64),
            "flops": flops(Site.of(node, example)),
            "bytes": None if None in sizes else sum(filter(None, sizes)),
        }

    def __repr__(self) -> str:
        facts = self.facts()
        return f"<{self.node}: {facts['inputs']} -> {facts['outputs']}>"

    def _repr_html_(self) -> str:
        return card(str(self.node), {**dict(list(self.facts().items())[2:]), **self.attributes})


def pool_and_shape(subject: PoolSpec | ModelNode, shape: Any = None) -> tuple[PoolSpec, Any]:
    """A pool with the shape or array given, or a pool node with its own shape unless another is given."""
    if isinstance(subject, ModelNode):
        return subject.pool, subject.shape if shape is None else shape
    if not isinstance(subject, PoolSpec):
        raise ArgumentError(f"expected a tl.Pool or a pool node of a model, got {type(subject).__name__}")
    if shape is None:
        raise ArgumentError(f"{subject!r} needs the shape of its input, in the layout {subject.layout}")
    return subject, shape
