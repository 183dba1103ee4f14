"""Runs the pooling and copying kernels on buffers with no slack, for `compute-sanitizer python -m tests.gpu.sanitize`.

With `--planted` it runs one kernel that writes past its output instead, which memcheck must report.
"""

import itertools
import sys

import numpy as np

from benchmarks import pool_cases
from tests.gpu.cases import STRATEGIES, case
from tractlab.core.view import ALIGN
from tractlab.device.base import Address, Request
from tractlab.device.calls import program_of
from tractlab.device.gpu.source import kernel_files
from tractlab.device.registry import find_device
from tractlab.tasks.examples import examples


def tight(device, view):
    below = -view.reach.start * view.dtype.itemsize
    offset = below + (view.align - below) % ALIGN
    memory = np.zeros(offset + view.reach.stop * view.dtype.itemsize, np.uint8)
    buffer = device.allocate(memory.size)
    device.write(Address(buffer), memory)
    return Address(buffer, offset)


def run(device, kernel):
    operands = [tight(device, view) for view in (*kernel.task.inputs, *kernel.task.outputs)]
    program_of(device, kernel, operands).run()
    device.read(Address(operands[-1].buffer), np.empty(1, np.uint8))


def requests(device):
    yield from (Request(*case(device, name, seed)) for name in (*STRATEGIES, "copy") for seed in range(28))
    yield Request(examples()["unpool"][0])
    for pool, layout, dtype in itertools.product(pool_cases.read("suite"), ("NCHW", "NHWC"), ("float32", "float16")):
        task = pool.pool(layout).task(pool.shape(layout, 32), dtype)
        yield Request(pool.pool(layout).task(pool.shape(layout, 1), dtype), device.knobs(task))


def main():
    device = find_device("cuda")
    if "--planted" in sys.argv:
        task, name = examples()["copy"][1], "copy/direct.c"
        edits = {name: kernel_files()[name].replace("vector < VECTORS", "vector <= VECTORS")}
        kernels = [device.build(task, device.knobs(task), edits=edits)]
    else:
        kernels = device.compile_all(list(requests(device)))
    for kernel in kernels:
        run(device, kernel)
    print(f"ran {len(kernels)} kernels")


if __name__ == "__main__":
    main()
