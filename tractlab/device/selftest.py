"""Try a device's kernels in another process, where a crash costs nothing, and remember the result per version.

The Metal drivers have not run on Apple hardware, so each proves itself on a machine before that machine relies on it.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tractlab import __version__
from tractlab.core.errors import DeviceError, TractlabWarning
from tractlab.device.base import Device
from tractlab.device.cache import DiskCache, digest
from tractlab.tasks.base import Task

PROBE = "driver"
"""Stands beside the names of the kernel families, for the test of a GPU driver itself."""
SKIP = "TRACTLAB_SKIP_SELF_TEST"
TIME_LIMIT = 120
"""In seconds, for one family."""
_CRASHES = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP")

_stored = DiskCache("selftest", 1 << 20)
_faults: dict[tuple[Device, type[Task]], str | None] = {}
_lock = threading.Lock()


class SelfTestError(DeviceError):
    """A driver that is installed, but that fails on this machine."""


class Result(NamedTuple):
    """Of one family on one device."""

    passed: int
    """The number of kernels that gave the right answer."""
    faults: Sequence[str] = ()


def self_tested(devices: Sequence[Device]) -> list[Device]:
    """The devices before the first whose driver fails. Stopping there keeps each name's index true."""
    if not devices:
        raise DeviceError("this machine has no Metal GPU")
    for count, device in enumerate(devices):
        if fault := _remembered_fault(device, PROBE):
            if count:
                return list(devices[:count])
            raise SelfTestError(f"{device.name} failed its self-test (`tractlab doctor` tries again): {fault}")
    return list(devices)


def family_fault(device: Device, task: Task) -> str | None:
    """Why `"auto"` must not give this type of task to this device, if it must not. Warns once for each fault."""
    if not is_self_tested(device):
        return None
    with _lock:
        if (device, type(task)) not in _faults:
            family = _families()[type(task)]
            if fault := _remembered_fault(device, family):
                fault = f"the {family} kernels failed their self-test on {device.name}: {fault}"
            _faults[device, type(task)] = fault
            if fault:
                warnings.warn(f"{fault}\nThey will run on the CPU. See `tractlab doctor`.", TractlabWarning, 2)
        return _faults[device, type(task)]


def is_self_tested(device: Device) -> bool:
    return device.name.startswith("metal")


def examine(device: Device, family: str) -> Result:
    """Run one family's examples afresh, and remember the result unless chance may have decided it."""
    command = [sys.executable, "-P", "-m", "tractlab.device.trial", device.name, family]
    # A notebook may have found tractlab through a path that it added itself.
    environment = {**os.environ, SKIP: "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        child = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=TIME_LIMIT, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Result(0, [f"the test did not finish: {error}"])
    if child.returncode:
        log = "\n".join(child.stderr.decode(errors="replace").strip().splitlines()[-8:])
        ending = signal.Signals(-child.returncode).name if child.returncode < 0 else f"status {child.returncode}"
        result = Result(0, [f"the test process ended with {ending}\n{log}".strip()])
        if ending not in _CRASHES:
            return result
    else:
        result = Result(*json.loads(child.stdout.splitlines()[-1]))
    if is_self_tested(device):
        _stored.write(_key(device, family), json.dumps(result).encode())
    return result


def forget() -> None:
    """Drop the results on disk, so that the next process to open a device tests it again."""
    shutil.rmtree(_stored.folder, ignore_errors=True)


def _remembered_fault(device: Device, family: str) -> str | None:
    if os.environ.get(SKIP):
        return None
    stored = _stored.read(_key(device, family))
    result = Result(*json.loads(stored)) if stored else examine(device, family)
    return result.faults[0] if result.faults else None


def _key(device: Device, family: str) -> str:
    from tractlab.device.gpu.source import folder_hash

    return digest(__version__, folder_hash(""), device.name, device.description, device.version, family)


@cache
def _families() -> dict[type[Task], str]:
    from tractlab.tasks.examples import examples

    return {type(task): family for family, tasks in examples().items() for task in tasks}
