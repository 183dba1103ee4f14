"""Normalisations that take their statistics from the input, as reductions and formulas.

The variance is that of the centred values, since the mean of squares less the squared mean cancels to noise. Statistics
are kept in float32. These nodes take an `epilogue`, as convolutions do.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.text import dims
from tractlab.ops.axes import broadcast_shape
from tractlab.ops.base import Site, axis_in
from tractlab.ops.conv import epilogue_of
from tractlab.ops.elementwise import emit_formula, operand_tensor
from tractlab.ops.lowering import Lowering, Tensor
from tractlab.ops.reduce import emit_reduction
from tractlab.tasks.elementwise import MAX_ARGUMENTS
from tractlab.tasks.formula import IDENTITY as X
from tractlab.tasks.formula import Formula, apply, argument, constant

MAX_EXTRAS = MAX_ARGUMENTS - 4
"""How many more tensors an epilogue may read, beside the values, their spread, the scale and the bias."""

_SINGLE = np.dtype(np.float32)

Average = Callable[[Tensor, Formula, Formula], Tensor]
"""`after(mean(before(x)))` over each set of elements that is normalised together, shaped to broadcast over `x`."""


def _terms(site: Site, plan: Lowering) -> list[Tensor]:
    """The scale, and the bias if there is one."""
    if any(site.node.outputs[1:]):
        raise UnsupportedError("its kernel does not give its statistics")
    indices = [1, 2] if site.node.input(2) else [1]
    if any(site.dtype(index) != site.dtype() and not site.node.origins for index in indices):
        raise UnsupportedError("its scale or bias differs in type from its input")
    return [operand_tensor(site, plan, site.node.inputs[index]) for index in indices]


def _mean(plan: Lowering, x: Tensor, axes: Sequence[int], before: Formula, after: Formula) -> Tensor:
    mean = X / math.prod(x.shape[axis] for axis in axes)
    return emit_reduction(plan, x, axes, "add", before, after.substitute([mean]), _SINGLE)


def _normalise(site: Site, plan: Lowering, x: Tensor, terms: Sequence[Tensor], average: Average) -> None:
    centred, order = x, x.view.order
    if site.node.op != "RMSNormalization":
        mean, centred = average(x, X, X), plan.temporary(_SINGLE, x.shape, order)
        emit_formula(plan, X - argument(1), [x, mean], centred)
    factor = average(centred, X * X, constant(1) / apply("sqrt", X + site.get("epsilon", 1e-5)))
    result = X * argument(1) * argument(2)
    result = result + argument(3) if terms[1:] else result
    epilogue, extras = epilogue_of(site, plan, x.shape)
    formula = epilogue.substitute([result, *(argument(2 + len(terms) + index) for index in range(len(extras)))])
    emit_formula(plan, formula, [centred, factor, *terms, *extras], plan.output(0, x.dtype, x.shape, order))


def layer_norm(site: Site, plan: Lowering) -> None:
    x, terms = plan.floats(0), _terms(site, plan)
    axes = range(axis_in(site.get("axis", -1), x.rank), x.rank)
    if broadcast_shape(x.shape, *(term.shape for term in terms)) != x.shape:
        raise ArgumentError(f"its scale and bias must broadcast to its input {dims(x.shape)}")
    _normalise(site, plan, x, terms, lambda tensor, before, after: _mean(plan, tensor, axes, before, after))


def group_norm(site: Site, plan: Lowering) -> None:
    """InstanceNormalization has a group for each channel."""
    x, terms = plan.floats(0), _terms(site, plan)
    if x.rank < 3:
        raise UnsupportedError("its kernel needs a spatial axis")
    n, channels = x.shape[:2]
    groups = site.need("num_groups") if site.node.op == "GroupNormalization" else channels
    if groups < 1 or channels % groups:
        raise ArgumentError(f"{groups} groups do not divide the channels of {dims(x.shape)}")
    if len(terms) != 2 or any(term.shape not in ((channels,), (groups,)) for term in terms):
        raise ArgumentError(f"its scale and bias must each hold the {channels} channels of {dims(x.shape)}")
    ones = (1,) * (x.rank - 2)

    def per_channel(tensor: Tensor) -> Tensor:
        """From a last axis of groups, which would cut a run of channels into short vectors."""
        *lead, count = tensor.shape
        spread = tensor.unsqueezed(tensor.rank).broadcast((*lead, count, channels // count))
        return plan.reshape(plan.dense(spread), (*lead, channels, *ones))

    def average(tensor: Tensor, before: Formula, after: Formula) -> Tensor:
        # Line by line first, so that few channels still give every thread work.
        lines = _mean(plan, tensor, [x.rank - 1], before, X)
        lines = plan.reshape(lines, (n, groups, channels // groups, *lines.shape[2:]))
        return per_channel(plan.reshape(_mean(plan, lines, range(2, lines.rank), X, after), (n, groups)))

    # In opset 18 the scale and bias were per group.
    _normalise(site, plan, x, [per_channel(term) for term in terms], average)


RULES = {
    "GroupNormalization": group_norm,
    "InstanceNormalization": group_norm,
    "LayerNormalization": layer_norm,
    "RMSNormalization": layer_norm,
}
