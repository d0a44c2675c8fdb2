import numpy as np
import pytest
from autodiff.checks import assert_close, numerical_jacobian, sample

import mycena as ms
from mycena import ops

x, y = sample(2, 3), sample(3)


def two(x, y):
    return ops.softmax(x * y), ops.tanh(x @ y)


def expected_blocks():
    return tuple(
        (
            numerical_jacobian(lambda x, i=i: two(x, y)[i], x),
            numerical_jacobian(lambda y, i=i: two(x, y)[i], y),
        )
        for i in range(2)
    )


@pytest.mark.parametrize("jacobian", [ms.jacrev, ms.jacfwd])
def test_jacobians(mode, jacobian):
    blocks = expected_blocks()
    assert_close(mode(jacobian(two, (0, 1)))(x, y), blocks)
    assert_close(mode(jacobian(two, 1, has_aux=True))(x, y), (blocks[0][1], two(x, y)[1]))


@pytest.mark.parametrize(("outer", "inner"), [(ms.jacfwd, ms.jacrev), (ms.jacrev, ms.jacfwd)])
def test_hessian(mode, outer, inner):
    hessian = mode(outer(inner(lambda y: (y * y).sum() ** 2)))(y)
    assert_close(hessian, 8 * np.outer(y, y) + 4 * (y * y).sum().item() * np.eye(3))


def test_jacobian_of_a_compiled_function():
    assert_close(ms.jacfwd(ms.jit(two, fullgraph=True), (0, 1))(x, y), expected_blocks())


def test_jvp(mode):
    u, v = sample(2, 3, seed=1), sample(3, seed=1)
    tangents = tuple(np.tensordot(by_x, u, 2) + by_y @ v.asnumpy() for by_x, by_y in expected_blocks())
    assert_close(mode(lambda x, y: ms.jvp(two, (x, y), (u, v)))(x, y), (two(x, y), tangents))
    with_aux = mode(lambda y: ms.jvp(lambda y: (y * y, y + 1), y, v, has_aux=True))(y)
    assert_close(with_aux, (y * y, 2 * y * v, y + 1))


def test_jvp_nests(mode):
    def derivative(function):
        return lambda y: ms.jvp(function, y, ops.ones_like(y))[1]

    assert_close(mode(derivative(derivative(ms.grad(ops.sin))))(y), -ops.cos(y))


def test_vjp(mode):
    w = ms.Parameter(sample(3, seed=2))

    def function(y):
        value, pull_back, aux = ms.vjp(lambda y: (y * y * w, y + 1), y, weights=[w], has_aux=True)
        return value, pull_back(y), pull_back(y * 2)[0], aux

    assert_close(mode(function)(y), (y * y * w, ((2 * y * y * w,), (y**3,)), (4 * y * y * w,), y + 1))
    assert_close(mode(ms.grad(lambda y: ms.vjp(ops.sin, y)[1](y)))(y), ops.cos(y) - y * ops.sin(y))


def test_vjp_is_unaffected_by_later_writes(mode):
    argument = y.copy()
    value, pull_back = ms.vjp(lambda y: ops.exp(y * y * 0.5), argument)
    argument.add_(1)
    value.mul_(0)
    for _ in range(2):
        assert_close(mode(pull_back)(y), (y * y * ops.exp(y * y * 0.5),))


def test_a_vjp_function_cannot_leave_a_graph():
    with pytest.warns(UserWarning, match="runs eagerly"):
        _, pull_back = ms.jit(lambda y: ms.vjp(ops.sin, y))(y)
    assert_close(pull_back(y), (y * ops.cos(y),))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ms.vjp(two, x, y)[1](x), ValueError, "each of 2"),
        (lambda: ms.vjp(ops.sin, y)[1]("y"), TypeError, "Tensor"),
        (lambda: ms.jvp(ops.sin, y, x), ValueError, "shape"),
        (lambda: ms.jacrev(ops.sin, None)(y), ValueError, "None"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
