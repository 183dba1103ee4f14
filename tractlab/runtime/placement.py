"""Turns a rewritten graph into steps: each node goes to the first device that has kernels for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tractlab.core.errors import ModelError, UnsupportedError, blame
from tractlab.core.graph import Graph, Node
from tractlab.core.view import Array, Shape
from tractlab.device.base import Device
from tractlab.device.registry import find_device
from tractlab.device.selftest import family_fault
from tractlab.ops.axes import concat_pieces
from tractlab.ops.base import Site
from tractlab.ops.lowering import DType, Lowering, Order, Tensor
from tractlab.ops.registry import insists, rule
from tractlab.passes.fallbacks import wrapper
from tractlab.runtime.chains import fuse_chains
from tractlab.runtime.options import Options
from tractlab.runtime.residence import Residence, constant, fresh, layout_name
from tractlab.runtime.steps import Job, Runner, Step, Storage
from tractlab.tasks.base import Task

HALF, SINGLE = np.dtype("float16"), np.dtype("float32")


class _Rooms:
    """The outputs of Concats that are written in place, each made when its first piece is."""

    def __init__(self, graph: Graph) -> None:
        self.wholes: dict[str, Tensor] = {}
        self.homes: dict[str, tuple[str, Shape, int, range]] = {}
        for node in graph.nodes:
            if node.op == "Concat" and "in_place" in node.attributes:
                shape, axis, pieces = concat_pieces(Site.of(node, graph))
                for index in node.attributes["in_place"]:
                    self.homes[node.inputs[index]] = node.outputs[0], shape, axis, pieces[index]

    def find(self, name: str, device: Device, dtype: DType, order: Order) -> Tensor | None:
        if name in self.wholes or name not in self.homes:
            return self.wholes.get(name)
        whole, shape, axis, piece = self.homes[name]
        self.wholes[whole] = self.find(whole, device, dtype, order) or fresh(device, dtype, shape, order)
        return self.wholes[whole].sliced(axis, piece)


class _Draft(Lowering):
    """One node lowered for one device. `types` maps declared types to those it computes in."""

    def __init__(self, site: Site, placer: _Placer, device: Device, types: dict[DType, DType]) -> None:
        super().__init__(site)
        self.placer, self.device, self.working, self.layout = placer, device, types, placer.options.layout
        self.jobs: list[Job] = []
        self.seen: dict[str, Tensor] = {}

    def stored(self, dtype: DType) -> DType:
        return self.working.get(dtype, dtype)

    def input(self, index: int, order: Order = None) -> Tensor:
        name, dtype = self.site.node.inputs[index], self.stored(self.site.dtype(index))
        cause = f"{self.site.node} reads it on {self.device.name}"
        self.seen[name] = self.placer.residence.fetch(name, self.device, dtype, order, cause)
        return self.seen[name]

    def output(self, index: int, dtype: DType, shape: Sequence[int], order: Order = None, gaps: bool = True) -> Tensor:
        room = self.placer.rooms.find(self.site.node.outputs[index], self.device, dtype, order) if gaps else None
        suits = room and (self.site.node.op == "Concat" or room.view.strides[order[-1] if order else -1] == 1)
        if room and suits and room.storage.device is self.device and room.dtype == dtype:
            return self.alias(index, room)
        return super().output(index, dtype, shape, order)

    def temporary(self, dtype: DType, shape: Sequence[int], order: Order = None) -> Tensor:
        return fresh(self.device, dtype, tuple(shape), order)

    def constant(self, array: Array) -> Tensor:
        return constant(self.device, array)

    def emit(self, task: Task, *operands: Tensor, weights: Sequence[Array] = ()) -> None:
        if task.outputs[0].size:
            if self.placer.options.chosen_by_auto and (fault := family_fault(self.device, task)):
                raise UnsupportedError(fault)
            self.jobs.append(self.placer.residence.job(self.device, task, list(operands), tuple(weights)))


class _Placer:
    def __init__(self, graph: Graph, options: Options, runner: Callable[[Node], Runner]) -> None:
        self.graph, self.options, self.runner = graph, options, runner
        self.residence, self.rooms = Residence(graph, options.threads), _Rooms(graph)

    def place(self, node: Node) -> None:
        site, asked = Site.of(node, self.graph), find_device(node.place or self.options.device)
        reason = "" if asked is self.options.device else "place= put it there"
        narrowed = {SINGLE: HALF} if self.options.half else {}
        for device in dict.fromkeys((asked, self.residence.cpu)):
            # A device with no float16 kernel for the node computes it in float32.
            for types in (narrowed, {HALF: SINGLE}):
                try:
                    self._on_device(_Draft(site, self, device, types), narrowed, reason)
                except UnsupportedError as error:
                    refusal = f"{device.name}: {error}"
                else:
                    return
            reason = refusal
        if node.origins:
            raise ModelError(f"{reason}; compile with passes=False to leave it to a library")
        self.on_host(wrapper("Reference" if insists(site) else "Library", self.graph, [node], reason))

    def _on_device(self, draft: _Draft, narrowed: dict[DType, DType], reason: str) -> None:
        node, lower = draft.site.node, rule(draft.site.node)
        assert lower is not None
        lower(draft.site, draft)
        outputs = {name: draft.results[index] for index, name in enumerate(node.outputs) if name}
        for name, tensor in outputs.items():
            declared = np.dtype(self.graph.type(name).dtype)
            if tensor.dtype != (kept := narrowed.get(declared, declared)):
                outputs[name] = draft.copy(tensor, draft.temporary(kept, tensor.shape, tensor.view.order))
        for name, tensor in outputs.items():
            self.residence.add(name, tensor)
        layout = next((layout_name(tensor.view) for tensor in outputs.values()), "")
        step = Step(node.op, (node,), draft.device, tuple(draft.seen), tuple(outputs), reason, layout, draft.jobs)
        self.residence.steps.append(replace(step, tensors=draft.seen | outputs))

    def on_host(self, node: Node) -> None:
        inner = node.attributes["graph"].nodes
        for name in node.inputs:
            self.residence.export(name, f"{inner[0]} reads it on the host")
        self.residence.on_host.update(node.outputs)
        op = "+".join(dict.fromkeys(part.op for part in inner))
        reason, runner = node.attributes["reason"], self.runner(node)
        step = Step(op, (node,), self.residence.cpu, node.inputs, node.outputs, reason, runner=runner)
        self.residence.steps.append(step)


def place_nodes(graph: Graph, options: Options, runner: Callable[[Node], Runner]) -> list[Step]:
    """The steps that leave every output in a NumPy array. `runner` opens the nodes that have no kernel."""
    placer = _Placer(graph, options, runner)
    for node in graph.nodes:
        if rule(node):
            with blame(node):
                placer.place(node)
        else:
            placer.on_host(node)
    residence, cause = placer.residence, "it is an output of the model"
    # Every kernel goes before the first copy to the host, so that they all run as one program.
    for name in graph.outputs:
        residence.prepare_export(name, cause)
    for name in graph.outputs:
        residence.export(name, cause)
    steps = _without_idle_copies([*residence.uploads, *residence.steps])
    return fuse_chains(steps, residence) if "fuse_chains" in options.passes else steps


def _without_idle_copies(steps: Sequence[Step]) -> list[Step]:
    """A device that turned a node down may have asked for its inputs first."""
    kept, needed = [], set[Storage]()
    for step in reversed(steps):
        if step.nodes or not step.writes or any(storage in needed or storage.value for storage in step.writes):
            kept.append(step)
            needed.update(step.storages)
    return kept[::-1]
