"""The GPU device apart from its kernels: knobs, edited sources, programs, memory and device arrays."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tractlab.core.errors import ArgumentError, CompileError, OutOfMemoryError, UnsupportedError
from tractlab.core.view import View
from tractlab.device import dlpack
from tractlab.device.array import DeviceArray
from tractlab.device.base import Address, Call, Slot
from tractlab.device.check import Problem
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.driver import Limits
from tractlab.device.gpu.source import kernel_files, origin
from tractlab.device.gpu.standin import record_soon
from tractlab.ops.poolspec import PoolSpec
from tractlab.tasks.copy import Copy
from tractlab.tasks.examples import examples

POOL = PoolSpec("max", 3, 2, layout="NHWC").task((1, 9, 9, 8))
SMALL = Limits(256, 16384, 8, 2**30, thread_multiple=32, float64=False)


def paper_device(limits=SMALL):
    """A device that compiles nothing, and whose programs are their dispatches."""
    about = {"name": "paper", "kind": "gpu", "description": "", "version": "", "clock": "wall", "limits": limits}
    return GpuDevice(SimpleNamespace(**about, prelude="prelude/opencl.h", compile=lambda *_: None, record=list))


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"threadgroup": (32, 16)}, "512 threads, but the most is 256"),
        ({"threadgroup": 48}, "multiple of 32"),
        ({"threadgroup": (0, 1)}, "positive whole numbers"),
        ({"threadgroup": "8x8"}, "positive whole numbers"),
        ({"vector": 3}, "use one of 1, 2, 4"),
        ({"strategy": "magic"}, "use one of"),
        ({"colour": 1}, "no knob 'colour'"),
    ],
)
def test_knobs_that_cannot_work_are_refused(knobs, message):
    with pytest.raises(ArgumentError, match=message):
        paper_device().default_knobs(POOL, knobs)


def test_the_rules_and_spaces_keep_within_small_limits():
    device = paper_device()
    for task in examples()["pool"] + examples()["copy"]:
        for strategy in device.space(task)["strategy"]:
            tiles = [device.default_knobs(task, {"strategy": strategy})["threadgroup"]]
            assert all(
                np.prod(tile) in range(32, 257, 32) for tile in tiles + device.space(task, strategy)["threadgroup"]
            )


def test_the_rules_serve_every_geometry_within_small_limits():
    device, rng = paper_device(replace(SMALL, float64=True)), np.random.default_rng(0)
    for _ in range(300):
        kernel, stride = rng.choice([1, 2, 3, 16, 60, 250], 2), rng.choice([1, 1, 2, 7, 15], 2)
        layout, dtype = rng.choice(["NCHW", "NHWC"]), rng.choice(["int8", "float16", "float64"])
        pool = PoolSpec("max", kernel, stride, rng.choice(["same", "valid"]), layout=layout)
        sizes = np.maximum(kernel, rng.choice([1, 17, 112, 4096], 2)).tolist()
        task = pool.task(pool.axes.arrange((2, int(rng.choice([1, 3, 256])), *sizes)), dtype)
        assert device.launches(task, device.default_knobs(task, {}))


def test_a_block_too_large_to_unroll_is_refused():
    with pytest.raises(ArgumentError, match="one thread would hold"):
        task = PoolSpec("max", 13, 1, 6, layout="NHWC").task((1, 64, 64, 8), "float16")
        paper_device().default_knobs(task, {"strategy": "block", "vector": 8, "outputs": 16})


def test_float64_is_moved_but_not_computed_where_there_is_none():
    device, view = paper_device(), View.dense("float64", (4, 4))
    assert (
        "f64" not in device.source(Copy(view, view), device.default_knobs(Copy(view, view), {})).partition("#line")[0]
    )
    with pytest.raises(UnsupportedError, match="no float64"):
        device.default_knobs(PoolSpec("max", 2).task((1, 1, 4, 4), "float64"), {})


def test_tracts_kernel_is_one_source_for_every_shape():
    device, knobs = paper_device(), {"strategy": "tract", "threadgroup": (32, 1, 1)}
    other = PoolSpec("max", (2, 5), 1, 1, dilation=2, layout="NHWC").task((3, 20, 31, 5))
    assert device.source(POOL, knobs) == device.source(other, knobs)
    plain = paper_device(replace(SMALL, thread_multiple=1))
    assert plain.default_knobs(other, {"strategy": "tract"})["threadgroup"] == (5, 1, 1)


def test_calls_wait_through_those_with_nothing_to_write():
    device, here = paper_device(), (Address(Slot(0)), Address(Slot(1)))
    full, empty = (device.compile(Copy(*[View.dense("float32", (size,))] * 2)) for size in (4, 0))
    calls = [(full, ()), (full, ()), (empty, (0,)), (full, (2,)), (full, None)]
    dispatches = device.record([Call(kernel, here, after) for kernel, after in calls])
    assert [dispatch.after for dispatch in dispatches] == [(), (), (0,), (1, 2)]


def test_a_line_of_a_source_is_traced_to_its_file():
    source = paper_device().source(POOL, {"strategy": "tract", "threadgroup": (32, 1, 1)})
    lines = [text.split("\n").index("KERNEL {") + 1 for text in (source, kernel_files()["pool/direct.c"])]
    assert origin(source, lines[0]) == f"pool/direct.c:{lines[1]}"


def test_an_edited_kernel_runs_and_its_errors_name_its_lines(gpu):
    knobs, problem = gpu.knobs(POOL, {"strategy": "direct"}), Problem.seeded(POOL)
    name = gpu.launches(POOL, knobs)[0].kernel
    text = kernel_files()[name]
    wrong = gpu.build(POOL, knobs, edits={name: text.replace("total[v] = NEUTRAL", "total[v] = 100")})
    assert "got 100" in problem.fault(gpu, wrong)
    line = text[: text.index("KERNEL {")].count("\n") + 1
    with pytest.raises(CompileError, match=rf"{name}[:(]{line}\b"):
        gpu.build(POOL, knobs, edits={name: text.replace("KERNEL {", "KERNEL { mistake;")})
    with pytest.raises(CompileError, match="is no file under kernels"):
        gpu.build(POOL, knobs, edits={name: '#include "absent.h"'})


def test_a_program_with_branches_takes_new_buffers_on_every_run(gpu):
    view = View.dense("int32", (5000,))
    forward, backward = gpu.compile(Copy(view, view)), gpu.compile(Copy(view.sliced(0, range(4999, -1, -1))[0], view))
    a, b, c = (gpu.allocate(view.nbytes) for _ in range(3))
    last = view.nbytes - 4
    program = gpu.record(
        [
            Call(backward, (Address(Slot(0), last), Address(a)), ()),
            Call(backward, (Address(a, last), Address(b)), (0,)),
            Call(forward, (Address(a), Address(c)), (0,)),
            Call(forward, (Address(b), Address(Slot(1))), (1, 2)),
            Call(forward, (Address(c), Address(Slot(1), view.nbytes)), (2,)),
        ]
    )
    for step, start in enumerate([program.run, program.time] * 2):
        x = np.arange(5000, dtype=np.int32) * (step + 1)
        source, target = DeviceArray.of(gpu, x), DeviceArray.empty(gpu, View.dense("int32", (2, 5000)))
        seconds = start(source.address.buffer, target.address.buffer)
        np.testing.assert_array_equal(target.numpy(), [x, x[::-1]])
        assert seconds is None or 0 < seconds < 10
    assert gpu.record([]).time() < 1e-3


def test_threads_share_a_kernel(gpu):
    kernel = gpu.compile(POOL)
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda seed: Problem.seeded(POOL, seed).fault(gpu, kernel), range(16)))


def test_the_device_works_after_running_out_of_memory(gpu):
    with pytest.raises(OutOfMemoryError, match=gpu.name):
        gpu.allocate(2**50)
    assert DeviceArray.of(gpu, np.arange(3)).numpy().tolist() == [0, 1, 2]


def test_tracts_kernel_serves_until_the_better_one_is_ready(gpu, monkeypatch):
    build, gate, ran = gpu.build, threading.Event(), []

    def slow_build(task, knobs):
        assert knobs["strategy"] == "tract" or gate.wait(60)
        return build(task, knobs)

    def spying_record(calls, record=gpu.record):
        program, strategy = record(calls), calls[0].kernel.knobs["strategy"]
        return SimpleNamespace(run=lambda: (ran.append(strategy), program.run()), time=program.time)

    for name, value in {"kind": "gpu", "build": slow_build, "record": spying_record}.items():
        monkeypatch.setattr(gpu, name, value)
    problem = Problem.seeded(POOL)
    x, y = DeviceArray.of(gpu, problem.inputs[0].transpose(0, 2, 3, 1).copy()), DeviceArray.empty(gpu, POOL.y)
    program = record_soon(gpu, POOL, None, [x.address, y.address])
    program.run()
    np.testing.assert_array_equal(y.numpy(), problem.expected[0])
    gate.set()
    program.time()
    program.run()
    assert ran == ["tract", gpu.knobs(POOL)["strategy"]]


@pytest.mark.parametrize("index", [np.s_[...], np.s_[::-1, 1:, ::2], np.s_[:0], np.s_[1, 2, 3, ...]], ids=str)
def test_arrays_return_as_they_went(gpu, index):
    x = np.arange(24, dtype=np.float16).reshape(4, 3, 2).T[index]
    array = DeviceArray.of(gpu, x)
    assert (array.shape, array.dtype) == (x.shape, x.dtype)
    assert gpu.name in repr(array)
    np.testing.assert_array_equal(array.numpy(), x)
    np.testing.assert_array_equal(np.asarray(array), x)


def test_a_negative_stride_that_was_divided_as_unsigned_is_mended():
    capsule = dlpack.pack(4096, View.dense("float32", (2, 8)), 0, None)
    dlpack._tensor(capsule).strides[0] = (2**64 - 32) // 4
    assert dlpack.unpack(capsule)[1].strides == (-8, 1)


def test_a_capsule_holds_its_view_and_its_owner():
    freed = []
    owner = type("Owner", (), {"__del__": lambda self: freed.append(True)})()
    view = View(np.dtype("float16"), (2, 3), (1, 8), 4)
    capsule = dlpack.pack(4100, view, 0, owner)
    del owner
    assert dlpack.unpack(capsule) == (4100, view)
    assert not freed
    del capsule
    assert freed
