"""Which family of kernels serves each type of task."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from tractlab.core.errors import UnsupportedError
from tractlab.device.gpu.copy import COPY
from tractlab.device.gpu.launch import Family
from tractlab.device.gpu.pool.family import POOLING
from tractlab.device.gpu.pool.unpool import UNPOOLING
from tractlab.tasks.base import Task
from tractlab.tasks.copy import Copy
from tractlab.tasks.pool import Pooling, Unpooling

FAMILIES: Mapping[type[Task], Family[Any]] = {Copy: COPY, Pooling: POOLING, Unpooling: UNPOOLING}


def family_of(task: Task) -> Family[Any]:
    # The other families are imported on demand, so that pooling an array does not pay for them.
    family = FAMILIES.get(type(task)) or import_module("tractlab.device.gpu.nn").FAMILIES.get(type(task))
    if family is None:
        raise UnsupportedError(f"there is no GPU kernel for {type(task).__name__}")
    return family
