from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

import tractlab as tl
from tests.runtime_oracle import checked_plan, normal, ops_of
from tractlab.runtime.memory import waits
from tractlab.testing import assert_close, graph_model, graph_proto, node

X = {"x": normal(1, 4, 6, 6)}
POOLS = [
    node("MaxPool", "x", "a", kernel_shape=(2, 2)),
    node("AveragePool", "a", "b", kernel_shape=(2, 2)),
    node("MaxPool", "b", "y", kernel_shape=(2, 2)),
]


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("the CPU makes no transfers")
    return device


def with_open_batch(nodes):
    proto = graph_proto(nodes, X)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return tl.load(proto)


def test_tensors_stay_on_the_device_between_steps(gpu):
    transfers = checked_plan(POOLS, X, device=gpu).transfers()
    assert transfers[["tensor", "direction", "bytes"]].values.tolist() == [
        ["x", f"host to {gpu}", 576],
        ["y", f"{gpu} to host", 144],
    ]


def test_a_placed_op_brings_its_copies_with_their_cause(gpu):
    plan = checked_plan(POOLS, X, device=gpu, place={"averagepool": "cpu"})
    row = plan.table().set_index("op").loc["AveragePool"]
    assert (row.device, row.reason) == ("cpu", "place= put it there")
    assert list(plan.transfers().tensor) == ["x", "a", "b", "y"]
    assert plan.transfers().cause[1] == "AveragePool 'b' reads it on cpu"


def test_a_nodes_name_counts_for_more_than_its_op(gpu):
    plan = checked_plan(POOLS, X, place={"MaxPool": gpu, "y": "cpu"})
    assert [step.device for step in plan.steps if step.nodes] == [gpu, "cpu", "cpu"]


def test_device_arrays_go_in_and_come_out(gpu):
    plan = checked_plan(POOLS, X, device=gpu)
    first, second = (plan.run(tl.to_device(X["x"] * sign, gpu))["y"] for sign in (1, -1))
    assert first.device.name == gpu
    assert_close(first.numpy(), plan.run(X)["y"])
    assert_close(second.numpy(), plan.run(-X["x"])["y"])
    assert_close(graph_model(POOLS, X).run(tl.to_device(X["x"], gpu), device="cpu")["y"], first.numpy())


def test_half_precision_keeps_the_models_types(device):
    plan = checked_plan(POOLS, X, device=device, precision="float16", tolerance=2e-3)
    assert {step.dtype for step in plan.steps if step.nodes} == {"float16"}


def test_a_result_is_the_callers(device):
    nodes = [POOLS[0], node("Flatten", "a", "flat"), node("Identity", "x", "same"), node("Identity", "k", "fixed")]
    plan = checked_plan(nodes, X, {"k": normal(3)}, ["a", "flat", "same", "fixed"], device=device)
    first = plan.run(X)
    kept, given = {name: array.copy() for name, array in first.items()}, X["x"].copy()
    for array in plan.run(X).values():
        array[...] = 0
    first["flat"][...] = kept["flat"][...] = 7
    for name, array in first.items():
        assert_close(array, kept[name], 0)
    assert_close(plan.run(X)["fixed"], kept["fixed"], 0)
    assert_close(X["x"], given, 0)


