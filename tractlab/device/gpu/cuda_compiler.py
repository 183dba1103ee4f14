"""CUDA source to machine code through NVRTC, kept on disk. It needs no GPU."""

from functools import cache
from typing import Any

from tractlab.core.errors import CompileError, DeviceError
from tractlab.device.cache import DiskCache, digest

_IMAGES = DiskCache("cuda")


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except ImportError, RuntimeError, OSError:
        raise DeviceError("the CUDA compiler NVRTC was not found; run: pip install 'tractlab[cuda]'") from None
    return nvrtc


def compiler_version() -> str:
    _, major, minor = _nvrtc().nvrtcVersion()
    return f"{major}.{minor}"


def compile_cuda(source: str, arch: int) -> bytes:
    """What `cuModuleLoadData` takes for a GPU of compute capability `arch`, such as 90."""
    return _IMAGES.get(digest(source, arch, compiler_version()), lambda: _compile(source, arch))


def _compile(source: str, arch: int) -> bytes:
    nvrtc = _nvrtc()
    known = [known for known in nvrtc.nvrtcGetSupportedArchs()[1] if known <= arch]
    if not known:
        raise DeviceError(
            f"NVRTC {compiler_version()} no longer compiles for compute capability {arch / 10}; "
            "run: pip install 'cuda-bindings[all]<13'"
        )
    # For a GPU newer than the compiler, the driver finishes the job from PTX.
    native = arch in known
    target = f"--gpu-architecture={'sm' if native else 'compute'}_{max(known)}"
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel", 0, [], [])
    try:
        options = [target.encode(), b"--std=c++17", b"-w"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0\n")
            raise CompileError(f"cuda could not compile a kernel ({status.name}):\n{log.decode(errors='replace')}")
        if native:
            return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, measure: Any, fill: Any) -> bytes:
    data = bytearray(measure(program)[1])
    fill(program, data)
    return bytes(data)
