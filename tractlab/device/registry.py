"""Which devices this machine has, and what their names mean."""

import threading
import warnings
from typing import TYPE_CHECKING

from tractlab.core.errors import DeviceError, TractlabWarning
from tractlab.core.forking import NO_FORK, imported
from tractlab.device.base import Device

if TYPE_CHECKING:
    import pandas as pd

GPU_APIS = ("cuda", "metal", "metalcompute", "opencl")
"""Best first."""

_opened: dict[str, list[Device] | DeviceError] = {}
_told: set[DeviceError] = set()
_lock = threading.RLock()


def _open(api: str) -> list[Device] | DeviceError:
    """The devices of one API, or why there are none."""
    if api in _opened:
        return _opened[api]
    with NO_FORK if api == "cpu" else _lock:  # No GPU API survives a fork, and opening one can take seconds.
        if api not in _opened:
            module = imported("device.cpu.device" if api == "cpu" else f"device.gpu.{api}")
            try:
                _opened[api] = module.open_devices()
            except DeviceError as error:
                _opened[api] = error
        return _opened[api]


def _best_gpu() -> Device | None:
    from tractlab.device.selftest import SelfTestError

    best, failures = None, []
    for found in map(_open, GPU_APIS):
        if isinstance(found, SelfTestError) and found not in _told:
            failures.append(found)
        if not isinstance(found, DeviceError) and (best := next((d for d in found if d.kind == "gpu"), None)):
            break
    if failures:
        _told.update(failures)
        warnings.warn("\n".join(map(str, failures)), TractlabWarning, stacklevel=2)
    return best


def find_device(name: str | Device) -> Device:
    """The device called `name`. An absent one is an error that says how to get it, never another device."""
    if isinstance(name, Device):
        return name
    api, _, index = str(name).strip().lower().partition(":")
    if api in ("gpu", "auto") and not index:
        if gpu := _best_gpu():
            return gpu
        if api == "auto":
            return find_device("cpu")
        reasons = (
            f"{api}: {why if isinstance(why := _open(api), DeviceError) else 'only CPU drivers'}" for api in GPU_APIS
        )
        raise DeviceError("no GPU is available.\n" + "\n".join(reasons))
    if api not in ("cpu", *GPU_APIS) or not (index or "0").isdecimal():
        known = ", ".join(("auto", "gpu", "cpu", *GPU_APIS))
        raise DeviceError(f"device {name!r} is unknown; use one of {known}, with an optional :index")
    found = _open(api)
    if isinstance(found, DeviceError):
        raise DeviceError(f"device {name!r} is not available: {found}") from found
    if int(index or 0) >= len(found):
        raise DeviceError(f"device {name!r} does not exist; there is {', '.join(device.name for device in found)}")
    return found[int(index or 0)]


def available_devices() -> list[Device]:
    return [
        device for found in map(_open, ("cpu", *GPU_APIS)) if not isinstance(found, DeviceError) for device in found
    ]


def devices() -> "pd.DataFrame":
    """Every device, present or not: its name, kind, description, why it is absent, and its limits."""
    import pandas as pd

    rows = [(d.name, d.kind, d.description, True, "", dict(d.limits)) for d in available_devices()]
    rows += [(api, "gpu", "", False, str(why), {}) for api in GPU_APIS if isinstance(why := _open(api), DeviceError)]
    return pd.DataFrame(rows, columns=["name", "kind", "description", "available", "reason", "limits"])
