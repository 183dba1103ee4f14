"""A forked child has only the thread that forked, so a lock that any other thread held then is held for good."""

import functools
import os
import threading
from importlib import import_module
from types import ModuleType

NO_FORK = threading.RLock()
"""A fork waits for this. Hold it round code that takes locks of its own, such as LLVM."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=NO_FORK.acquire,
        after_in_parent=NO_FORK.release,
        after_in_child=NO_FORK._at_fork_reinit,  # type: ignore[attr-defined]
    )


@functools.cache
def imported(name: str) -> ModuleType:
    """A module of this package that is imported on first use. Python holds a lock on it until it is complete."""
    with NO_FORK:
        return import_module(f"tractlab.{name}")
