"""Puts the real Metal drivers, over stand-ins for their libraries, where the `device` fixture finds them."""

import os
import platform
import sys
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

from tractlab.device import registry, selftest

NAMES = ("metal", "metalcompute")
USABLE = sys.platform == "linux" and platform.machine() == "x86_64"
LIBRARIES = Path(__file__).parent / "libraries"

needed = pytest.mark.skipif(not USABLE, reason="the Metal stand-ins run on x86-64 Linux")


@contextmanager
def installed(*ahead):
    """Inside, the stand-ins can be imported, also by a self-test. Modules in the folders `ahead` come first."""
    names = ("Metal", "objc", "metalcompute")
    real = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    try:
        with mock.patch.object(sys, "path", [*map(str, (*ahead, LIBRARIES)), *sys.path]):
            yield
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(real)


@cache
def open_device(name):
    with installed(), mock.patch.dict(os.environ, {selftest.SKIP: "1"}):
        (device,) = import_module(f"tractlab.device.gpu.{name}").open_devices()
    # As with OpenCL on a CPU driver, neither "auto" nor "gpu" may pick it.
    device.kind = "cpu"
    return device


def offer(item):
    """Call before a test's fixtures are set up. A stand-in is present only for a test whose `device` names it."""
    if USABLE:
        wanted = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        for name in NAMES:
            registry._opened.pop(name, None)
        if wanted in NAMES:
            registry._opened[wanted] = [open_device(wanted)]
