"""A pool in the words of other engines: an ONNX model, or a PyTorch call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from tractlab.core.errors import UnsupportedError
from tractlab.core.view import Array
from tractlab.ops.poolspec import PoolSpec

_OPS = {"max": "MaxPool", "avg": "AveragePool", "sum": "AveragePool", "lp": "LpPool"}


def pool_model(pool: PoolSpec, shape: Sequence[int], dtype: DTypeLike = "float32") -> bytes:
    """A standard ONNX model from `x` in the pool's layout to results in that layout. A sum is a scaled average."""
    window, layout, dtype = pool.window(shape), pool.axes, np.dtype(dtype)
    overhangs = any(axis.overhang for axis in window)
    if pool.kind == "sum" and overhangs:
        raise UnsupportedError("standard ONNX has no sum pool whose last window overhangs the padding")
    if pool.kind == "lp" and pool.p != int(pool.p):
        raise UnsupportedError(f"standard ONNX has no Lp pool with p={pool.p}")
    op, settings = _OPS[pool.kind], dict[str, Any]({"p": int(pool.p)} if pool.kind == "lp" else {})
    if window.is_global and not pool.indices and pool.kind != "lp":
        op = f"Global{op}"
    else:
        settings |= {
            "kernel_shape": window.kernel,
            "strides": [axis.stride for axis in window],
            "pads": [axis.before for axis in window] + [axis.after for axis in window],
            "ceil_mode": int(overhangs),
        }
        if any(axis.dilation > 1 for axis in window):
            settings["dilations"] = [axis.dilation for axis in window]
        if op == "AveragePool":
            settings["count_include_pad"] = int(pool.kind == "sum" or pool.count_include_pad)

    nodes: list[NodeProto] = []
    constants: dict[str, Array | None] = {}

    def then(source: str, op: str, operand: Array | None = None, **attributes: Any) -> str:
        name = f"{source}/{op}"
        operands = [] if operand is None else [f"{name}/operand"]
        constants.update(dict.fromkeys(operands, operand))
        nodes.append(helper.make_node(op, [source, *operands], [name], name, **attributes))
        return name

    spatial = range(1, layout.spatial + 1)
    x = "x" if layout.batched else then("x", "Unsqueeze", np.array([0]))
    x = then(x, "Transpose", perm=[0, layout.spatial + 1, *spatial]) if layout.channels_last else x
    results = ["y", "indices"][: 1 + pool.indices]
    nodes.append(helper.make_node(op, [x], results, "pool", **settings))
    if pool.kind == "sum":
        results = [then("y", "Mul", np.array(window.taps, dtype))]
    if layout.channels_last:
        results = [then(y, "Transpose", perm=[0, *(axis + 1 for axis in spatial), 1]) for y in results]
    if not layout.batched:
        results = [then(y, "Squeeze", np.array([0])) for y in results]
    element, out = helper.np_dtype_to_tensor_dtype(dtype), pool.output_shape(shape)
    graph = helper.make_graph(
        nodes,
        "pool",
        [helper.make_tensor_value_info("x", element, shape)],
        [helper.make_tensor_value_info(name, kind, out) for name, kind in zip(results, (element, TensorProto.INT64))],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    # Runtimes keep their fastest average pools for the opsets before dilation came in.
    opset = 19 if "dilations" in settings or op == "LpPool" else 17
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]).SerializeToString()


def torch_pool(
    torch: Any, pool: PoolSpec, x: Array, device: str
) -> tuple[Callable[[], object], Callable[[], list[Array]]]:
    """A call to time, and one that gives its results as tractlab would. Channels-last data stays channels-last."""
    window, layout, functional = pool.window(x.shape), pool.axes, torch.nn.functional
    tensor = torch.tensor(np.ascontiguousarray(x), device=device)
    tensor = tensor if layout.batched else tensor[None]
    tensor = tensor.movedim(-1, 1) if layout.channels_last else tensor
    if pool.kind != "max" and any(axis.dilation > 1 for axis in window):
        raise UnsupportedError("torch dilates only max pools")
    settings: dict[str, Any] = {
        "kernel_size": window.kernel,
        "stride": [axis.stride for axis in window],
        "ceil_mode": any(axis.overhang for axis in window),
    }
    pads = [pad for axis in reversed(window.axes) for pad in (axis.before, axis.after)]
    native = pool.kind != "lp" and all(axis.before == axis.after <= axis.kernel // 2 for axis in window)
    if native:
        settings["padding"] = [axis.before for axis in window]
    elif any(pads) and (pool.indices or (pool.kind == "avg" and not pool.count_include_pad)):
        raise UnsupportedError("torch has no such pool with uneven padding, or padding over half the kernel")
    if pool.kind == "max":
        settings |= {"dilation": [axis.dilation for axis in window], "return_indices": pool.indices}
    elif pool.kind == "lp":
        settings["norm_type"] = pool.p
    else:
        settings["count_include_pad"] = pool.count_include_pad
    if pool.kind == "sum":
        settings["divisor_override"] = 1
    apply = partial(getattr(functional, f"{pool.kind.replace('sum', 'avg')}_pool{window.rank}d"), **settings)
    if window.is_global and pool.kind != "lp" and not pool.indices:
        reduction = {"max": torch.amax, "avg": torch.mean, "sum": torch.sum}[pool.kind]
        apply = partial(reduction, dim=tuple(range(2, tensor.ndim)), keepdim=True)
    filler = -np.inf if pool.kind == "max" else 0

    def call() -> Any:
        source = tensor if native or not any(pads) else functional.pad(tensor, pads, value=filler)
        result = apply(source.abs() if pool.kind == "lp" and pool.p % 2 else source)
        if device != "cpu":
            torch.accelerator.synchronize()
        return result

    def outputs() -> list[Array]:
        results = [result.cpu().numpy() for result in (call() if pool.indices else [call()])]
        if pool.indices:  # torch counts within each plane
            planes = np.arange(tensor.shape[0] * tensor.shape[1]).reshape(*tensor.shape[:2], *[1] * window.rank)
            results[1] = results[1] + planes * np.prod(window.sizes)
        results = [np.moveaxis(y, 1, -1) if layout.channels_last else y for y in results]
        return [y if layout.batched else y[0] for y in results]

    return call, outputs
