"""The tuning store: its format, and what it survives."""

import csv
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import tractlab as tl
from tests.tuned import POOL, SHAPE, own_store, python  # noqa: F401
from tractlab.core.errors import ArgumentError
from tractlab.device import store
from tractlab.device.registry import find_device
from tractlab.device.store import Entry, Key, StoreError, store_path

# Never change this text. Every later release must open it whole.
VERSION_1 = """
PRAGMA user_version = 1;
CREATE TABLE tunings (
    device TEXT NOT NULL, hardware TEXT NOT NULL, driver TEXT NOT NULL, source TEXT NOT NULL, task TEXT NOT NULL,
    knobs TEXT NOT NULL, kept_at TEXT NOT NULL, report TEXT NOT NULL,
    PRIMARY KEY (device, hardware, driver, source, task)
);
INSERT INTO tunings VALUES ('metal', 'Apple M3', 'macOS 15.1', '0123456789abcdef', 'fedcba9876543210',
    '{"strategy": "block", "threadgroup": [16, 8, 1], "vector": 4}', '2027-01-04T12:00:00+00:00',
    '{"name": "=HYPERLINK(1)", "work": "max pool 3x3", "shape": "1x8x9x9", "layout": "NCHW", "dtype": "float16",
      "nbytes": 4000, "clock": "device", "seconds": 1.5, "ending": "done", "best": 3,
      "yardsticks": {"tract": 0, "default": 1, "copy": 2},
      "trials": [
        {"knobs": {"strategy": "tract", "threadgroup": [9, 1, 1]}, "samples_us": [40],
         "status": "dropped", "verdict": "", "note": "", "found_s": 0.1},
        {"knobs": {"strategy": "block", "threadgroup": [32, 4, 1], "vector": 4}, "samples_us": [5, 6, 7],
         "status": "ok", "verdict": "slower", "note": "", "found_s": 0.2},
        {"knobs": {"strategy": "copy"}, "samples_us": [2], "status": "ok", "verdict": "", "note": "", "found_s": 0.3},
        {"knobs": {"strategy": "block", "threadgroup": [16, 8, 1], "vector": 4}, "samples_us": [3, 4, 5],
         "status": "ok", "verdict": "best", "note": "", "found_s": 0.4},
        {"knobs": {"strategy": "block", "threadgroup": [64, 64, 1]}, "samples_us": [],
         "status": "oversized", "verdict": "", "note": "too many threads", "found_s": 0.5}
      ]}');
"""
TASK = POOL.task(SHAPE)


def run_sql(path, script):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def keep_text(knobs):
    store.change(store_path(), [Entry(Key.of(find_device("cpu"), TASK), knobs, "", "{}")])


def is_default():
    cpu = find_device("cpu")
    return cpu.knobs(TASK) == cpu.default_knobs(TASK, {})


def test_a_version_1_store_opens_whole_without_its_gpu(tmp_path):
    kept = tl.tunings(run_sql(tmp_path / "theirs.sqlite", VERSION_1))
    (tuning,), row = kept, kept.table().iloc[0].to_dict()
    assert row == {
        "device": "metal",
        "hardware": "Apple M3",
        "driver": "macOS 15.1",
        "source": "0123456789abcdef",
        "name": "=HYPERLINK(1)",
        "work": "max pool 3x3",
        "shape": "1x8x9x9",
        "layout": "NCHW",
        "dtype": "float16",
        "knobs": "block, threadgroup 16x8x1, vector 4",
        "kept_at": "2027-01-04T12:00:00+00:00",
        "time_us": 4,
        "default_us": 6,
        "tract_us": 40,
        "copy_us": 2,
    }
    table = tuning.table()
    assert table.threadgroup.tolist() == [(16, 8, 1), (32, 4, 1), (9, 1, 1), (64, 64, 1)]
    assert table.status.tolist() == ["ok", "ok", "dropped", "oversized"] and table.note[3] == "too many threads"
    assert table.loc[0, ["low_us", "high_us", "gb_per_s"]].tolist() == pytest.approx([3, 5, 1])
    assert (tuning.speedup, tuning.seconds, tuning.ending, tuning.best.found_s) == (1.5, 1.5, "done", 0.4)
    tuning.keep()
    assert list(tl.tunings()) == [tuning]
    with closing(sqlite3.connect(store_path())) as ours, closing(sqlite3.connect(kept.path)) as theirs:
        for query in "PRAGMA user_version", "PRAGMA table_info(tunings)", "SELECT knobs FROM tunings":
            assert ours.execute(query).fetchall() == theirs.execute(query).fetchall()


