import pytest

from tractlab.device.registry import find_device


@pytest.fixture(scope="session")
def gpu(device):
    """Each device that runs the kernels in kernels/."""
    if device == "cpu":
        pytest.skip("the CPU has its own kernels")
    return find_device(device)
