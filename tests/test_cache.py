"""The caches of compiled code."""

import gc
import os
import weakref

import pytest

from tractlab.device.cache import DiskCache, MemoryCache
from tractlab.device.check import fault
from tractlab.device.cpu import jit
from tractlab.device.cpu.family import Design
from tractlab.device.cpu.target import host
from tractlab.device.registry import find_device
from tractlab.ops.poolspec import PoolSpec

TASK = PoolSpec("max", 2).task((1, 3, 6, 10))


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACTLAB_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "MEMORY", MemoryCache(1))


def test_memory_keeps_the_most_recently_used():
    cache, made = MemoryCache(2), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key))
    assert made == list("abcb")


def test_disk_drops_the_least_recently_used():
    cache = DiskCache("test", 4000)
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(cache.folder / key, (age, age))
    cache.read("a")
    cache.write("d", bytes(1000))
    assert sorted(os.listdir(cache.folder)) == ["a", "c", "d"]


def test_a_folder_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "cpu").write_text("a file in the folder's place")
    assert fault(find_device("cpu"), TASK) is None


def test_a_warm_disk_writes_no_code(monkeypatch):
    find_device("cpu").compile(TASK)
    jit.MEMORY.clear()
    monkeypatch.setattr(Design, "source", lambda *_: pytest.fail("code was generated again"))
    assert fault(find_device("cpu"), TASK) is None


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"??" + data[101:]]
)
def test_a_damaged_entry_is_rebuilt(damage):
    find_device("cpu").compile(TASK)
    (entry,) = jit.DISK.folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    jit.MEMORY.clear()
    assert fault(find_device("cpu"), TASK) is None
    assert entry.read_bytes() == whole


def test_code_lives_as_long_as_its_cache_entry_or_its_kernel():
    kernel = find_device("cpu").compile(TASK)
    code = weakref.ref(kernel.owned[0])
    find_device("cpu").compile(PoolSpec("sum", 2).task((1, 3, 6, 10)))
    assert code()
    del kernel
    gc.collect()
    assert not code()


def test_an_interrupted_compilation_leaves_nothing_for_the_collector():
    with pytest.raises(KeyboardInterrupt), jit._optimised("", host()) as module:
        raise KeyboardInterrupt
    assert module.closed
