"""The native threads: every item once, from many callers, across fork, asleep when idle, and open to Ctrl-C."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tractlab as tl
from tractlab.core.view import View
from tractlab.device.base import Address, Call, Slot
from tractlab.device.cpu import device as cpu_device
from tractlab.device.cpu import jit
from tractlab.device.cpu.family import Design, Family, Stage
from tractlab.device.cpu.target import host
from tractlab.device.registry import find_device
from tractlab.tasks.copy import Copy


def counting(monkeypatch, items, nanoseconds, threads):
    """A program of two calls, each of which adds 1 to `y[item]` by way of its thread's local memory."""

    def emit(b, frame):
        with b.loop(frame.first, frame.last) as item:
            frame.local.view(np.int64).store(b.lift(item))
            (frame.operands[1] + frame.local.view(np.int64).atomic_load()).atomic("add", 1)

    family = Family(lambda task, knobs, target: Design([Stage(emit, items, nanoseconds, 8)], key="counting"))
    monkeypatch.setattr(cpu_device, "family", lambda task: family)
    view, cpu = View.dense(np.int64, [items]), find_device("cpu")
    return cpu.record([Call(cpu.compile(Copy(view, view), {"threads": threads}), (Address(Slot(0)),) * 2)] * 2)


@pytest.mark.parametrize(("items", "nanoseconds"), [(1, 1e6), (7, 1e6), (5000, 1e6), (5000, 1), (1001, 3e9)])
def test_every_item_runs_once_whoever_else_is_running(monkeypatch, items, nanoseconds):
    programs = [counting(monkeypatch, items, nanoseconds, threads) for threads in (1, 2, 3, 8)]

    def hammer(program):
        counts = np.zeros(items, np.int64)
        for _ in range(100):
            program.run(counts)
        return set(counts.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert [*map(hammer, programs), *pool.map(hammer, programs)] == [{200}] * 8


def test_an_interrupt_stops_a_long_program_part_way(monkeypatch):
    program, counts = counting(monkeypatch, 1000, 1e10, 2), np.zeros(1000, np.int64)
    crew = program._crew

    def run_then_interrupt(*arguments):
        crew.run(*arguments)
        raise KeyboardInterrupt

    program._crew = SimpleNamespace(threads=2, run=run_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        program.run(counts)
    assert 0 < counts.sum() < 100
    program._crew, counts[:] = crew, 0
    program.run(counts)
    assert (counts == 2).all()


def test_an_interrupt_waits_until_llvm_has_finished(monkeypatch):
    real, reached = jit.llvm.create_context, []

    def interrupted():
        signal.raise_signal(signal.SIGINT)
        reached.append(True)
        return real()

    monkeypatch.setattr(jit.llvm, "create_context", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        jit.object_code("define void @f() { ret void }", host())
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert reached


def test_a_program_refuses_what_is_no_buffer(monkeypatch):
    program = counting(monkeypatch, 1, 1, 1)
    for buffers in ((), (b"12345678",)):
        with pytest.raises(tl.TractlabError, match="buffer"):
            program.run(*buffers)


def test_python_threads_share_one_pool():
    arrays = np.random.default_rng(0).standard_normal((16, 1, 32, 64, 64), np.float32)
    expected = [tl.max_pool(x, 9, 1, 4, threads=1) for x in arrays]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda x: tl.max_pool(x, 9, 1, 4, threads=2), [*arrays] * 4))
    np.testing.assert_array_equal(found, expected * 4)


def python(script):
    setup = """
        import os, sys, time
        import numpy as np
        import tractlab as tl
        x = np.random.default_rng(0).random((1, 64, 128, 128), np.float32)
        expected = x.reshape(1, 64, 64, 2, 64, 2).max((3, 5))
        assert (tl.max_pool(x, 2, threads=4) == expected).all()
    """
    command = [sys.executable, "-c", textwrap.dedent(setup) + textwrap.dedent(script)]
    subprocess.run(command, check=True, timeout=120)


def test_helpers_sleep_when_idle_and_nothing_heavy_is_imported():
    python("""
        for _ in range(100):
            before = time.process_time()
            time.sleep(0.05)
            if time.process_time() - before < 0.002:
                break
        else:
            sys.exit("the helpers never slept")
        assert not {"onnx", "pandas", "matplotlib"} & sys.modules.keys()
        assert (tl.max_pool(x, 2, threads=4) == expected).all()
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_fork_while_another_thread_pools_and_compiles(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACTLAB_CACHE_DIR", str(tmp_path))
    python("""
        import itertools, signal, threading
        sys.setswitchinterval(1e-5)
        def busy():
            for width, height in itertools.product(range(3, 128), repeat=2):
                tl.convert_layout(tl.max_pool(x[..., :height, :width], 2, threads=4), "NCHW", "NHWC")
        threading.Thread(target=busy, daemon=True).start()
        for turn in range(60):
            if not (child := os.fork()):
                signal.alarm(30)
                right = (tl.max_pool(x, 2, threads=4) == expected).all() and tl.sum_pool(x, 1 + turn % 5).min() >= 0
                os._exit(not (right and (tl.convert_layout(x, "NCHW", "NHWC") == x.transpose(0, 2, 3, 1)).all()))
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """)
