import numpy as np

import mycena as ms
from mycena.common.trees import leaves, map_leaves


def sample(*shape, seed=0):
    return ms.Tensor(np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape))


def assert_close(actual, expected, tolerance=1e-6):
    """The same nesting, shapes and values."""
    assert map_leaves(np.shape, _arrays(actual)) == map_leaves(np.shape, _arrays(expected))
    for found, wanted in zip(leaves(_arrays(actual)), leaves(_arrays(expected))):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


def _arrays(tree):
    return map_leaves(lambda leaf: leaf.asnumpy() if isinstance(leaf, ms.Tensor) else leaf, tree)


def numerical_jacobian(function, x, step=1e-6):
    """Central differences, with the output's axes first."""
    steps = np.eye(x.size).reshape(x.size, *x.shape) * step
    values = [
        [function(ms.Tensor(x.asnumpy() + sign * each)).asnumpy() for each in steps] for sign in (1, -1)
    ]
    columns = (np.array(values[0]) - np.array(values[1])) / (2 * step)
    return np.moveaxis(columns, 0, -1).reshape(*columns.shape[1:], *x.shape)


def numerical_gradient(function, x):
    return numerical_jacobian(lambda x: function(x).sum(), x)
