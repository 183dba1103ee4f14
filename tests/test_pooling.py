"""The pool functions, on every device, against the plain-loop oracle."""

import pickle
import random

import numpy as np
import pytest

import tractlab as tl
from tests import oracle
from tractlab.core.errors import UnsupportedError
from tractlab.core.match import mismatch
from tractlab.device.cpu import buffers
from tractlab.device.registry import find_device
from tractlab.runtime.operands import forget_calls

pytestmark = pytest.mark.filterwarnings("ignore:.*has no float64")

X = np.random.default_rng(0).standard_normal((2, 6, 9, 11), np.float32)
X.flags.writeable = False
MAXIMA, INDICES = oracle.pool("max", X, (3, 3), (2, 2))


def nhwc(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def random_problem(rng):
    rank, kind = rng.choice([1, 2, 2, 3]), rng.choice(["max", "max", "avg", "avg", "sum", "lp"])
    kernel = [rng.randint(1, rng.choice([3, 6]) if rank < 3 else 3) for _ in range(rank)]
    pads = [(rng.randint(0, k), rng.randint(0, k)) for k in kernel]
    settings = {
        "kernel": kernel,
        "stride": [rng.choice([1, 1, 2, 2, 3]) for _ in kernel],
        "dilation": [rng.choice([1, 1, 1, 2]) for _ in kernel],
        "padding": rng.choice([pads, pads, pads, "valid", "same_upper", "same_lower"]),
    }
    settings["ceil_mode"] = settings["padding"] != "valid" and rng.random() < 0.4
    settings |= {"avg": {"count_include_pad": rng.random() < 0.5}, "lp": {"p": rng.choice([1, 2, 3, 2.5])}}.get(
        kind, {}
    )
    sizes = [*(rng.randint(1, 7) for _ in range(rank - 1)), rng.randint(1, 20 if rank == 3 else 40)]
    x = np.random.default_rng(rng.getrandbits(32)).normal(0, 3, (rng.randint(1, 2), rng.choice([1, 3, 8, 17]), *sizes))
    dtype = np.dtype(rng.choice(["float32", "float32", "float16", "float64", *["int8", "int32"] * (kind == "max")]))
    x = x.round() if rng.random() < 0.3 else x
    if dtype.kind == "f":
        for value in rng.choices([np.nan, -np.nan, np.inf, -np.inf], k=rng.choice([0, 1 + x.size // 50])):
            x.flat[rng.randrange(x.size)] = value
    return kind, x.astype(dtype), settings


@pytest.mark.parametrize("seed", range(20))
def test_random_geometries(device, seed):
    rng = random.Random(seed)
    for _ in range(10 if device == "cpu" else 1):  # GPU kernels take much longer to compile.
        check_random_problem(device, rng)


def check_random_problem(device, rng):
    kind, x, settings = random_problem(rng)
    last, batched = rng.random() < 0.5, len(x) > 1 or rng.random() < 0.5
    spatial = "DHW"[5 - x.ndim :]
    layout = "N" * batched + (f"{spatial}C" if last else f"C{spatial}")

    def arranged(array):
        array = nhwc(array) if last else array
        return array if batched else array[0]

    indexed = kind == "max" and rng.random() < 0.4
    pool = tl.Pool(kind, **settings, layout=layout, indices=indexed)
    try:
        values, indices = oracle.pool(kind, x, **settings)
    except ValueError:
        with pytest.raises(tl.TractlabError, match="does not fit"):
            pool(arranged(x), device=device)
        return
    result = pool(arranged(x), device=device)
    got = result[0] if indexed else result
    assert got.dtype == x.dtype
    assert mismatch(got, arranged(values), 0 if kind == "max" else None) is None, pool
    if indexed:
        np.testing.assert_array_equal(result[1], arranged(indices))


def test_each_function_and_its_defaults(device):
    for kind in ("max", "avg", "sum", "lp"):
        result = getattr(tl, f"{kind}_pool")(X, 2, device=device)
        assert mismatch(result, oracle.pool(kind, X, (2, 2), (2, 2))[0]) is None


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, 1:4, 2:, 1:-1],
        lambda x: x[::-1, ::-1, ::-1, ::-1],
        lambda x: x[..., ::2],
        lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
        lambda x: np.moveaxis(nhwc(x), -1, 1),
        lambda x: x.astype(">f4"),
        lambda x: np.rec.fromarrays([x.astype("u1"), x], names="a,b").b,
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        np.asfortranarray,
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_any_strides(device, view):
    x = view(X)
    np.testing.assert_array_equal(tl.max_pool(x, 3, 2, device=device), oracle.pool("max", x, (3, 3), (2, 2))[0])


def test_a_transposed_view_keeps_its_memory_order():
    assert np.moveaxis(tl.max_pool(np.moveaxis(nhwc(X), -1, 1), 3, 2), 1, -1).flags.c_contiguous


def test_windows_with_no_cell(device):
    x = np.ones((1, 1, 1), np.float32)
    options = {"kernel": 1, "padding": 1, "layout": "NCW", "device": device}
    values, indices = tl.max_pool(x, indices=True, **options)
    assert (values.ravel().tolist(), indices.ravel().tolist()) == ([-np.inf, 1, -np.inf], [-1, 0, -1])
    np.testing.assert_array_equal(tl.avg_pool(x, **options).ravel(), [np.nan, 1, np.nan])
    assert tl.max_pool(x.astype(np.int8), **options).ravel().tolist() == [-128, 1, -128]
    assert tl.sum_pool(x[..., :0], **options).ravel().tolist() == [0, 0]


@pytest.mark.parametrize(
    ("shape", "pooled"), [((0, 3, 4, 4), (0, 3, 2, 2)), ((1, 0, 4, 4), (1, 0, 2, 2)), ((1, 3, 1, 4), (1, 3, 0, 2))]
)
def test_empty_results(device, shape, pooled):
    assert tl.max_pool(np.ones(shape, np.float32), 2, device=device).shape == pooled


@pytest.mark.parametrize("layout", ["NCW", "NWC"])
def test_long_sums_keep_their_digits(layout):
    x = np.full((1, 2, 1 << 20) if layout == "NCW" else (1, 1 << 20, 2), 0.1, np.float32)
    np.testing.assert_allclose(tl.avg_pool(x, 1 << 20, layout=layout), 0.1, rtol=1e-5)


def test_sums_and_powers_are_taken_in_a_wider_type():
    assert (tl.avg_pool(np.full((1, 1, 4, 4), 60000, np.float16), 4) == 60000).all()
    np.testing.assert_allclose(tl.lp_pool(np.full((1, 1, 2, 2), 1e30, np.float32), 2), 2e30, rtol=1e-6)


def test_every_float16_keeps_its_rank():
    x = np.random.default_rng(0).permutation(np.arange(1 << 16, dtype=np.uint16)).view(np.float16).reshape(1, 2, -1)
    with np.errstate(invalid="ignore"):
        expected = np.maximum(x[..., ::2], x[..., 1::2])
    np.testing.assert_array_equal(tl.max_pool(x, 2, layout="NCW"), expected)


def test_a_huge_window_costs_only_its_cells():
    result = tl.max_pool(X, 2**31 - 1, 1, "same")
    np.testing.assert_array_equal(result, np.broadcast_to(X.max((2, 3), keepdims=True), X.shape))


def test_device_arrays_stay_on_their_device(device):
    values, indices = tl.max_pool(tl.to_device(X, device), 3, 2, indices=True)
    assert values.device is indices.device is find_device(device)
    np.testing.assert_array_equal(values.numpy(), MAXIMA)
    np.testing.assert_array_equal(indices.numpy(), INDICES)
    assert tl.max_pool(tl.to_device(X, device), 3, 2, device="cpu").device is find_device(device)


def test_lists_and_tensors():
    assert tl.max_pool([[1, 5, 2, 3]], 2, layout="cw").tolist() == [[5, 3]]
    torch = pytest.importorskip("torch")
    result = tl.max_pool(torch.tensor(X).to(memory_format=torch.channels_last), 3, 2)
    assert torch.equal(result, torch.tensor(MAXIMA))
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(tl.max_pool(torch.tensor(X), 3, 2, indices=True)[1], torch.tensor(INDICES))
    with pytest.raises(tl.TractlabError, match="detach"):
        tl.max_pool(torch.tensor(X, requires_grad=True), 2)


def test_tensors_whose_memory_is_not_their_values():
    torch = pytest.importorskip("torch")
    negated = (torch.tensor(-X) * 1j).conj().imag
    assert negated.is_neg()
    assert torch.equal(tl.max_pool(negated, 3, 2), torch.tensor(MAXIMA))
    with pytest.raises(tl.TractlabError, match="negated"):
        tl.max_pool(X, 1, out=negated)
    with pytest.raises(tl.TractlabError, match="no values"):
        tl.max_pool(torch.empty(X.shape, device="meta"), 2)


@pytest.mark.parametrize("kernel", [3.0, (3.0, 3), [3, 3], np.int8(3), np.array(3), np.array([3, 3])])
def test_equal_settings_mean_the_same(kernel):
    assert {tl.Pool("max", kernel, 2, ceil_mode=np.array(0), p=2.0)} == {tl.Pool("max", 3, 2)}
    np.testing.assert_array_equal(tl.max_pool(X, kernel, 2, [[0, 0], 0], ceil_mode=np.array(False)), MAXIMA)


def test_more_memory_than_the_host_has_is_never_asked_for(monkeypatch):
    monkeypatch.setattr(buffers, "HOST_BYTES", 1 << 20)
    with pytest.raises(tl.TractlabError, match="no room"):
        tl.max_pool(X, 1, padding=100)


def test_out(device):
    wide = np.zeros((2, 10, 4, 5), np.float32)
    for out in (np.empty_like(MAXIMA), np.empty(MAXIMA.shape, np.float32, "F"), wide[:, 2:8]):
        assert tl.max_pool(X, 3, 2, out=out, device=device) is out
        np.testing.assert_array_equal(out, MAXIMA)
    assert not wide[:, [0, 1, 8, 9]].any()
    pair = tl.to_device(np.zeros_like(MAXIMA), device), np.zeros_like(INDICES)
    assert tl.max_pool(tl.to_device(X, device), 3, 2, indices=True, out=pair)[0] is pair[0]
    np.testing.assert_array_equal(pair[0].numpy(), MAXIMA)
    np.testing.assert_array_equal(pair[1], INDICES)


def test_out_may_interleave_with_the_input_but_not_overlap_it(device):
    both = np.concatenate([nhwc(X), nhwc(X) * 0], axis=-1)
    tl.max_pool(both[..., :6], 3, 1, 1, layout="NHWC", out=both[..., 6:])
    np.testing.assert_array_equal(both[..., 6:], nhwc(oracle.pool("max", X, (3, 3), (1, 1), [(1, 1)] * 2)[0]))
    for x in (X.copy(), tl.to_device(X, device)):
        with pytest.raises(tl.TractlabError, match="shares memory"):
            tl.max_pool(x, 3, 1, 1, out=x)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X[0], {}, "pass layout= one of CHW"),
        (X.astype(bool), {}, "takes float16"),
        (X.astype(object), {}, "array of numbers"),
        ([[1], [1, 2]], {}, "cannot be read as an array"),
        (np.ma.masked_less(X, 0), {}, "masked"),
        (X, {"stride": 2.5}, "whole numbers"),
        (X, {"stride": "2"}, "whole numbers"),
        (X, {"kernel": {2, 3}}, "whole numbers"),
        (X, {"padding": True}, "use numbers or one of"),
        (X, {"ceil_mode": "False"}, "True or False"),
        (X, {"indices": np.array([1, 0])}, "True or False"),
        (X[:0], {"padding": 2**31 - 1}, "no room"),
        (X, {"threads": 0}, "threads must be"),
        (X, {"threads": [2]}, "threads must be"),
        (X, {"threadgroup": (8, 8, 1)}, "is for GPUs"),
        (X, {"device": "tpu"}, "unknown"),
        (X, {"padding": 2**29}, "no room"),
        (X, {"out": MAXIMA.astype(np.float64)}, "out must be float32"),
        (X, {"out": MAXIMA[:1].copy()}, "of shape"),
        (X, {"out": np.broadcast_to(MAXIMA, MAXIMA.shape)}, "writable"),
        (X, {"out": MAXIMA.tolist()}, "writable"),
        (X, {"out": np.lib.stride_tricks.as_strided(MAXIMA.copy(), MAXIMA.shape, (0, 80, 20, 4))}, "share memory"),
        (X, {"out": MAXIMA.copy(), "indices": True}, "a pair"),
    ],
)
def test_refusals(x, options, message):
    tl.max_pool(X, kernel=3, stride=2)
    with pytest.raises(tl.TractlabError, match=message):
        tl.max_pool(x, **{"kernel": 3, "stride": 2, **options})


