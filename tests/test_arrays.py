"""`to_device` and `convert_layout`."""

import numpy as np
import pytest

import tractlab as tl


def numbered(*shape, dtype=np.float32):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def packed(x):
    n, channels, height, width = x.shape
    result = np.zeros((n, -(-channels // 4), height, width, 4), x.dtype)
    for channel in range(channels):
        result[:, channel // 4, :, :, channel % 4] = x[:, channel]
    return result


def test_to_device_copies(device):
    x = numbered(2, 3, 4)
    there = tl.to_device(x[:, ::-1], device)
    x += 1
    assert (there.shape, there.dtype) == (x.shape, x.dtype)
    np.testing.assert_array_equal(there.numpy(), x[:, ::-1] - 1)
    np.testing.assert_array_equal(np.from_dlpack(tl.to_device(there, "cpu")), x[:, ::-1] - 1)


@pytest.mark.parametrize(
    ("shape", "source", "target", "expected"),
    [
        ((2, 19, 7, 9), "NCHW", "NHWC", lambda x: x.transpose(0, 2, 3, 1)),
        ((2, 30, 31, 3), "nhwc", "nchw", lambda x: x.transpose(0, 3, 1, 2)),
        ((3, 30, 31), "CHW", "NHWC", lambda x: x.transpose(1, 2, 0)[None]),
        ((1, 5, 6, 7), "NHWC", "CHW", lambda x: x[0].transpose(2, 0, 1)),
        ((2, 3, 4, 5, 6), "NCDHW", "NDHWC", lambda x: x.transpose(0, 2, 3, 4, 1)),
        ((0, 3, 4), "NCW", "NWC", lambda x: x.transpose(0, 2, 1)),
        ((2, 3), "CW", "CW", lambda x: x),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64, bool])
def test_plain_layouts(shape, source, target, expected, dtype):
    x = numbered(*shape, dtype=dtype)
    result = tl.convert_layout(x, source, target)
    assert result.flags.c_contiguous
    assert not np.shares_memory(x, result)
    np.testing.assert_array_equal(result, expected(x), strict=True)


@pytest.mark.parametrize("channels", [1, 3, 4, 6, 13])
def test_phwc4(channels):
    x = numbered(2, channels, 5, 7)
    last = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    for layout, array, blocks in (("NCHW", x, packed(x)), ("NHWC", last, packed(x)), ("HWC", last[0], packed(x)[0])):
        np.testing.assert_array_equal(tl.convert_layout(array, layout, "PHWC4"), blocks, strict=True)
        np.testing.assert_array_equal(tl.convert_layout(blocks, "phwc4", layout, channels=channels), array, strict=True)


def test_a_device_array_is_converted_where_it_lives(device):
    x = numbered(2, 6, 5, 7)
    there = tl.to_device(x, device)
    result = tl.convert_layout(tl.convert_layout(there, "NCHW", "NHWC"), "NHWC", "PHWC4")
    assert result.device is there.device
    np.testing.assert_array_equal(result.numpy(), packed(x))


@pytest.mark.parametrize(
    ("shape", "source", "target", "channels", "message"),
    [
        ((2, 3, 4, 5), "NCHW", "HWC", None, "no batch axis"),
        ((2, 3, 4, 5), "NCHW", "NWC", None, "different numbers of spatial axes"),
        ((2, 3, 4, 5), "NCHW", "NHCW", None, "unknown.*PHWC4"),
        ((2, 3, 4, 5), "NCHW", "NHWC", 4, "has 3"),
        ((3, 4, 5), "NCHW", "NHWC", None, "has 4 axes"),
        ((1, 2, 3, 3, 4), "PHWC4", "NCHW", None, "5 to 8"),
        ((1, 2, 3, 3, 4), "PHWC4", "NCHW", 9, "5 to 8"),
        ((1, 2, 3, 3, 5), "PHWC4", "NCHW", 8, "has the shape"),
    ],
)
def test_refusals(shape, source, target, channels, message):
    with pytest.raises(tl.TractlabError, match=message):
        tl.convert_layout(numbered(*shape), source, target, channels=channels)
