"""PyTorch eager, torch.compile and cuDNN on one pool of the suite. Each is a function of a logically NCHW tensor."""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.pool_cases import Case

Peer = Callable[[Tensor], Tensor]


def tensor(case: Case, batch: int, layout: str, dtype: str) -> Tensor:
    x = torch.randn(case.shape(layout, batch), dtype=getattr(torch, dtype), device="cuda")
    return x.permute(0, 3, 1, 2) if layout == "NHWC" else x


def _surplus(case: Case) -> int:
    """The peers pad evenly. So they take the larger pad, and the outputs that it adds are sliced off for free."""
    surplus, left = divmod(case.pad_after - case.pad_before, case.stride)
    assert surplus >= 0 and not left, case
    return surplus


def eager_call(case: Case) -> Peer:
    """PyTorch's own call with no Python around it. Its surplus outputs are left on."""
    if case.op == "avg" and case.kernel == case.h == case.w and not case.pad_after:
        return partial(torch.mean, dim=(2, 3), keepdim=True)
    average = partial(functional.avg_pool2d, count_include_pad=bool(case.count_include_pad))
    window = {"kernel_size": case.kernel, "stride": case.stride, "padding": case.pad_after}
    return partial(functional.max_pool2d if case.op == "max" else average, **window)


def eager(case: Case, x: Tensor) -> Tensor:
    return eager_call(case)(x)[..., _surplus(case) :, _surplus(case) :]


def compiled(case: Case) -> Peer:
    torch.compiler.reset()
    return torch.compile(lambda x: eager(case, x), dynamic=False, fullgraph=True)


def warm_compiled(case: Case, batch: int, layout: str, dtype: str) -> None:
    """Fill torch.compile's cache on disk. Many processes do this at once."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    compiled(case)(tensor(case, batch, layout, dtype))
    torch.cuda.empty_cache()


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"cudnn{name}")(*arguments):
        raise RuntimeError(f"cudnn{name} returned {status}")


@cache
def _library() -> ctypes.CDLL:
    """The copy that PyTorch loaded. PyTorch itself never pools with it."""
    return ctypes.CDLL(f"libcudnn.so.{torch.backends.cudnn.version() // 10000}")


def _create(kind: str) -> ctypes.c_void_p:
    _call(f"Create{kind}", ctypes.byref(made := ctypes.c_void_p()))
    return made


_handle = cache(partial(_create, ""))


@cache
def _described(shape: torch.Size, dtype: torch.dtype, last: bool) -> ctypes.c_void_p:
    _call("SetTensor4dDescriptor", made := _create("TensorDescriptor"), int(last), 2 * (dtype == torch.half), *shape)
    return made


def cudnn(case: Case) -> Peer:
    mode, keep_nan = 0 if case.op == "max" else 1 if case.count_include_pad else 2, 1
    window = [size for size in (case.kernel, case.pad_after, case.stride) for _ in range(2)]
    _call("SetPooling2dDescriptor", pooling := _create("PoolingDescriptor"), mode, keep_nan, *window)
    out = [(size + 2 * case.pad_after - case.kernel) // case.stride + 1 for size in (case.h, case.w)]
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))

    def run(x: Tensor) -> Tensor:
        last = x.stride(1) == 1
        form = torch.channels_last if last else torch.contiguous_format
        y = torch.empty((*x.shape[:2], *out), dtype=x.dtype, device=x.device, memory_format=form)
        source, target = ((_described(t.shape, t.dtype, last), ctypes.c_void_p(t.data_ptr())) for t in (x, y))
        _call("SetStream", _handle(), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
        _call("PoolingForward", _handle(), pooling, one, *source, zero, *target)
        return y[..., _surplus(case) :, _surplus(case) :]

    return run
