"""The CPU's kernels for neural networks: convolutions, matrix products, formulas, reductions and resampling."""

from collections.abc import Mapping
from dataclasses import replace

from tractlab.core.errors import UnsupportedError
from tractlab.device.base import Knobs
from tractlab.device.cpu.family import Family
from tractlab.device.cpu.nn import chain, conv, elementwise, matmul, reduce, resample
from tractlab.device.cpu.target import Target
from tractlab.tasks.base import IN_FLOAT32, Task
from tractlab.tasks.chain import Chain
from tractlab.tasks.conv import Convolution, MatMul
from tractlab.tasks.elementwise import Elementwise
from tractlab.tasks.reduce import Reduction, Softmax
from tractlab.tasks.resample import Resample


def _in_float32(family: Family) -> Family:
    def knobs(task: Task, given: Knobs, target: Target) -> Knobs:
        for view in (*task.inputs, *task.outputs):
            if view.dtype not in IN_FLOAT32:
                raise UnsupportedError(f"the CPU kernel takes float16 and float32, not {view.dtype}")
        return family.knobs(task, given, target)

    return replace(family, knobs=knobs)


FAMILIES: Mapping[type[Task], Family] = {
    Convolution: _in_float32(Family(conv.design, conv.knobs, conv.space)),
    Chain: _in_float32(Family(chain.design)),
    MatMul: _in_float32(Family(matmul.design)),
    Elementwise: _in_float32(Family(elementwise.design)),
    Reduction: _in_float32(Family(reduce.reduction)),
    Softmax: _in_float32(Family(reduce.softmax)),
    Resample: _in_float32(Family(resample.design)),
}
