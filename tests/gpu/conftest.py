import pytest
from gpu.suite import emulated, selected

from mycena.runtime import placement


@pytest.fixture
def gpu(request):
    """The GPU, selected: a real one under `--gpu real`, and otherwise the emulator."""
    with selected(placement.gpu(0) if request.config.getoption("--gpu") == "real" else emulated()) as device:
        yield device


@pytest.fixture
def emulator():
    """The emulator's driver, selected, with its counts at zero."""
    with selected(emulated()) as device:
        device.driver.counts.clear()
        yield device.driver
