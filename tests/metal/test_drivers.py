"""What is particular to the two drivers. All that any device must do is tested through the `device` fixture."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tractlab as tl
from tests.metal import standin
from tractlab.core.errors import ArgumentError, CompileError, DeviceError, OutOfMemoryError, UnsupportedError
from tractlab.core.view import View
from tractlab.device.base import Address, Call, Slot
from tractlab.device.check import Problem, fault, place
from tractlab.device.gpu.device import GpuDevice
from tractlab.device.gpu.metalbase import estimated_cores
from tractlab.device.registry import find_device
from tractlab.device.trial import trial, variants
from tractlab.tasks.copy import Copy
from tractlab.tasks.examples import examples

pytestmark = standin.needed
host = pytest.importorskip("tests.metal.host")

VIEW = View.dense("float32", (1000,))
COPY = Copy(VIEW, VIEW)
DATA = np.arange(1000, dtype=np.float32)


@pytest.fixture(params=standin.NAMES)
def gpu(request):
    return standin.open_device(request.param)


def copying(device, source=None):
    """A program that copies DATA, and where to."""
    kernel = device.build(COPY, device.knobs(COPY), edits=source and {"copy/direct.c": source})
    target = place(device, VIEW)
    return device.record([Call(kernel, (place(device, VIEW, DATA), target))]), target


def contents(device, address):
    result = np.empty_like(DATA)
    device.read(address, result)
    return result


@pytest.mark.parametrize("family", ["driver", *examples()])
def test_every_example_is_right(gpu, family):
    result = trial(gpu, family)
    assert result.passed and not result.faults


@pytest.mark.parametrize("family", ["driver", *examples()])
def test_every_example_is_right_under_safe_math(family, monkeypatch):
    monkeypatch.setattr(host, "ALWAYS_FAST_MATH", False)
    result = trial(GpuDevice(standin.open_device("metal").driver), family)
    assert result.passed and not result.faults


@pytest.mark.parametrize("family", examples())
def test_repeating_a_grid_to_time_it_leaves_the_answer_right(family, monkeypatch):
    device = standin.open_device("metalcompute")
    launch = device.driver.launch
    monkeypatch.setattr(device.driver, "launch", lambda *arguments: launch(*arguments, repeats=3))
    for task in examples()[family]:
        for knobs in variants(device, task):
            assert fault(device, task, knobs) is None


def test_timing_runs_the_program(gpu):
    program, target = copying(gpu)
    assert all(program.time() > 0 for _ in range(3))
    assert (contents(gpu, target) == DATA).all()
    assert gpu.record([]).time() == 0
    assert gpu.clock == {"metal": "device", "metalcompute": "wall"}[gpu.name]


def test_metalcompute_takes_the_launch_out_of_a_timing(monkeypatch):
    device = standin.open_device("metalcompute")
    program, _ = copying(device)
    repeats = []
    monkeypatch.setattr(device.driver, "empty_launch", lambda: 300e-6)
    monkeypatch.setattr(device.driver, "launch", lambda _, __, n: repeats.append(n) or 300e-6 + n * 24e-6)
    assert program.time() == pytest.approx(24e-6)
    assert repeats[-1] == 100


def test_metal_takes_any_threadgroup_and_metalcompute_multiples_of_32():
    assert fault(standin.open_device("metal"), COPY, {"threadgroup": 7}) is None
    assert fault(standin.open_device("metalcompute"), COPY, {"threadgroup": 96}) is None
    with pytest.raises(ArgumentError, match="multiple of 32"):
        standin.open_device("metalcompute").compile(COPY, {"threadgroup": 16})


def test_metalcompute_shows_the_size_that_it_really_ran():
    device = standin.open_device("metalcompute")
    kernel = device.compile(COPY, {"threadgroup": 160})
    kernel.stages[0].function.library.max_threads = 64
    with pytest.raises(DeviceError, match="threadgroups of 64 threads, not 160"):
        Problem.seeded(COPY).fault(device, kernel)


def test_metalcompute_notices_a_launch_that_did_nothing(monkeypatch):
    program, _ = copying(standin.open_device("metalcompute"))
    monkeypatch.setattr(host.Library, "dispatch", lambda *arguments: None)
    with pytest.raises(DeviceError, match="did not run"):
        program.run()


def test_metal_refuses_a_threadgroup_that_the_pipeline_cannot_hold():
    device = standin.open_device("metal")
    source = device.source(COPY, device.knobs(COPY, {"threadgroup": 96}))
    with pytest.raises(CompileError, match=r"fits 96 threads .* not 128"):
        device.driver.compile(source, 128)


def test_metal_reports_a_failed_command_buffer_once_and_goes_on():
    device = standin.open_device("metal")
    broken, target = copying(device, "KERNEL { if (at.lane) BARRIER(); }")
    broken.run()
    broken.run()
    with pytest.raises(DeviceError, match=r"failed while running: .*barrier"):
        contents(device, target)
    assert fault(device, COPY) is None


def test_metal_runs_a_program_as_one_command_buffer():
    device = standin.open_device("metal")
    kernel, between, target = device.compile(COPY), [place(device, VIEW) for _ in range(3)], device.allocate(4000)
    stops = [place(device, VIEW, DATA), *between, Address(Slot(0))]
    program = device.record([Call(kernel, pair) for pair in zip(stops, stops[1:])])  # noqa: RUF007
    program.run(target)
    assert len(device.driver._queue._committed) == 1
    for _ in range(100):
        program.run(target)
    assert len(device.driver._pending) <= 16
    assert (contents(device, Address(target)) == DATA).all()


def test_a_write_waits_for_the_work_that_reads_its_target(gpu):
    source, target = place(gpu, VIEW, DATA), place(gpu, VIEW)
    gpu.record([Call(gpu.compile(COPY), (source, target))]).run()
    gpu.write(source, -DATA)
    assert (contents(gpu, target) == DATA).all()


def test_threads_may_share_a_device(gpu):
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(lambda _: fault(gpu, COPY), range(40)))


def test_a_compile_error_has_the_compilers_words(gpu):
    with pytest.raises(CompileError, match=r"copy/direct.c:2:.*undeclared identifier 'oops'"):
        copying(gpu, "KERNEL {\n oops; }")


def test_limits_are_errors(gpu, monkeypatch):
    doubles = View.dense("float64", (1000,))
    with pytest.raises(UnsupportedError, match="float64"):
        gpu.compile(Copy(doubles, VIEW))
    huge = View.dense("uint8", (2**32,))
    kernel = gpu.compile(Copy(huge, huge), {"vector": 1, "outputs": 1})
    with pytest.raises(UnsupportedError, match="4,294,967,296 threads"):
        gpu.record([Call(kernel, (Address(Slot(0)), Address(Slot(1))))])
    monkeypatch.setattr(host, "MAX_BUFFER_BYTES", 100)
    with pytest.raises(OutOfMemoryError, match="no room"):
        gpu.allocate(np.int64(4096))


def test_cores_follow_the_chip():
    assert [estimated_cores(f"Apple M3{chip}") for chip in ("", " Pro", " Max", " Ultra")] == [8, 16, 32, 64]


@pytest.mark.parametrize("name", standin.NAMES)
def test_without_a_mac_the_device_is_absent(name):
    with pytest.raises(DeviceError, match="needs a Mac"):
        find_device(name)
    assert not tl.devices().set_index("name").available[name]
    assert "Metal" not in sys.modules
