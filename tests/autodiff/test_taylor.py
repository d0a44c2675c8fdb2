import numpy as np
import pytest

from mycena import Tensor, ops

X = np.array([0.5, -1.0], np.float32)


def test_jet_follows_the_chain_rule():
    first, second, third = series = np.array([[2, 1], [3, -1], [1, 5]], np.float32)
    value, derivatives = ops.jet(ops.exp, Tensor(X), Tensor(series))
    np.testing.assert_allclose(value, np.exp(X), 1e-6)
    wanted = [first, first**2 + second, first**3 + 3 * first * second + third] * np.exp(X)
    np.testing.assert_allclose(derivatives, wanted, 1e-5, 1e-6)


def test_derivative(mode):
    values, seconds = mode(lambda x: ops.derivative(lambda x, y: (x * y, ops.sin(x)), (x, x), 2))(Tensor(X))
    np.testing.assert_allclose([*values, *seconds], [X * X, np.sin(X), [2, 2], -np.sin(X)], 1e-6)
    with pytest.raises(ValueError, match="positive"):
        ops.derivative(ops.exp, Tensor(X), 0)


def test_linearize_serves_many_directions():
    x = Tensor(X)
    value, push_forward = ops.linearize(lambda x, y: x * x * y, (x, Tensor(X + 1)))
    x.zero_()
    np.testing.assert_allclose(value, X * X * (X + 1))
    np.testing.assert_allclose(push_forward((ops.ones(2), ops.zeros(2))), 2 * X * (X + 1))
    np.testing.assert_allclose(push_forward((ops.zeros(2), ops.ones(2))), X * X)
