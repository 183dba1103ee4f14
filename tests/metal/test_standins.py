"""The stand-ins really have the traps that the drivers steer round. Otherwise passing on them would prove little."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from tests.metal import standin

pytestmark = standin.needed
host = pytest.importorskip("tests.metal.host")

SIZE = "y[0] = threads;"


def kernel(body, attribute=""):
    return f"""#include <metal_stdlib>
    {attribute} kernel void entry(device uint *y [[buffer(0)]], uint lane [[thread_position_in_threadgroup]],
                                  uint threads [[threads_per_threadgroup]]) {{ {body} }}"""


def limited(threads):
    return kernel(SIZE, f"[[max_total_threads_per_threadgroup({threads})]]")


@pytest.fixture
def gpu():
    with standin.installed():
        return import_module("metalcompute").Device()


def launched(gpu, source, first=0, **ignored):
    y = gpu.buffer(np.full(1024, first, np.uint32))
    gpu.kernel(source).function("entry")(1, y, **ignored)
    return np.frombuffer(y, np.uint32)


def test_only_the_attribute_sets_the_threadgroup_size(gpu):
    assert launched(gpu, kernel(SIZE), threadgroup=64)[0] == 1024
    assert launched(gpu, limited(80))[0] == 64
    with pytest.raises(host.Crash, match="division by zero"):
        launched(gpu, limited(16))


def test_fast_math_folds_a_test_for_nan(gpu):
    source = kernel("const float v = as_type<float>(y[lane]); y[lane] = v != v;")
    assert launched(gpu, source, first=0x7FC00000)[0] == 0


def test_a_barrier_works_and_is_needed(gpu):
    body = "threadgroup uint row[1024]; row[lane] = lane; {} y[lane] = row[1023 - lane];"
    barrier, reverse = "metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);", np.arange(1024)[::-1]
    assert (launched(gpu, kernel(body.format(barrier))) == reverse).all()
    assert (launched(gpu, kernel(body.format(""))) != reverse).any()


@pytest.mark.parametrize("leaver", [0, 5])
def test_a_barrier_that_a_thread_skips_is_a_fault(leaver):
    body = f"if (lane != {leaver}) metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);"
    with pytest.raises(host.Crash, match="barrier"):
        host.Library(kernel(body)).dispatch("entry", {0: host.allocate(4)}, 1, 32)


def test_metalcompute_takes_a_numpy_integer_for_data(gpu):
    assert [len(memoryview(gpu.buffer(size))) for size in (4096, np.int64(4096))] == [4096, 8]
    with pytest.raises(Exception, match="Could not make buffer"):
        gpu.buffer(0)


def test_metalcompute_loses_writes_to_a_view(gpu):
    y, function = gpu.buffer(8), gpu.kernel(kernel(SIZE)).function("entry")
    function(1, np.frombuffer(y, np.uint32))
    function(1, memoryview(y))
    assert not np.frombuffer(y, np.uint32).any()
    with pytest.raises(Exception, match="Unsupported"):
        function(1, np.frombuffer(y, np.uint8)[::2])


def test_metalcompute_is_done_only_once_its_run_is_dropped(gpu):
    y, function = gpu.buffer(4), gpu.kernel(kernel(SIZE)).function("entry")
    run = function(1, y)
    assert not np.frombuffer(y, np.uint32).any()
    with pytest.raises(host.Crash, match="table of runs"):
        function(1, y)
    del run
    assert np.frombuffer(y, np.uint32)[0] == 1024


def test_pyobjc_has_its_traps():
    with standin.installed():
        metal, objc = import_module("Metal"), import_module("objc")
    (gpu,) = metal.MTLCopyAllDevices()
    queue, options = gpu.newCommandQueue(), metal.MTLCompileOptions.new()
    options.setLanguageVersion_(metal.MTLLanguageVersion2_3)
    with pytest.raises(host.Crash, match="autorelease"):
        queue.commandBuffer()
    with objc.autorelease_pool():
        library, warning = gpu.newLibraryWithSource_options_error_(limited(64), options, None)
        assert warning is not None
        pair = gpu.newComputePipelineStateWithFunction_error_(library.newFunctionWithName_("entry"), None)
        y, work = gpu.newBufferWithLength_options_(4, metal.MTLResourceStorageModeShared), queue.commandBuffer()
        encoder = work.computeCommandEncoder()
        with pytest.raises(host.Crash, match="tuple"):
            encoder.setComputePipelineState_(pair)
        encoder.setComputePipelineState_(pair[0])
        encoder.setBuffer_offset_atIndex_(y, 0, 0)
        for threads in (48, 128):
            encoder.dispatchThreadgroups_threadsPerThreadgroup_((1, 1, 1), (threads, 1, 1))
        encoder.endEncoding()
        work.commit()
    ran_with = np.frombuffer(y.contents().as_buffer(4), np.uint32)
    assert ran_with[0] == 0
    work.waitUntilCompleted()
    assert (ran_with[0], work.error()) == (48, None)


def test_code_loads_when_the_free_address_space_is_scattered():
    script = """
import mmap
from tests.metal import host
between = [mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE) for _ in range(5)]
host._runtime()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
