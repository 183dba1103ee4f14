"""One suite, parametrised by device. TRACTLAB_TEST_DEVICES narrows it, as in `cpu,cuda`."""

import os
from pathlib import Path

import pytest

from tests.metal import standin
from tractlab.core.errors import DeviceError
from tractlab.device.registry import find_device

DEVICES = os.environ.get("TRACTLAB_TEST_DEVICES", "cpu,opencl,cuda,metal,metalcompute").split(",")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    standin.offer(item)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch a person's own kernel cache or tuning results."""
    os.environ["TRACTLAB_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    """The name of each device that is present."""
    try:
        find_device(request.param)
    except DeviceError as error:
        if "TRACTLAB_TEST_DEVICES" in os.environ:
            raise
        pytest.skip(str(error))
    return request.param


@pytest.fixture(scope="session")
def models():
    """A folder of models by other people."""
    if "TRACTLAB_TEST_MODELS" not in os.environ:
        pytest.skip("TRACTLAB_TEST_MODELS does not name a folder of models")
    return Path(os.environ["TRACTLAB_TEST_MODELS"])
