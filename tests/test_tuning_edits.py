"""Edited kernels: wrong ones are rejected, and none can take this process down."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import tractlab as tl
from tests.metal import standin
from tests.tuned import POOL, SHAPE, own_store  # noqa: F401
from tractlab.core.errors import ArgumentError, DeviceError
from tractlab.core.view import View
from tractlab.device.gpu import cuda_compiler
from tractlab.device.gpu.metalbase import STANDARD_LIBRARY
from tractlab.device.gpu.source import assemble
from tractlab.device.registry import find_device
from tractlab.tuning.bench import Bench
from tractlab.tuning.compilers import precompile
from tractlab.tuning.isolated import Isolated
from tractlab.tuning.remote import Cluster, Remote
from tractlab.tuning.space import Space
from tractlab.tuning.tune import pool_work
from tractlab.tuning.verify import Differ, _agree

FILE = "pool/direct.c"
STORE = "STORE_VECTOR(y, output_offset(place, to), LANES, total);"


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("the CPU's kernels are generated")
    return find_device(device)


@pytest.fixture
def real_gpu(gpu):
    if standin.USABLE and gpu.name in standin.NAMES:
        pytest.skip("another process would not find the stand-in")
    return gpu


def edited(**by_height):
    """The direct kernel, with another statement for its store under threadgroups of these heights."""
    source = tl.kernel_source(FILE)
    assert STORE in source
    branches = (
        f"#{'el' * bool(i)}if TILE_Y == {name[1:]}\n{text}\n" for i, (name, text) in enumerate(by_height.items())
    )
    return {FILE: source.replace(STORE, f"\n{''.join(branches)}#else\n{STORE}\n#endif\n")}


def space_of(gpu, edits):
    return Space(pool_work(POOL, SHAPE, "float32", "", gpu, None, edits), gpu)


def at_height(space, height):
    return space.complete({"strategy": "direct", "threadgroup": (32, height)})


def test_each_kind_of_wrong_answer_is_caught_and_leaves_no_trace(gpu):
    faults = {
        "y1": (f"if (place.column) {STORE}", "got nan"),
        "y2": (f"total[0] = max_real(total[0], 0); {STORE}", "got 0.0"),
        "y3": (f"{STORE} STORE(y, -1, 0);", "wrote outside its output"),
        "y4": (f"if (is_nan(total[0])) total[0] = 1; {STORE}", "expected nan"),
    }
    space = space_of(gpu, edited(**{name: text for name, (text, _) in faults.items()}))
    with closing(Bench(space.work)) as bench:
        for name, (_, message) in faults.items():
            assert bench.screen(at_height(space, 5)).result().status == "ok"
            trial = bench.screen(at_height(space, int(name[1:]))).result()
            assert (trial.status, trial.timing) == ("wrong", None) and message in trial.note


def test_an_edit_is_tuned_beside_the_built_in_kernel_through_errors_and_crashes(real_gpu):
    gpu = real_gpu
    wild = "y[(i64)1 << 44] = 0;" if gpu.name in ("opencl", "cuda") else ""
    edits = edited(y1="", y2="oops;", y3=wild)
    space = {"strategy": "direct", "threadgroup": [(32, height) for height in (4, 1, 2, 3, 5)]}
    tuning = tl.tune(POOL, SHAPE, device=gpu.name, edits=edits, space=space, exhaustive=True, budget=200)
    trials = {trial.threadgroup[1]: trial for trial in tuning.trials if trial.candidate.edited}
    assert [trials[height].status for height in (1, 2, 3)] == ["wrong", "uncompilable", "crashed" if wild else "wrong"]
    line = edits[FILE].split("\n").index("oops;") + 1
    assert trials[2].note.startswith(f"{FILE}, line {line}: ") and "\n    oops;" in trials[2].note
    assert trials[4].timing and trials[5].timing and tuning.best in (trials[4], trials[5])
    built_in = tuning.yardsticks["built-in"]
    assert built_in.timing and built_in.candidate == replace(tuning.best.candidate, edited=False)
    assert len(tl.tunings()) == 0
    with pytest.raises(ArgumentError, match="edited kernel cannot be kept"):
        tuning.keep()


def test_a_hang_times_out(real_gpu):
    gpu = real_gpu
    if gpu.kind == "gpu":
        pytest.skip("a kernel that hangs holds up everything else on a real GPU")
    space = space_of(gpu, edited(y1="for (;;) *(volatile DEVICE y_t *)y = 0;"))
    with closing(Isolated(space.work, gpu.kind, timeout=1.5)) as runner:
        assert runner.screen(at_height(space, 1)).result().status == "timed out"


def test_an_edit_that_the_pool_does_not_run_is_refused(gpu):
    with pytest.raises(ArgumentError, match=r"does not run nn/tiled.c; edit pool/block.c"):
        space_of(gpu, {"nn/tiled.c": ""})
    with pytest.raises(ArgumentError, match=r"no kernel file 'block.c'; the pools' files are .*pool/block.c"):
        space_of(gpu, {"block.c": ""})


def test_a_workers_gpu_can_be_described_elsewhere_and_an_unlike_one_is_refused(gpu):
    with ThreadPoolExecutor(1) as threads:
        cluster = Cluster.of(threads)
        outline = pickle.loads(pickle.dumps(cluster.device(gpu.name)))
        space = space_of(outline, None)
        assert space.default == space_of(gpu, None).default
        outline.description = "another GPU"
        with pytest.raises(DeviceError, match="a worker is unlike the rest"):
            Remote(cluster, space.work, outline).screen(space.default).result()


def test_other_processes_compile_for_cuda_into_the_cache(monkeypatch):
    pytest.importorskip("cuda.bindings.nvrtc")
    source = 'extern "C" __global__ void entry(int *y) { *y = 7; }'
    deadline = time.monotonic() + 60
    while not precompile(source, 90):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert precompile("not C", 90)
    monkeypatch.delattr(cuda_compiler, "_compile")
    assert cuda_compiler.compile_cuda(source, 90).startswith(b"\x7fELF")


def test_the_check_on_the_host_agrees_with_the_tolerance():
    right = np.array([1, np.nan, np.inf, -2] * 20000, np.float32)
    assert _agree(right + np.float32(1e-5), right, 1e-4)
    for place, value in (-1, -2.001), (-2, 9), (-3, 0), (-4, np.nan):
        wrong = right.copy()
        wrong[place] = value
        assert not _agree(wrong, right, 1e-4)


@standin.needed
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_check_on_the_device_is_valid_metal(dtype):
    clang, task = pytest.importorskip("tests.metal.clang"), Differ(View.dense(dtype, (100,)))
    source = STANDARD_LIBRARY + assemble(task, task.launch, "prelude/metal.h")
    clang.check_cpp14(source)
    clang.check_opencl(source)
