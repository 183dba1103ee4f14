"""Programs on CUDA: a plain launch for one kernel, and a graph, whose branches run side by side, for more."""

import ctypes
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tractlab.device.base import Buffer, Slot
from tractlab.device.gpu.cuda_calls import STREAM, Context, Handle, check, cu
from tractlab.device.gpu.driver import Dispatch


class _Node:
    """A dispatch with its arguments as CUDA takes them: an array of pointers to the buffers' addresses."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.dispatch, count = dispatch, len(dispatch.addresses)
        self.slots = [
            (i, b.position, offset) for i, (b, offset) in enumerate(dispatch.addresses) if isinstance(b, Slot)
        ]
        fixed = [0 if isinstance(buffer, Slot) else buffer.pointer + offset for buffer, offset in dispatch.addresses]
        self._values = (ctypes.c_uint64 * count)(*fixed)
        self._pointers = (ctypes.c_void_p * count)(*(ctypes.addressof(self._values) + 8 * i for i in range(count)))
        self._arguments = ctypes.addressof(self._pointers)

    def bind(self, buffers: Sequence[Buffer]) -> bool:
        """Fill in the slots, and say whether that changed any."""
        changed = False
        for index, position, offset in self.slots:
            pointer = buffers[position].pointer + offset
            changed |= self._values[index] != pointer
            self._values[index] = pointer
        return changed

    def launch(self) -> None:
        (function, _), groups, threads, _, _ = self.dispatch
        check(cu.cuLaunchKernel(function, groups, 1, 1, threads, 1, 1, 0, STREAM, self._arguments, 0))

    def parameters(self) -> Any:
        parameters = cu.CUDA_KERNEL_NODE_PARAMS()
        parameters.func, parameters.kernelParams = self.dispatch.function[0], self._arguments
        parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ = self.dispatch.groups, 1, 1
        parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ = self.dispatch.threads, 1, 1
        return parameters


class _Graph:
    """With two `events`, the first is recorded before any kernel and the second after all, with no host in between."""

    def __init__(
        self,
        context: Context,
        dispatches: Sequence[Dispatch],
        buffers: Sequence[Buffer],
        overlap: bool,
        *events: Handle,
    ) -> None:
        # The template outlives the instance, since updates name its nodes.
        self._template = Handle(context, graph := check(cu.cuGraphCreate(0)), cu.cuGraphDestroy)
        roots = [check(cu.cuGraphAddEventRecordNode(graph, None, 0, event.value)) for event in events[:1]]
        handles: list[Any] = []
        self._open: list[tuple[_Node, Any]] = []
        for node in map(_Node, dispatches):
            node.bind(buffers)
            earlier = [handles[index] for index in node.dispatch.after]
            early = overlap and len(earlier) == 1
            waits = [] if early else earlier or roots
            handles.append(check(cu.cuGraphAddKernelNode(graph, waits or None, len(waits), node.parameters())))
            if early:
                _start_early(graph, earlier[0], handles[-1])
            if node.slots:
                self._open.append((node, handles[-1]))
        awaited = {index for dispatch in dispatches for index in dispatch.after}
        leaves = [handle for index, handle in enumerate(handles) if index not in awaited]
        for event in events[1:]:
            check(cu.cuGraphAddEventRecordNode(graph, leaves, len(leaves), event.value))
        self._instance = Handle(context, check(cu.cuGraphInstantiate(graph, 0)), cu.cuGraphExecDestroy)

    def launch(self, buffers: Sequence[Buffer]) -> None:
        for node, handle in self._open:
            if node.bind(buffers):
                check(cu.cuGraphExecKernelNodeSetParams(self._instance.value, handle, node.parameters()))
        check(cu.cuGraphLaunch(self._instance.value, STREAM))


def _start_early(graph: Any, earlier: Any, later: Any) -> None:
    """An edge that hides the later kernel's launch behind the earlier one. PROLOGUE in cuda.h does the waiting."""
    edge = cu.CUgraphEdgeData()
    edge.type = cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.value
    edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    # CUDA 13 gave this call the name of the one that has no edge data in CUDA 12.
    add = getattr(cu, "cuGraphAddDependencies_v2", cu.cuGraphAddDependencies)
    check(add(graph, [earlier], [later], [edge], 1))


class CudaProgram:
    def __init__(self, context: Context, dispatches: Sequence[Dispatch], overlap: bool) -> None:
        self._context, self._dispatches, self._overlap = context, tuple(dispatches), overlap
        self._single = _Node(dispatches[0]) if len(dispatches) == 1 else None
        self._graph: _Graph | None = None
        self._timed: _Graph | None = None

    def run(self, *buffers: Buffer) -> None:
        with self._context:
            if self._single:
                self._single.bind(buffers)
                self._single.launch()
            elif self._dispatches:
                self._graph = self._graph or _Graph(self._context, self._dispatches, buffers, self._overlap)
                self._graph.launch(buffers)

    def time(self, *buffers: Buffer) -> float:
        if not self._dispatches:
            return 0.0
        with self._context:
            start, end = self._events
            self._timed = self._timed or _Graph(self._context, self._dispatches, buffers, self._overlap, start, end)
            self._timed.launch(buffers)
            check(cu.cuStreamSynchronize(STREAM))
            return 1e-3 * float(check(cu.cuEventElapsedTime(start.value, end.value)))

    @cached_property
    def _events(self) -> list[Handle]:
        return [Handle(self._context, check(cu.cuEventCreate(0)), cu.cuEventDestroy) for _ in range(2)]
