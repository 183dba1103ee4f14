"""A person's own text for the files under kernels/."""

import re
from collections.abc import Mapping
from typing import Any

from tractlab.core.errors import ArgumentError
from tractlab.device.base import Device
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.source import assemble, kernel_files
from tractlab.tuning.work import Candidate, Work

MAX_LETTERS = 1 << 20
_SHOWN_ERRORS = 5
_PLACE = re.compile(r"(?P<file>[\w/]+\.[ch])[:(](?P<line>\d+)[\d:)]* *(?P<what>.*)")


def kernel_source(name: str = "pool/block.c") -> str:
    """The text of a GPU kernel file. Change it, and pass it to `tune` or `tuner` as `edits={name: text}`."""
    if name not in kernel_files():
        pools = ", ".join(known for known in kernel_files() if known.startswith("pool/"))
        raise ArgumentError(f"there is no kernel file {name!r}; the pools' files are {pools}")
    return kernel_files()[name]


def checked_edits(edits: Any, device: Device) -> tuple[tuple[str, str], ...]:
    if edits is None:
        return ()
    if not isinstance(edits, Mapping) or not all(isinstance(text, str) for text in edits.values()):
        raise ArgumentError("edits must map kernel files to their new text, as in {'pool/block.c': text}")
    if edits and not isinstance(device, GpuDevice):
        raise ArgumentError("edits are to GPU kernels, and the CPU's are generated; pass a GPU or device='opencl'")
    for name, text in edits.items():
        kernel_source(name)
        if len(text) > MAX_LETTERS:
            raise ArgumentError(f"the edit of {name} has {len(text):,} characters, but the most is {MAX_LETTERS:,}")
    return tuple(edits.items())


def sources(work: Work, device: GpuDevice, candidate: Candidate) -> list[str]:
    """The text of each of a candidate's launches."""
    edits, prelude = dict(work.edits) if candidate.edited else None, device.driver.prelude
    return [assemble(work.task, launch, prelude, edits) for launch in device.launches(work.task, candidate.knobs)]


def pointed(log: str, edits: Mapping[str, str]) -> str:
    """A compiler's errors, each over the line that it is about. A log that names no line comes back whole."""
    files, errors = {**kernel_files(), **edits}, []
    for entry in log.splitlines():
        if "error" in entry and (place := _PLACE.search(entry)) and place["file"] in files:
            line = "".join(files[place["file"]].split("\n")[int(place["line"]) - 1 :][:1])
            errors.append(f"{place['file']}, line {place['line']}: {place['what']}\n    {line.strip()}")
    return "\n".join(list(dict.fromkeys(errors))[:_SHOWN_ERRORS]) or log
