"""`tractlab doctor`: every kernel family on every device against the reference, as a report to paste into a bug."""

import os
import platform
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import distributions

from tractlab import __version__
from tractlab.core.errors import DeviceError
from tractlab.device import selftest
from tractlab.device.base import Device
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.registry import GPU_APIS, available_devices, find_device
from tractlab.tasks.examples import examples

_LIBRARIES = (
    "numpy",
    "llvmlite",
    "onnx",
    "onnxruntime",
    "pyobjc-framework-Metal",
    "metalcompute",
    "cuda-core",
    "pyopencl",
)
_FAULTS_SHOWN = 2
"""Per family. The rest are most often the same fault again."""
_PROCESSES = 2


def main() -> int:
    """Print the report. Returns 1 if anything that is installed fails, else 0; an absent device is no failure."""
    selftest.forget()
    installed = (found for name in _LIBRARIES for found in distributions(name=name))
    _say(f"tractlab {__version__}, Python {platform.python_version()}, {platform.platform()}")
    _say(", ".join(f"{found.name} {found.version}" for found in installed))
    failed = [device.name for device in available_devices() if not _report(device)]
    _say("")
    for api in GPU_APIS:
        try:
            find_device(api)
        except DeviceError as error:
            _say(str(error))
            failed += [api] if isinstance(error.__cause__, selftest.SelfTestError) else []
    _say(f'"auto" is {find_device("auto").name}. ' + (f"FAILED: {', '.join(failed)}." if failed else "All passed."))
    return 1 if failed else 0


def _report(device: Device) -> bool:
    """Print one device's part, and return whether all of it passed."""
    _say(f"\n{device.name}: {device.description}; {device.version}; {device.clock} clock")
    families = [selftest.PROBE, *examples()] if isinstance(device, GpuDevice) else [*examples()]
    with ThreadPoolExecutor(_PROCESSES) as pool:
        results = dict(zip(families, pool.map(partial(selftest.examine, device), families)))
    if passed := [f"{family} {result.passed}" for family, result in results.items() if not result.faults]:
        _say(f"  kernels passed: {', '.join(passed)}")
    for family, (count, faults) in results.items():
        if faults:
            _say(f"  FAILED {family}: {len(faults)} of {count + len(faults)}")
            _say(textwrap.indent("\n".join(faults[:_FAULTS_SHOWN]), "    "))
    return len(passed) == len(families)


def _say(text: str) -> None:
    """A report is meant for others, so it leaves out the name of the home folder."""
    print(text.replace(os.path.expanduser("~") + os.sep, "~" + os.sep), flush=True)
