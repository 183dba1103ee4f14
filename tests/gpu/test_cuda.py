"""What only an NVIDIA GPU can show: sharing with PyTorch and CuPy, stream order, and tensors past 2^31 elements."""

import gc
import itertools

import numpy as np
import pytest

import tractlab as tl
from tractlab.core.errors import ArgumentError, OutOfMemoryError
from tractlab.device.array import DeviceArray, from_dlpack
from tractlab.device.calls import program_of

SPIN = 200_000_000
"""Clock cycles for which a stream is kept busy: about a tenth of a second."""


@pytest.fixture
def cuda(gpu):
    if gpu.name != "cuda":
        pytest.skip("only for the cuda driver")
    return gpu


@pytest.fixture
def torch(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def test_torch_tensors_pass_in_and_out_without_a_copy(torch):
    x = torch.randn(2, 8, 12, 14, device="cuda").to(memory_format=torch.channels_last)[:, 1:, 2:]
    assert from_dlpack(x).like(x).data_ptr() == x.data_ptr()
    expected, y = torch.nn.functional.max_pool2d(x, 3, 2), tl.max_pool(x, 3, 2)
    assert y.is_cuda
    assert torch.equal(y, expected)
    out = torch.empty_like(expected)
    assert tl.max_pool(x, 3, 2, out=out) is out
    assert torch.equal(out, expected)
    with pytest.raises(ArgumentError, match="bfloat16"):
        tl.max_pool(x.bfloat16(), 2)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("stream", ["default", "side"])
def test_tensors_of_one_shape_are_each_read_where_they_lie(torch, dtype, stream):
    memory = torch.randn(4 * 8 * 16 * 16 + 8, dtype=getattr(torch, dtype), device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if stream == "side" else None):
        for start, last in itertools.product((0, 1, 2, 8), (False, True)):
            x = memory[start:][: 4 * 8 * 16 * 16]
            x = x.view(4, 16, 16, 8).permute(0, 3, 1, 2) if last else x.view(4, 8, 16, 16)
            expected, places = torch.nn.functional.max_pool2d(x, 2, return_indices=True)
            assert torch.equal(tl.max_pool(x, 2), expected)
            y, indices = tl.max_pool(x, 2, indices=True, device="cuda")
            assert torch.equal(y, expected)
            assert torch.equal(indices % 256, places)
            assert torch.equal(tl.convert_layout(x, "NCHW", "NHWC"), x.permute(0, 2, 3, 1))


def test_tensors_that_are_more_than_their_memory(torch):
    x = torch.randn(1, 2, 4, 4, device="cuda")
    tl.max_pool(x, 2)
    assert torch.equal(tl.max_pool(torch._neg_view(x), 2), torch.nn.functional.max_pool2d(-x, 2))
    assert tl.max_pool(x[:0], 2).shape == (0, 2, 2, 2)
    assert torch.equal(tl.max_pool(x, 2, device="cpu"), torch.nn.functional.max_pool2d(x, 2))
    with pytest.raises(ArgumentError, match="detach"):
        tl.max_pool(x.clone().requires_grad_(), 2)
    with pytest.raises(ArgumentError, match="strided"):
        tl.max_pool(x.to_sparse(), 2)
    with pytest.raises(OutOfMemoryError):
        tl.max_pool(x, 1, padding=200_000)


def test_a_tensor_that_is_dropped_at_once_is_still_read_whole(torch):
    tl.max_pool(torch.zeros(4, 8, 32, 32, device="cuda"), 2)
    torch.cuda._sleep(SPIN)
    results = [tl.max_pool(torch.full((4, 8, 32, 32), float(n), device="cuda"), 2) for n in range(20)]
    assert [(y.min().item(), y.max().item()) for y in results] == [(n, n) for n in range(20)]


def test_cupy_arrays_pass_in_and_out(cuda):
    cupy = pytest.importorskip("cupy")
    x = np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        y = tl.max_pool(cupy.asarray(x)[:, :, ::-1], 2)
        assert isinstance(y, cupy.ndarray)
        np.testing.assert_array_equal(y.get(), x[:, :, ::-1].reshape(2, 3, 4, 2, 4, 2).max((3, 5)))


@pytest.mark.parametrize("busy", ["theirs", "ours"])
def test_work_keeps_its_order_across_streams(torch, busy):
    x, side = torch.zeros(4, 8, 32, 32, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(side):
        tl.max_pool(x.fill_(1), 2, threadgroup=64).min().item()  # loading kernels would itself wait for the streams
    with torch.cuda.stream(side if busy == "theirs" else torch.cuda.default_stream()):
        torch.cuda._sleep(SPIN)
    with torch.cuda.stream(side):
        y = tl.max_pool(x.fill_(7), 2, threadgroup=64)
        x.fill_(9)
        assert (y.min().item(), y.max().item()) == (7, 7)


def test_a_shared_result_outlives_its_array(torch, cuda):
    tensor = torch.from_dlpack(DeviceArray.of(cuda, np.arange(1000.0)))
    gc.collect()
    others = [DeviceArray.of(cuda, np.zeros(1000)) for _ in range(8)]
    assert tensor.cpu().tolist() == list(range(1000))
    assert not others[0].numpy().any()


def test_a_shared_tensor_outlives_its_name(torch):
    array = from_dlpack(torch.arange(1000.0, device="cuda")[3:])
    gc.collect()
    others = [torch.zeros(1000, device="cuda") for _ in range(8)]
    assert array.numpy().tolist() == list(range(3, 1000))
    assert not others[0].any()


def test_memory_comes_back_after_running_out(cuda):
    with pytest.raises(OutOfMemoryError, match="free"):
        cuda.allocate(cuda.limits["max_buffer_bytes"])
    assert DeviceArray.of(cuda, np.arange(3)).numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_tensor_of_more_than_2_to_the_31_elements(torch, cuda, layout):
    if torch.cuda.mem_get_info()[0] < 16e9:
        pytest.skip("needs 16 GB on the GPU")
    x = torch.randn(tl.Pool("max", 1, layout=layout).axes.arrange((134, 64, 501, 501)), dtype=torch.half, device="cuda")
    assert x.numel() > 2**31
    for pool in tl.Pool("max", 3, 1, 1, layout=layout), tl.Pool("max", 501, layout=layout):
        task = pool.task(x.shape, "float16")
        for strategy in cuda.space(task)["strategy"]:
            y = torch.full(pool.output_shape(x.shape), torch.nan, dtype=torch.half, device="cuda")
            kernel = cuda.compile(task, {"strategy": strategy})
            program_of(cuda, kernel, (from_dlpack(x).address, from_dlpack(y).address)).run()
            for image in 0, 66, 67, 133:
                plain, got = (t[image].permute(2, 0, 1) if layout == "NHWC" else t[image] for t in (x, y))
                whole = task.window.is_global
                expected = plain.amax((1, 2), keepdim=True) if whole else torch.nn.functional.max_pool2d(plain, 3, 1, 1)
                assert torch.equal(got, expected), (strategy, image)
            del y
