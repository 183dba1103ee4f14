"""The self-tests and the doctor, through real subprocesses, over stand-ins that are sound or have been broken."""

import subprocess
import warnings

import numpy as np
import pytest

import tractlab as tl
from tests.metal import standin
from tractlab import doctor
from tractlab.core.errors import DeviceError
from tractlab.device import registry, selftest
from tractlab.tasks.examples import examples
from tractlab.testing import graph_model, node

pytestmark = standin.needed

REWRITE = """
from tests.metal import host
class Device(Device):
    def kernel(self, source):
        return super().kernel(source.replace({!r}, {!r}))
"""
BREAKAGES = {
    "wrong values": (REWRITE.format("high >= 0 ? high : low", "high"), "elements differ"),
    "lost NaN": (REWRITE.format("most_negative > 0xff800000u ?", "high > 0x7f800000 ? low : 0 ?"), "expected nan"),
    "fixed size": (REWRITE.format("[[max_total_threads_per_threadgroup(", "kernel void //"), "of 1024 threads"),
    "no barrier": (REWRITE.format("    BARRIER();", ""), "elements differ"),
    "compiler": (REWRITE.format("metal::precise::divide", "metal::precise::split"), "no member named 'split'"),
    "crash": ("import os\nclass Device(Device):\n    kernel = lambda *_: os.abort()", "SIGABRT"),
}


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """A new machine whose only GPU libraries are the stand-ins. Call it with code that alters metalcompute."""
    monkeypatch.setenv("TRACTLAB_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(registry, "_opened", {"cuda": DeviceError("absent"), "opencl": DeviceError("absent")})

    def alter(code):
        (tmp_path / "metalcompute.py").write_text(f"from tests.metal.libraries.metalcompute import *\n{code}")
        registry._opened["metal"] = DeviceError("absent")

    with standin.installed(tmp_path):
        yield alter


@pytest.fixture
def children(monkeypatch):
    """The last two arguments of each self-test that is started."""
    started, run = [], subprocess.run

    def spy(command, **options):
        if "tractlab.device.trial" in command:
            started.append(tuple(command[-2:]))
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", spy)
    return started


def test_a_mac_prefers_metal_and_tests_it_once_per_version(mac, children, monkeypatch):
    assert registry.find_device("gpu").name == registry.find_device("auto").name == "metal"
    del registry._opened["metal"]
    assert registry.find_device("metal").kind == "gpu"
    assert children == [("metal", "driver")]
    del registry._opened["metal"]
    monkeypatch.setattr("platform.mac_ver", lambda: ("99.0", (), "arm64"))
    registry.find_device("metal")
    assert len(children) == 2


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_driver_is_unavailable_and_says_why(mac, children, breakage):
    code, words = BREAKAGES[breakage]
    mac(code)
    for _ in range(2):
        with pytest.raises(DeviceError, match=words):
            registry.find_device("metalcompute")
        assert words in tl.devices().set_index("name").reason["metalcompute"]
        del registry._opened["metalcompute"]
    assert len(children) == 1


def test_auto_moves_on_with_one_warning(mac):
    mac(BREAKAGES["compiler"][0])
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [registry.find_device("auto").name for _ in range(3)] == ["cpu"] * 3
    assert ["self-test" in str(warning.message) for warning in caught] == [True]


def test_two_failed_drivers_share_one_warning(mac):
    registry._opened.update({api: selftest.SelfTestError(f"{api} failed") for api in standin.NAMES})
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [registry.find_device("auto").name for _ in range(2)] == ["cpu"] * 2
    assert [str(warning.message) for warning in caught] == ["metal failed\nmetalcompute failed"]


def test_a_test_that_ran_out_of_time_is_not_remembered(mac, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(selftest, "TIME_LIMIT", 0.001)
        with pytest.raises(DeviceError, match="did not finish"):
            registry.find_device("metalcompute")
    del registry._opened["metalcompute"]
    assert registry.find_device("metalcompute").name == "metalcompute"


BAD_POOL = REWRITE.format("return MAXIMUM(a, b);", "return a;")
BAD_SOFTMAX = REWRITE.format("values[v] - largest[v] - sums[v]", "values[v]")


def test_a_family_is_tested_once_and_only_a_broken_one_is_kept_off(mac, children):
    mac(BAD_SOFTMAX)
    device, tasks = registry.find_device("auto"), examples()
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert all("softmax kernels failed" in selftest.family_fault(device, task) for task in tasks["softmax"])
        assert not any(selftest.family_fault(device, task) for task in tasks["copy"])
    assert len(caught) == 1
    assert selftest.family_fault(registry.find_device("cpu"), tasks["softmax"][0]) is None
    assert [family for _, family in children] == ["driver", "softmax", "copy"]


def test_auto_runs_a_broken_family_on_the_cpu_and_the_rest_on_metal(mac):
    mac(BAD_SOFTMAX + "\n" + BAD_POOL)
    x = np.random.default_rng(0).standard_normal((1, 4, 8, 8), np.float32)
    model = graph_model([node("Exp", "x", "e"), node("LogSoftmax", "e", "y")], {"x": x})
    with pytest.warns(tl.TractlabWarning, match="softmax kernels"):
        steps = model.compile().table().set_index("op")
    assert (steps.device["Exp"], steps.device["LogSoftmax"]) == ("metalcompute", "cpu")
    assert "self-test" in steps.reason["LogSoftmax"]
    with pytest.warns(tl.TractlabWarning, match="pool kernels"):
        np.testing.assert_array_equal(tl.max_pool(x, 2, device="auto"), x.reshape(1, 4, 4, 2, 4, 2).max((3, 5)))


def test_the_doctor_names_a_broken_family(mac, monkeypatch, capsys):
    mac(BAD_SOFTMAX)
    monkeypatch.setattr(doctor, "examples", lambda: dict.fromkeys(["copy", "softmax"]))
    assert doctor.main() == 1
    report = capsys.readouterr().out
    for words in (
        "kernels passed: driver 2, copy",
        "FAILED softmax: 1 of 2",
        "elements differ",
        "FAILED: metalcompute.",
    ):
        assert words in report


@pytest.mark.filterwarnings("ignore:.*self-test")
def test_the_doctor_fails_for_a_broken_driver_and_tries_it_afresh(mac, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "examples", lambda: {"copy": None})
    mac(BREAKAGES["crash"][0])
    assert doctor.main() == 1
    assert "SIGABRT" in capsys.readouterr().out
    mac("")
    del registry._opened["metalcompute"]
    assert doctor.main() == 0
    assert capsys.readouterr().out.endswith('"auto" is metalcompute. All passed.\n')
