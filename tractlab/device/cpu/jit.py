"""From IR text to machine code, through a cache in memory and one on disk."""

import hashlib
import signal
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tractlab.core.errors import CompileError
from tractlab.core.forking import NO_FORK
from tractlab.device.cache import DiskCache, MemoryCache, digest
from tractlab.device.cpu.target import Target

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

_dropped: list[Any] = []
"""Engines that wait to be freed. A finaliser can run at any point of any thread, so it must not enter LLVM."""


@contextmanager
def _in_llvm() -> Iterator[None]:
    """Ctrl-C waits until the end: inside llvmlite it could leave a lock held, or an object with two owners."""
    handler = signal.getsignal(signal.SIGINT)
    waiting: list[tuple[int, Any]] = []
    with NO_FORK:
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, lambda *arguments: waiting.append(arguments))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
    if waiting:
        handler(*waiting[0])


class Code:
    """Loaded machine code, which lasts as long as this object."""

    def __init__(self, image: bytes, target: Target) -> None:
        self._addresses: dict[str, int] = {}
        with _in_llvm():
            while _dropped:
                _dropped.pop().close()
            with llvm.parse_assembly("") as empty:
                self._engine = llvm.create_mcjit_compiler(empty, _new_machine(target), use_lmm=True)
                self._engine.remove_module(empty)
            weakref.finalize(self, _dropped.append, self._engine)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(image))
            self._engine.finalize_object()

    def address(self, function: str) -> int:
        if function not in self._addresses:
            with _in_llvm():
                self._addresses[function] = int(self._engine.get_function_address(function))
        return self._addresses[function]


MEMORY: MemoryCache[Code] = MemoryCache(512)
DISK = DiskCache("cpu")


def load(key: Hashable, target: Target, source: Callable[[], str]) -> Code:
    """The code of `source()`, which is only called if no cache has `key`. The key's repr must say all it depends on."""

    def read() -> Code:
        name = digest(key, target, LLVM_VERSION, generator_hash())
        return Code(DISK.get(name, lambda: object_code(source(), target)), target)

    return MEMORY.get((key, target), read)


def object_code(source: str, target: Target) -> bytes:
    with _optimised(source, target) as module:
        return bytes(_machine(target).emit_object(module))


def assembly(source: str, target: Target) -> str:
    with _optimised(source, target) as module:
        return str(_machine(target).emit_assembly(module))


@cache
def generator_hash() -> str:
    """A hash of the Python that generated code comes from."""
    package = Path(__file__).parents[2]
    files = sorted(path for folder in ("core", "tasks", "device/cpu") for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


@contextmanager
def _optimised(source: str, target: Target) -> Iterator[Any]:
    # A context of its own takes the module's constants and types with it. All is closed here and in order, since the
    # garbage collector could free the context first, and the module then a second time.
    with _in_llvm(), ExitStack() as stack:
        own, machine = stack.enter_context, _machine(target)
        try:
            module = own(llvm.parse_assembly(source, own(llvm.create_context())))
            module.verify()
        except RuntimeError as error:
            raise CompileError(f"LLVM refused a generated kernel: {error}") from None
        module.data_layout = str(machine.target_data)
        # Kernels are vectorised and unrolled as written. The usual pipeline would double the time and find nothing.
        builder = own(llvm.create_pass_builder(machine, own(llvm.create_pipeline_tuning_options())))
        passes = own(llvm.create_new_module_pass_manager())
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, builder)
        yield module


@cache
def _architecture(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def _new_machine(target: Target) -> Any:
    return _architecture(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="static" if target.x86 else "default", jit=True
    )


_machine = cache(_new_machine)
