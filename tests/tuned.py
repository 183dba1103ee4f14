"""What the tuner's tests share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tractlab as tl
from tractlab.runtime.operands import forget_calls

POOL, SHAPE = tl.Pool("max", 3, 2, 1), (4, 4, 12, 14)


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    """No winner outlives its test."""
    monkeypatch.setenv("TRACTLAB_CACHE_DIR", str(tmp_path / "cache"))
    yield tmp_path / "cache" / "tunings.sqlite"
    forget_calls()


def python(code):
    """A new process that runs `code`, with its output in a pipe."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, env=environment)


def knobs_in_a_new_process(device, pool=POOL, shape=SHAPE):
    """The knobs of the kernel that a plain call builds there."""
    code = f"""
import numpy as np
from tractlab import Pool
from tractlab.device.registry import find_device
device = find_device({device!r})
build = device.build
device.build = lambda task, knobs, *rest: print(dict(knobs)) or build(task, knobs, *rest)
{pool!r}(np.zeros({shape}, "float32"), device={device!r})"""
    return [eval(line) for line in python(code).communicate()[0].splitlines()]
