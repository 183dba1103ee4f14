"""Metal source through clang, as close to Apple's compiler as Linux gets. Neither language alone finds every fault."""

import fcntl
import pickle
import re
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import ziglang

from tractlab.device.cache import digest

INCLUDE = Path(__file__).parent / "include"
CACHE = Path(__file__).parents[2] / ".pytest_cache" / "metal"
"""Shared by both stand-ins and all test processes."""

_CLANG = (str(Path(ziglang.__file__).with_name("zig")), "clang", "--target=x86_64-linux-gnu", "-nostdinc")
_STRICT = (
    f"-I{INCLUDE}",
    "-fno-caret-diagnostics",
    "-Wno-pass-failed",
    "-Werror=unknown-attributes",
    "-Werror=vla-extension",
    "-Werror=c99-designator",
    "-Werror=c++17-extensions",
    "-Werror=return-type",
)
_CPP14 = ("-x", "c++", "-std=c++14", "-fsyntax-only")
_OPENCL = (
    *("-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-cl-single-precision-constant"),
    *("-Xclang", "-cl-ext=-__opencl_c_program_scope_global_variables,-__opencl_c_device_enqueue"),
)
# -O1 is enough for fast math to do its damage. Unrolling would only cost time.
_OBJECT = (
    *("-c", "-o", "-", "-O1", "-fno-unroll-loops", "-march=x86-64-v3"),
    # The loader may put an object's sections over 2 GB apart, and aborts the process if a 32-bit offset cannot reach.
    *("-fno-pic", "-mcmodel=large", "-fno-asynchronous-unwind-tables"),
)
_ATTRIBUTE = re.compile(r".*warning: \[\[(\w+) ?(.*)\]\].*\n")
_GENERIC_POINTER = re.compile(r"(?:Decl|CStyleCastExpr) .*> (.*'[^']*__generic [^'&]*\*.*)")
_NOT_METAL = {
    "a lambda": re.compile(r"-LambdaExpr "),
    "long long": re.compile(r"\blong long\b"),
    "a derived class": re.compile(r"-(public|protected|private) '"),
}


class Refused(Exception):
    """Holds the compiler's messages."""


class Compiled(NamedTuple):
    code: bytes
    attributes: list[tuple[str, str]]
    """In the order of the source, such as `("buffer", "0 + 2")`."""


def check_cpp14(source):
    # C++ has no local arrays in an address space, but it has static ones.
    _run(re.sub(r"\bthreadgroup (?=\w+ \w+\[)", "static threadgroup ", source), *_STRICT, *_CPP14)


def check_opencl(source):
    # Metal has no generic address space. Turning it off would make clang refuse any struct passed by value, so it
    # stays on, and every pointer that falls into it is found in the syntax tree.
    tree, _ = _run(source, *_STRICT, *_OPENCL, "-fsyntax-only", "-Xclang", "-ast-dump")
    if found := _GENERIC_POINTER.search(tree.decode()):
        raise Refused(f"error: a pointer needs an address space: {found[1]}")
    for what, pattern in _NOT_METAL.items():
        if pattern.search(tree.decode()):
            raise Refused(f"error: Metal does not allow {what}")


def compile_for_host(source, fast_math):
    """As C++ for OpenCL, which gives threadgroup arrays their meaning."""
    math = "-ffast-math" if fast_math else "-fno-fast-math"
    rolled = re.sub(r'_Pragma\("unroll.*?"\)', "", source)
    # Checking here too reaches the #if branches that only the device tests' tasks and knobs turn on.
    return _cached(rolled, *_STRICT, *_OPENCL, *_OBJECT, math, check=check_opencl)


def compile_runtime():
    return _cached((INCLUDE / "threads.cpp").read_text(), "-x", "c++", *_OBJECT, "-fno-exceptions").code


def _cached(source, *flags, check=None):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / digest(source, flags, _toolchain())).open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if stored := file.read():
            return Compiled(*pickle.loads(stored))
        code, log = _run(source, *flags)
        if check:
            check(source)
        compiled = Compiled(code, _ATTRIBUTE.findall(log))
        file.write(pickle.dumps(tuple(compiled)))
        return compiled


@cache
def _toolchain():
    return version("ziglang"), (INCLUDE / "metal_stdlib").read_text()


def _run(source, *flags):
    done = subprocess.run([*_CLANG, *flags, "-"], input=source.encode(), capture_output=True, check=False)
    log = done.stderr.decode()
    if done.returncode:
        raise Refused("\n".join(line for line in log.splitlines() if "error" in line))
    return done.stdout, log