def test_a_type_that_the_device_lacks_falls_back(device, monkeypatch):
    if device == "cpu":
        pytest.skip("the CPU lacks none")

    def refuse(task, given):
        raise UnsupportedError("this device has no doubles")

    x = tl.to_device(X.astype(np.float64), device)
    monkeypatch.setattr(find_device(device), "default_knobs", refuse)
    forget_calls()
    with pytest.warns(tl.TractlabWarning, match="has no doubles, so this pool runs on the CPU"):
        result = tl.max_pool(x, 3, 2)
    forget_calls()
    assert result.device is x.device
    np.testing.assert_array_equal(result.numpy(), MAXIMA)


def test_memory_is_reused_only_when_no_view_of_a_result_is_left():
    x = np.ones((1, 8, 128, 128), np.float32)
    corner = tl.max_pool(x, 2)[0, 0, :2]
    address = corner.ctypes.data
    others = [tl.max_pool(x * 2, 2) for _ in range(3)]
    assert (corner == 1).all()
    assert len({address, *(other.ctypes.data for other in others)}) == 4
    del corner
    assert tl.max_pool(x, 2).ctypes.data == address


def test_a_pool_is_a_value():
    pool = tl.Pool("max", kernel=3, stride=2)
    assert pickle.loads(pickle.dumps(pool)) == pool == tl.Pool("MAX", [3, 3], (2, 2))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pool(X))), MAXIMA)
