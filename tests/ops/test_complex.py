"""Complex numbers and Fourier transforms: values against NumPy, and gradients against its differences."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
from ops.harness import normal, tensor

import mycena as ms
from mycena import ops
from mycena.ops.linalg.decompositions import eigh


def complex_normal(*shape, seed=0):
    return normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 100)


Z, W = complex_normal(3, 3), complex_normal(3, 3, seed=1)
UNARY = (
    "exp expm1 log log1p log2 sqrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
)


def check(function, reference, x=Z):
    """A gradient is the slope along the real axis, plus i times that along the imaginary one."""
    wanted = reference(x)
    result = function(tensor(x)).asnumpy()
    assert result.dtype == wanted.dtype
    np.testing.assert_allclose(result, wanted, 1e-11, 1e-12)
    weights = complex_normal(*wanted.shape, seed=5)
    direction = complex_normal(*x.shape, seed=6) if np.iscomplexobj(x) else normal(*x.shape, seed=6)
    gradient = ms.grad(lambda x: ops.real(function(x) * tensor(weights)))(tensor(x)).asnumpy()
    ahead, behind = ((reference(x + step * direction) * weights).real.sum() for step in (1e-6, -1e-6))
    assert gradient.dtype == x.dtype
    assert np.vdot(gradient, direction).real == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("name", [*UNARY.split(), "abs", "angle", "conj", "imag", "sign", "square", "var"])
def test_functions(name):
    check(getattr(ops, name), getattr(np, name))


def test_branch_cuts_follow_the_sign_of_zero():
    x = np.array([complex(real, imag) for real in (-2, -0.5, 0, 2) for imag in (0.0, -0.0)], np.complex64)
    for name in "sqrt", "arcsin", "arccos", "arccosh":
        np.testing.assert_allclose(
            getattr(ops, name)(tensor(x)), getattr(np, name)(x), 1e-5, 1e-6, err_msg=name
        )


EXPRESSIONS = {
    "arithmetic": lambda z, w: (2j - z) / (w * z + 1.5) + z**w - z**2.5,
    "products": lambda z, w: (z @ w).mean(0) * z.sum() + z.prod(1),
    "movement": lambda z, w: z.T[::-1, 1:].reshape(6)[[0, 0, 5]] * z[2],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.parametrize(
    "wrapper", [lambda function: function, ms.jit(fullgraph=True)], ids=["eager", "compiled"]
)
def test_expressions(name, wrapper):
    expression, w = EXPRESSIONS[name], tensor(W)
    check(wrapper(lambda z: expression(z, w)), lambda z: expression(z, W))


def phaseless(values, vectors):
    return abs(vectors) * values


MATRICES = {
    "cumsum": (lambda z: ops.cumsum(z, 0), lambda z: z.cumsum(0)),
    "inverse": (ops.inverse, np.linalg.inv),
    "det": (ops.det, np.linalg.det),
    "logdet": (ops.logdet, lambda z: np.log(np.linalg.det(z))),
    "exp": (ops.matrix_exp, scipy.linalg.expm),
    "pinv": (lambda z: ops.pinv(z[:2]), lambda z: np.linalg.pinv(z[:2])),
    "cholesky": (lambda z: ops.cholesky(z @ ops.adjoint(z)), lambda z: np.linalg.cholesky(z @ z.conj().T)),
    "qr": (lambda z: ops.add(*ops.qr(z)), lambda z: np.add(*np.linalg.qr(z))),
    "svd": (lambda z: ops.svd(z)[1] @ ops.adjoint(ops.svd(z)[2]), lambda z: scipy.linalg.polar(z)[0]),
    "eigh": (
        lambda z: phaseless(*eigh(z + ops.adjoint(z))),
        lambda z: phaseless(*np.linalg.eigh(z + z.conj().T)),
    ),
    "norm": (lambda z: ops.norm(z) + ops.norm(z, 1), lambda z: np.linalg.norm(z) + np.linalg.norm(z, 1)),
}


@pytest.mark.parametrize("name", MATRICES)
def test_matrices(name):
    check(*MATRICES[name])


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_transforms(kind):
    x = normal(3, 6) if kind in ("rfft", "ihfft") else complex_normal(3, 6)
    for name, arguments in (kind, ()), (f"{kind}n", ((5, 4), (1, 0), "forward")), (kind, (7, -1, "ortho")):
        check(
            lambda x: getattr(ops, name)(x, *arguments),  # noqa: B023
            lambda x: getattr(scipy.fft, name)(x, *arguments),  # noqa: B023
            x,
        )


def test_rfft_keeps_an_imaginary_part():
    np.testing.assert_allclose(ops.rfft(tensor(Z)), np.fft.fft(Z)[:, :2])


def test_frequencies_and_windows():
    np.testing.assert_allclose(ops.fftshift(ops.fftfreq(5, 0.1)), [-4, -2, 0, 2, 4])
    np.testing.assert_allclose(ops.ifftshift(ops.rfftfreq(4)), [0.25, 0.5, 0])
    np.testing.assert_allclose(ops.hann_window(4), [0, 0.5, 1, 0.5])
    np.testing.assert_allclose(ops.hamming_window(5, False), np.hamming(5), 1e-6)


def test_stft():
    def reference(x):
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, 4, "reflect"), 8)[::3]
        return np.fft.rfft(frames * np.pad(np.hanning(6)[:5], (1, 2))).T

    window = ops.hann_window(5)
    check(lambda x: ops.stft(x, 8, 3, 5, window, return_complex=True), reference, normal(20))
    assert ops.stft(tensor(normal(2, 20)), 8, pad_mode="SYMMETRIC").shape == (2, 5, 11, 2)


def test_loops_branches_host_calls_and_writes_in_compiled_code():
    state = ms.Parameter(tensor(W))

    def orbit(z):
        while ops.abs(z).max() < 50:
            z = z * z + 1j if ops.real(z).sum() > 0 else ops.fft(z)
        return z

    def reference(z):
        while abs(z).max() < 50:
            z = z * z + 1j if z.real.sum() > 0 else np.fft.fft(z)
        return z

    check(ms.jit(orbit, fullgraph=True), reference)
    ms.jit(lambda z: ops.assign_add(state, z), fullgraph=True)(tensor(Z).T)
    np.testing.assert_array_equal(state, W + Z.T)


def test_vmap():
    result = ms.vmap(lambda z: ops.abs(ops.fft(z * 1j)), in_axes=1)(tensor(Z))
    np.testing.assert_allclose(result, abs(np.fft.fft(Z.T)))


def test_dtypes():
    single, z = tensor([3, 4], np.float32), tensor([1 + 2j, 0], np.complex64)
    results = (
        single * 1j,
        single.double() * 1j,
        z * 2.0,
        z + single.double(),
        ops.abs(z),
        ops.polar(single, single),
    )
    assert [str(each.dtype) for each in results] == [
        "Complex64", "Complex128", "Complex64", "Complex128", "Float32", "Complex64",
    ]  # fmt: skip
    assert (z.astype(ms.int32).tolist(), z.bool().tolist(), (z == 0j).tolist()) == (
        [1, 0],
        [True, False],
        [False, True],
    )


@pytest.mark.parametrize("name", ["floor", "relu", "amax", "sort", "lgamma", "erf", "softmax", "argmax"])
def test_what_needs_an_order_is_refused(name):
    with pytest.raises(TypeError, match=r"(?i)complex"):
        getattr(ops, name)(tensor(Z))
