import pytest

import mycena as ms
from mycena.ir.verifier import verify
from mycena.passes import pipeline

pipeline.observers.append(lambda name, graph: verify(graph))


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    """A decorator that leaves a function alone, or compiles it whole."""
    return ms.jit(fullgraph=True) if request.param == "jit" else lambda function: function


@pytest.fixture(autouse=True)
def _eager_by_default():
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)
