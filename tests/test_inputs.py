"""Inputs as people give them."""

import numpy as np
import pytest

from tests.onnx_text import parsed
from tractlab.core.errors import ArgumentError
from tractlab.loaders import read
from tractlab.runtime.inputs import gather
from tractlab.runtime.seeded import seeded


def taking(signature):
    return read(parsed(f"g ({signature}) => (float[1] w) {{ }}", w=np.float32([1])))


def test_a_right_array_is_passed_on_untouched():
    x = np.zeros((5, 3), np.float32)
    for inputs in (x, [x], (x,), {"x": x}):
        assert gather(taking("float[N, 3] x"), inputs)["x"] is x


@pytest.mark.parametrize(
    ("signature", "inputs", "expected"),
    [
        ("float[3] x", [1, 2, 3], np.float32([1, 2, 3])),
        ("float[3] x", [[1, 2, 3]], np.float32([1, 2, 3])),
        ("float[N, 3] x", [[1, 2, 3]], np.float32([[1, 2, 3]])),
        ("float[N, 2] x", [np.ones(2), np.ones(2)], np.ones((2, 2), np.float32)),
        ("float[1] x", [0.1], np.float32([0.1])),
        ("float x", 0.1, np.float32(0.1)),
        ("float x", [np.float64(2)], np.float32(2)),
        ("float[2] x", np.array([np.inf, 0.5], ">f8"), np.float32([np.inf, 0.5])),
        ("float[2] x", np.float32([1, 2, 3, 4])[::-2], np.float32([4, 2])),
        ("int32[2] x", np.array([1.0, -3.0]), np.int32([1, -3])),
        ("uint8[2] x", [0, 255], np.uint8([0, 255])),
        ("bool[2] x", [0, 1], np.array([False, True])),
        ("string[2] x", ["é", "b"], np.array(["é", "b"], object)),
        ("string[1] x", np.array([b"a"]), np.array(["a"], object)),
    ],
)
def test_conversions(signature, inputs, expected):
    x = gather(taking(signature), inputs)["x"]
    np.testing.assert_array_equal(x, expected, strict=True)
    assert x.flags.c_contiguous


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    for x in (torch.ones(2, requires_grad=True), torch.ones(2, dtype=torch.bfloat16), torch.ones(4)[::2].double()):
        np.testing.assert_array_equal(gather(taking("float[2] x"), x)["x"], np.float32([1, 1]), strict=True)


def test_sequences_and_optionals():
    for inputs in ([np.ones(2)], [[np.ones(2)]], {"x": (np.ones(2),)}):
        (item,) = gather(taking("seq(float[2]) x"), inputs)["x"]
        assert item.dtype == np.float32
    assert gather(taking("optional(float[2]) x"), [None])["x"] is None
    assert gather(taking("optional(float[2]) x"), [np.ones(2)])["x"].shape == (2,)


IMAGE = "float[N, 3, 8, 8] x"


@pytest.mark.parametrize(
    ("signature", "inputs", "message"),
    [
        (IMAGE, np.zeros((1, 8, 8, 3)), r"is NHWC and the model takes NCHW; pass x.transpose\(0, 3, 1, 2\)"),
        ("float[1, 8, 8, 3] x", np.zeros((1, 3, 8, 8)), "is NCHW and the model takes NHWC"),
        (IMAGE, np.zeros((3, 8, 8)), "batch axis is missing"),
        ("float[N, 3, H, W] x", np.zeros((8, 8, 3)), "HWC with no batch axis"),
        (IMAGE, np.zeros((1, 3, 9, 8)), "input 'x': expected shape N x 3 x 8 x 8, got 1x3x9x8$"),
        (IMAGE, {"X1": 0, "x": 0}, "no input 'X1'"),
        ("float pixels", {"pixel": 0}, "did you mean 'pixels'"),
        (IMAGE, {"w": 0}, "'w' is a weight"),
        (IMAGE, None, "takes 1 input"),
        (IMAGE, "cat.jpg", "expected float32 numbers, got str"),
        ("float a, float b", {"a": 1}, "'b' is missing"),
        ("float a, float b", [1, 2, 3], "takes 2 inputs.*got 3"),
        ("float[2, 2] x", [[1, 2], [3]], "makes no array"),
        ("float[1] x", np.array([1j]), "got complex"),
        ("int64[1] x", [1.5], "would change 1.5 to 1"),
        ("int64[1] x", [np.nan], "would change nan"),
        ("int64[1] x", np.array([2.0**63]), "would change"),
        ("int32[1] x", [2**31], "would change 2147483648"),
        ("uint8[1] x", [-1], "would change -1 to 255"),
        ("bool[1] x", [2], "would change 2"),
        ("float[1] x", [2**24 + 1], "would change 16777217"),
        ("float16[1] x", [1e6], "would change .* to inf"),
        ("string[1] x", [1], "expected strings"),
    ],
)
def test_refusals(signature, inputs, message):
    with pytest.raises(ArgumentError, match=message):
        gather(taking(signature), inputs)


def test_seeded_inputs_fit_and_repeat():
    graph = taking("float[N, 3, H, W] x, int64[batch, T] ids, bool[batch, T] mask, string s, int8[?, 4] codes")
    first, second = seeded(graph), seeded(graph)
    assert [x.shape for x in first.values()] == [(1, 3, 224, 224), (1, 32), (1, 32), (), (32, 4)]
    for name, x in gather(graph, first).items():
        np.testing.assert_array_equal(x, second[name], strict=True)