def test_threads_share_a_plan(device):
    plan = with_open_batch(POOLS).compile(device)
    inputs = [normal(1 + seed % 2, 4, 6, 6, seed=seed) for seed in range(64)]
    wanted = [plan.run(x)["y"] for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        for got, right in zip(pool.map(plan.run, inputs * 4), wanted * 4):
            assert_close(got["y"], right, 0)


def test_named_dimensions_are_kept_and_bound_per_run():
    model = with_open_batch(POOLS)
    assert list(model.table().output_shapes) == ["batch x 4 x 5 x 5", "batch x 4 x 4 x 4", "batch x 4 x 3 x 3"]
    assert list(model.table().flops) == [400, 256, 144]
    for batch in (3, 0, 1):
        assert model.run(normal(batch, 4, 6, 6), device="cpu")["y"].shape == (batch, 4, 3, 3)
    with pytest.raises(tl.TractlabError, match="expected shape 2x4x6x6, got 1x4x6x6"):
        model.compile("cpu", shapes={"batch": 2}).run(X)


def test_a_pool_after_a_data_dependent_shape_is_bound_at_run_time():
    nodes = [node("Compress", "x keep", "kept", axis=1), node("MaxPool", "kept", "y", kernel_shape=(2, 2))]
    plan = checked_plan(nodes, inputs := X | {"keep": np.array([True, False, True, True])})
    assert [(step.op, step.engine) for step in plan.steps] == [("Compress", "onnxruntime"), ("MaxPool", "tractlab")]
    assert plan.run(inputs | {"keep": np.arange(4) == 2})["y"].shape == (1, 1, 5, 5)
    assert [done.read(done.step.outputs[0]).shape for done in plan.walk(inputs)] == [(1, 3, 6, 6), (1, 3, 5, 5)]


def test_a_walk_reads_each_tensor_in_its_logical_shape(device):
    plan = checked_plan(POOLS, X, device=device, layout="NHWC")
    seen = {name: done.read(name) for done in plan.walk(X) for name in done.step.outputs}
    assert_close(seen["a"], np.lib.stride_tricks.sliding_window_view(X["x"], (2, 2), (2, 3)).max((4, 5)), 0)


def test_a_long_chain_needs_two_buffers():
    names = ["x", *(f"t{index}" for index in range(20))]
    plan = checked_plan([node("Tanh", a, b) for a, b in pairwise(names)], X, passes=False)
    assert plan.peak_bytes == {"cpu": 2 * X["x"].nbytes}


def test_branches_that_run_side_by_side_share_no_buffer(gpu):
    nodes = [node("Neg", a, b) for a, b in ["xa", "ab", "bc", "xd", "de", "ef"]] + [node("Add", "c f", "y")]
    plan = checked_plan(nodes, X, device=gpu, passes=False)
    regions, steps = plan._schedule.regions, plan.steps
    left, right = ({regions[s.writes[0]] for s in steps if s.outputs[0] in names} for names in ("abc", "def"))
    assert (len(left), len(right), left & right) == (2, 2, set())
    assert waits(steps)[4] == {0}


def test_a_pool_node_stands_for_a_pool():
    found = graph_model(POOLS, X).node("b")
    assert (found.pool, found.shape) == (tl.Pool("avg", 2, 1, 0), (1, 4, 5, 5))


def test_reprs_show_names_as_text():
    model = graph_model([node("Relu", "x", "y", name="<img src=x>")], X)
    plan = model.compile("cpu")
    assert ops_of(plan) == ["Relu"]
    for html in (plan._repr_html_(), model.node("y")._repr_html_()):
        assert "&lt;img src=x&gt;" in html
        assert "<img" not in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "'tpu' is unknown; use one of auto, gpu, cpu, cuda"),
        ({"device": "cpu:3"}, "does not exist; there is cpu"),
        ({"precision": "int8"}, "precision must be"),
        ({"layout": "CHW"}, "layout must be"),
        ({"threads": 0}, "threads must be"),
        ({"place": {"MaxPol": "cpu"}}, "did you mean 'MaxPool'"),
    ],
)
def test_a_bad_option_names_its_cause(options, message):
    with pytest.raises(tl.TractlabError, match=message):
        graph_model(POOLS, X).compile(**{"device": "cpu", **options})


def test_an_absent_device_says_how_to_get_it():
    devices = tl.devices()
    assert list(devices.columns) == ["name", "kind", "description", "available", "reason", "limits"]
    for row in devices[~devices.available].itertuples():
        with pytest.raises(tl.TractlabError) as caught:
            graph_model(POOLS, X).compile(row.name)
        assert row.reason
        assert row.reason in str(caught.value)
    assert graph_model(POOLS, X).compile().options.device.kind == "gpu" or not any(
        devices.available & (devices.kind == "gpu")
    )
