"""A 3-D convolution as a 2-D one: each output plane is an image, with the planes that it reads as its channels."""

from collections.abc import Sequence

from tractlab.core.errors import UnsupportedError
from tractlab.core.window import Axis
from tractlab.ops.elementwise import emit_formula
from tractlab.ops.lowering import Lowering, Tensor
from tractlab.tasks.formula import constant

_MAX_TAPS = 16
"""Along the depth. Each takes a copy of the input."""


def as_planes(plan: Lowering, tensors: Sequence[Tensor], depth: Axis, groups: int) -> list[Tensor]:
    """x, y and the extras of the 2-D convolution. The channels of x go by group, then tap, then their old number."""
    x, *results = (tensor.transposed((0, 2, 1, 3, 4)) for tensor in tensors)
    if depth.kernel > _MAX_TAPS or not results[0].view.size:
        raise UnsupportedError(f"its kernel takes a depth of at most {_MAX_TAPS} taps, and makes no empty output")
    count = x.shape[0] * depth.out
    shape = (count, *results[0].shape[2:])
    if results[0].reshaped(shape) is None:
        raise UnsupportedError("its kernel takes a batch of volumes only where the stride divides their depth")
    stack = x if depth == Axis.unit(depth.size) else _stacked(plan, x, depth, groups)
    x = plan.reshape(stack, (count, depth.kernel * x.shape[2], *x.shape[3:]))
    return [x, *(plan.reshape(tensor, shape) for tensor in results)]


def _stacked(plan: Lowering, x: Tensor, depth: Axis, groups: int) -> Tensor:
    n, size, channels, *image = x.shape
    x = plan.reshape(x, (n, size, groups, 1, channels // groups, *image))
    stack = plan.temporary(x.dtype, (n, depth.out, groups, depth.kernel, *x.shape[4:]), (0, 1, 5, 6, 2, 3, 4))
    for tap in range(depth.kernel):
        planes, inside = stack.sliced(3, range(tap, tap + 1)), depth.outputs(tap)
        first = depth.start(inside.start) + tap * depth.dilation
        read = range(first, first + len(inside) * depth.stride, depth.stride)
        plan.copy(x.sliced(1, read), planes.sliced(1, inside))
        for padding in (range(inside.start), range(inside.stop, depth.out)):
            emit_formula(plan, constant(0), [], planes.sliced(1, padding))
    return stack
