from autodiff.checks import assert_close, sample

import mycena as ms
from mycena import ops

x = sample(6)


def piecewise(x):
    if x > 1:
        return ops.sqrt(x - 1)
    while x < 3:
        x = x * 2
    return x * x


def one_by_one(function):
    return ops.stack([function(each) for each in x])


def test_python_control_flow_on_a_batch():
    assert_close(ms.jit(ms.vmap(piecewise), fullgraph=True)(x), one_by_one(piecewise))
    assert_close(ms.jit(ms.grad(ms.vmap(piecewise)), fullgraph=True)(x), one_by_one(ms.grad(piecewise)))
