"""Where each tensor lies while a plan is being made, and the copies that bring it to where it is wanted."""

from dataclasses import replace

import numpy as np

from tractlab.core.graph import Graph
from tractlab.core.layout import Layout
from tractlab.core.view import Array, Shape, View
from tractlab.device.base import Device, Request
from tractlab.device.registry import find_device
from tractlab.ops.lowering import DType, Order, Tensor
from tractlab.runtime.steps import Job, Step, Storage, Transfer
from tractlab.tasks.base import Task
from tractlab.tasks.copy import Copy


def fresh(device: Device, dtype: DType, shape: Shape, order: Order = None) -> Tensor:
    view = View.dense(dtype, shape, order)
    return Tensor(view, Storage(device, view.nbytes))


def constant(device: Device, array: Array) -> Tensor:
    view = View.dense(array.dtype, array.shape)
    return Tensor(
        replace(view, align=array.itemsize if device.name == "cpu" else view.align), Storage(device, view.nbytes, array)
    )


def layout_name(view: View) -> str:
    """Channels first or last, for a tensor that has a batch, channels and spatial axes."""
    if not 3 <= view.rank <= 5:
        return ""
    return Layout(view.rank - 2, view.shape[1] > 1 and view.order[-1] == 1).name


class Residence:
    """Every version of every tensor, and the steps so far."""

    def __init__(self, graph: Graph, threads: int | None) -> None:
        self.graph, self.threads, self.cpu = graph, threads, find_device("cpu")
        self.steps: list[Step] = []
        self.uploads: list[Step] = []
        """Of the graph's inputs. They run first, so that they split no run of kernels."""
        self.versions: dict[str, list[Tensor]] = {}
        self.on_host = {*graph.inputs, *graph.constants}
        """The tensors that have a NumPy array of their own, in the model's type and row-major."""

    def job(self, device: Device, task: Task, operands: list[Tensor], weights: tuple[Array, ...] = ()) -> Job:
        """Raises `UnsupportedError` if the device has no kernel for the task."""
        given = {"threads": self.threads} if self.threads and device is self.cpu else {}
        return Job(Request(task, device.knobs(task, given), weights), operands)

    def add(self, name: str, tensor: Tensor) -> Tensor:
        self.versions.setdefault(name, []).append(tensor)
        return tensor

    def fetch(self, name: str, device: Device, dtype: DType, order: Order, cause: str) -> Tensor:
        """The tensor on this device, in this type, and with `order` innermost along that order's last axis."""
        local = [tensor for tensor in self.versions.get(name, ()) if tensor.storage.device is device]
        if not local and name in self.graph.constants:
            local = [self.add(name, constant(device, self.graph.constants[name].astype(dtype, copy=False)))]
        local = local or [self._bring(name, device, cause)]
        for tensor in local:
            if tensor.dtype == dtype and (order is None or tensor.runs_along(order[-1])):
                return tensor
        return self._convert(name, local[0], dtype, local[0].view.order if order is None else order, cause)

    def prepare_export(self, name: str, cause: str) -> Tensor | None:
        """A version of the tensor that can become its NumPy array, unless it has one."""
        if name in self.on_host:
            return None
        dtype = np.dtype(self.graph.type(name).dtype)
        for tensor in self.versions[name]:
            storage = tensor.storage
            whole = not (tensor.offset or storage.value) and storage.constant is None
            usable = storage.device is not self.cpu or (whole and storage.nbytes == tensor.view.nbytes)
            if usable and tensor.dtype == dtype and tensor.view.is_dense():
                return tensor
        return self._convert(name, self.versions[name][0], dtype, None, cause)

    def export(self, name: str, cause: str) -> None:
        """Give the tensor a NumPy array of its own. On the CPU, its kernel writes straight into that."""
        if (tensor := self.prepare_export(name, cause)) is None:
            return
        self.on_host.add(name)
        if tensor.storage.device is self.cpu:
            tensor.storage.value, tensor.storage.made = name, tensor.view
        else:
            self.steps.append(self._step("CopyToHost", name, tensor, cause, transfer=Transfer(tensor, upward=False)))

    def _bring(self, name: str, device: Device, cause: str) -> Tensor:
        self.export(name, cause)
        known = self.graph.type(name)
        tensor = fresh(device, np.dtype(known.dtype), known.static or ())
        if device is self.cpu:
            tensor.storage.value = name
            return self.add(name, replace(tensor, view=replace(tensor.view, align=tensor.dtype.itemsize)))
        step = self._step("CopyToDevice", name, tensor, cause, transfer=Transfer(tensor, upward=True))
        (self.steps if name in self.graph.producers else self.uploads).append(step)
        return self.add(name, tensor)

    def _convert(self, name: str, source: Tensor, dtype: DType, order: Order, cause: str) -> Tensor:
        device = source.storage.device
        target = fresh(device, dtype, source.shape, order)
        jobs = [self.job(device, Copy(source.view, target.view), [source, target])] if target.view.size else []
        step = self._step("ChangeLayout" if dtype == source.dtype else "ChangeType", name, target, cause)
        step.jobs = jobs
        self.steps.append(step)
        return self.add(name, target)

    def _step(self, op: str, name: str, tensor: Tensor, cause: str, transfer: Transfer | None = None) -> Step:
        device, layout = tensor.storage.device, layout_name(tensor.view)
        return Step(op, (), device, (name,), (name,), cause, layout, transfer=transfer, tensors={name: tensor})
