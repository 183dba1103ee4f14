"""Launches of the neural-network kernels in kernels/nn."""

from collections.abc import Mapping
from typing import Any

from tractlab.device.gpu.launch import Family
from tractlab.device.gpu.nn.conv import CONVOLUTION
from tractlab.device.gpu.nn.elementwise import ELEMENTWISE
from tractlab.device.gpu.nn.matmul import MATMUL
from tractlab.device.gpu.nn.reduce import REDUCTION, SOFTMAX
from tractlab.device.gpu.nn.resample import RESAMPLE
from tractlab.tasks.base import Task
from tractlab.tasks.conv import Convolution, MatMul
from tractlab.tasks.elementwise import Elementwise
from tractlab.tasks.reduce import Reduction, Softmax
from tractlab.tasks.resample import Resample

FAMILIES: Mapping[type[Task], Family[Any]] = {
    Convolution: CONVOLUTION,
    MatMul: MATMUL,
    Elementwise: ELEMENTWISE,
    Reduction: REDUCTION,
    Softmax: SOFTMAX,
    Resample: RESAMPLE,
}
