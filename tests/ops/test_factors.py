"""Packed factorisations, and the gradients that records leave out."""

import numpy as np
import pytest
from ops.harness import normal, tensor, uniform
from scipy import special

import mycena as ms
from mycena import ops
from mycena.ops.linalg.packed import lu_factor


@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 5)])
def test_packed_factors_multiply_back(shape):
    x = tensor(normal(*shape))
    permutation, lower, upper = ops.lu_unpack(*lu_factor(x))
    np.testing.assert_allclose(permutation @ lower @ upper, x, atol=1e-12)
    packed, scales = ops.geqrf(x)
    count = scales.shape[-1]
    q, r = ops.orgqr(packed[..., :count], scales), ops.triu(packed[..., :count, :])
    np.testing.assert_allclose(q @ r, x, atol=1e-12)


def test_a_repeated_factorisation_is_done_once(monkeypatch):
    calls, inverse = [], np.linalg.inv
    monkeypatch.setattr(np.linalg, "inv", lambda x: calls.append(x) or inverse(x))
    ms.jit(lambda x: (ops.inverse(x * 2), ops.inverse(x) + ops.inverse(x))[1], fullgraph=True)(ops.eye(3))
    assert len(calls) == 1


@pytest.mark.parametrize(
    "function",
    [ops.geqrf, lambda x: ops.svd(x, True), lambda x: ops.qr(x, "complete"), lambda x: ops.igamma(x, 1.0)],
)
def test_a_gradient_that_does_not_exist_is_an_error(function):
    with pytest.raises(NotImplementedError, match="gradient"):
        ms.grad(function)(tensor(uniform(1, 2, 3, 2)))


@pytest.mark.parametrize("name", "i0 i0e i1 j0 j1 k0 k0e k1 k1e y0 y1".split())  # noqa: SIM905
def test_bessel_slopes(name):
    x, reference = uniform(0.3, 4, 5), getattr(special, name)
    slopes = ms.grad(getattr(ops, f"bessel_{name}"))(tensor(x))
    np.testing.assert_allclose(slopes, (reference(x + 1e-6) - reference(x - 1e-6)) / 2e-6, 1e-6)


def test_large_operands_give_what_small_ones_do():
    """They take another way, through SciPy."""
    x = normal(192, 192) + 1j * normal(192, 192, seed=1)
    definite = x @ x.conj().T + np.eye(192)
    np.testing.assert_allclose(
        ops.cholesky(tensor(np.tril(definite))), np.linalg.cholesky(definite), atol=1e-9
    )
    np.testing.assert_allclose(ops.qr(tensor(x[1:]))[1], np.linalg.qr(x[1:])[1], atol=1e-9)
    np.testing.assert_allclose(ops.matrix_solve(tensor(x), tensor(x)), np.eye(192), atol=1e-9)
    with pytest.raises(ValueError, match="ingular"):
        ops.inverse(tensor(x * 0))
    np.testing.assert_allclose(ops.svd(tensor(x))[0], np.linalg.svdvals(x), atol=1e-9)
    np.testing.assert_allclose(ops.inverse(tensor(x)), np.linalg.inv(x), atol=1e-9)
    np.testing.assert_allclose(
        ops.irfft2(tensor(x), (192, 383), norm="ortho"), np.fft.irfft2(x, (192, 383), norm="ortho"), atol=1e-9
    )


def test_a_rule_is_told_which_gradients_are_needed_under_vmap():
    x = uniform(1, 2, 2, 3)
    np.testing.assert_allclose(ms.grad(ms.vmap(lambda row: ops.igamma(1.0, row)))(tensor(x)), np.exp(-x))