def test_exports_keep_entries_whole_and_text_as_text(tmp_path):
    run_sql(store_path(), VERSION_1)
    (tuning,) = kept = tl.tunings()
    name = "MaxPool '<b>\"; DROP TABLE tunings; --,\n☃'"
    replace(tuning, key=tuning.key._replace(task="other"), about=tuning.about._replace(name=name)).keep()
    kept = tl.tunings()
    assert "<b>" not in kept._repr_html_() + kept[1]._repr_html_()
    kept.export(tmp_path / "out.sqlite")
    assert list(tl.tunings(tmp_path / "out.sqlite")) == list(kept)
    kept.export(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["name"] for row in csv.DictReader(file)} == {"'=HYPERLINK(1)", name}
    kept.clear(1)
    assert len(tl.tunings()) == 1
    for wrong in lambda: kept.export("out.xls"), lambda: kept[5], lambda: tl.tunings(tmp_path / "none.sqlite"):
        with pytest.raises(ArgumentError):
            wrong()


def test_with_no_store_a_call_makes_none_and_does_not_import_sqlite():
    code = (
        "import sys, numpy, tractlab; tractlab.max_pool(numpy.ones((1, 1, 4, 4)), 2); print('sqlite3' in sys.modules)"
    )
    assert python(code).communicate()[0] == "False\n" and not store_path().exists()


@pytest.mark.parametrize(
    "knobs", ['{"strategy": "gone"}', '{"gone": 1}', '{"rows": [[]]}', '{"threads": "x"}', '{"rows": 1e9}', "[1]", "{"]
)
def test_an_entry_that_no_longer_fits_breaks_nothing(knobs):
    keep_text('{"strategy": "direct"}')
    assert not is_default()
    keep_text(knobs)
    assert is_default() and POOL(np.ones(SHAPE, np.float32)).min() == 1
    assert tl.tunings().table().work.tolist() == ["damaged"]


@pytest.mark.parametrize("column", Key._fields)
def test_an_entry_serves_only_its_own_key(column):
    keep_text('{"strategy": "direct"}')
    run_sql(store_path(), f"UPDATE tunings SET {column} = 'another'")
    assert is_default()


@pytest.mark.parametrize("first", [is_default, tl.tunings, lambda: keep_text("{}")], ids=["call", "list", "keep"])
@pytest.mark.parametrize("damage", ["noise", "cut short", "another database"])
def test_an_unreadable_store_is_set_aside(damage, first):
    path = run_sql(store_path(), "CREATE TABLE notes (text)" if damage == "another database" else VERSION_1)
    data = {"noise": b"not a database" * 99, "cut short": path.read_bytes()[:5000]}.get(damage, path.read_bytes())
    path.write_bytes(data)
    with pytest.warns(tl.TractlabWarning, match="moved to"):
        first()
    assert [aside.read_bytes() for aside in path.parent.glob("*.unreadable-*")] == [data]
    keep_text('{"strategy": "direct"}')
    assert not is_default()


def test_a_newer_store_and_a_named_file_are_left_alone(tmp_path):
    data = run_sql(store_path(), VERSION_1.replace("user_version = 1", "user_version = 2")).read_bytes()
    with pytest.warns(tl.TractlabWarning, match="not kept.*upgrade tractlab"):
        tl.tune(POOL, SHAPE, device="cpu", budget=0.01)
    assert is_default() and store_path().read_bytes() == data
    (notes := tmp_path / "notes.sqlite").write_text("my notes " * 99)
    with pytest.raises(StoreError, match="not a readable tuning store"):
        tl.tunings(notes)
    assert notes.read_text() == "my notes " * 99


def test_two_processes_write_at_once():
    code = """
from tractlab.device.store import *
for i in range(25): change(store_path(), [Entry(Key("{}", "", "", "", str(i)), "", "", "")])"""
    writers = [python(code.format(name)) for name in "ab"]
    assert [writer.communicate() and writer.returncode for writer in writers] == [0, 0]
    assert len(store.read(store_path())) == 50


def test_a_kill_in_mid_write_loses_only_that_write():
    keep_text('{"strategy": "direct"}')
    size = store_path().stat().st_size
    # The second entry cannot be bound without the kill, by which time the first has spilled into the file.
    python("""
import os, sqlite3
from tractlab.device.store import *
sqlite3.register_adapter(set, lambda _: os.kill(os.getpid(), 9))
entries = [Entry(Key("", "", "", "", task), "", "", report) for task, report in (("a", "x" * 9**7), ("b", set()))]
change(store_path(), entries)""").communicate()
    assert store_path().stat().st_size > size
    assert not is_default() and len(store.read(store_path())) == 1
