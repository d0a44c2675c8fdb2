"""Tables of expressions, each checked against the same or another expression in NumPy."""

import numpy as np
import pytest
from ops.harness import normal, uniform

import mycena as ms

INPUTS = {
    "v": normal(5).astype(np.float32),
    "w": normal(3, seed=1).astype(np.float32),
    "p": uniform(0.1, 0.9, 5).astype(np.float32),
    "m": normal(3, 4).astype(np.float32),
    "n": normal(4, 3, seed=2).astype(np.float32),
    "s": (np.eye(3) * 3 + np.ones((3, 3)) * [1, 0.5, 0.25] * [[1], [0.5], [0.25]]).astype(np.float32),
    "b": normal(2, 3, 4).astype(np.float32),
    "z": (normal(2, 4) + 1j * normal(2, 4, seed=1)).astype(np.complex64),
    "i": np.array([3, 0, 7, 3, 1], np.int32),
    "j": np.array([2, 0, 2], np.int32),
    "gaps": np.array([[1, np.nan, 4], [np.nan, np.nan, np.nan], [2, 3, np.nan]], np.float32),
}


def rows(table):
    """Parametrises a test by `ours` and `theirs`, from rows of "ours <> theirs" or of one for both."""
    lines = [row.strip() for line in table.splitlines() for row in line.split(";") if row.strip()]
    pairs = [(line.partition(" <> ")[0], line.rpartition(" <> ")[2]) for line in lines]
    return pytest.mark.parametrize(("ours", "theirs"), pairs, ids=[ours for ours, _ in pairs])


def ours_evaluated(expression, **names):
    return eval(expression, {"ms": ms, **{name: ms.Tensor(x) for name, x in INPUTS.items()}, **names})


def theirs_evaluated(expression):
    with np.errstate(all="ignore"):
        return eval(expression, {"np": np, **{name: x.copy() for name, x in INPUTS.items()}})


def assert_agree(actual, wanted):
    if isinstance(actual, tuple | list):
        for pair in zip(actual, wanted, strict=True):
            assert_agree(*pair)
        return
    actual, wanted = np.asarray(actual), np.asarray(wanted)
    assert actual.shape == wanted.shape
    np.testing.assert_allclose(actual, wanted, rtol=2e-5, atol=1e-5)
