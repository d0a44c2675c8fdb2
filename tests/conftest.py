import os
import signal
import tempfile

import pytest
from gpu.suite import WholeSuite

import mycena as ms
from mycena.ir.verifier import verify
from mycena.passes import pipeline

pipeline.observers.append(lambda name, graph: verify(graph))

# A shell starts background jobs with Ctrl-C ignored, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Set on import, since some tests compile while they are collected. Child processes inherit it.
_cache_home = tempfile.TemporaryDirectory(prefix="mycena-tests-", ignore_cleanup_errors=True)
os.environ["XDG_CACHE_HOME"] = _cache_home.name
os.environ.pop("MS_COMPILER_CACHE_PATH", None)


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=("emulated", "real"), help="run every test with a GPU selected")
    parser.addoption("--ptxas", action="store_true", help="with --gpu=emulated, assemble every kernel made")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: concerns the CPU itself, so --gpu leaves it out")
    if choice := config.getoption("--gpu"):
        config.pluginmanager.register(WholeSuite(choice, config.getoption("--ptxas")))


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    """A decorator that leaves a function alone, or compiles it whole."""
    return ms.jit(fullgraph=True) if request.param == "jit" else lambda function: function


@pytest.fixture(autouse=True)
def _eager_by_default():
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)
