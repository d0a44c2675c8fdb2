"""Functions of whole matrices: powers, the exponential, pseudo-inverses and condition numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mycena.common.dispatch import as_tensor, composite
from mycena.ir.dtypes import widened
from mycena.ops import core, elementwise, reductions
from mycena.ops.core import converted, masked
from mycena.ops.elementwise.lifting import choose
from mycena.ops.host import on_host, scipy_linalg
from mycena.ops.indexing import tril
from mycena.ops.linalg.decompositions import svd
from mycena.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    floats,
    on_diagonal,
)
from mycena.ops.linalg.solving import inverse
from mycena.ops.parsing import integer
from mycena.ops.promotion import in_dtype, promoted

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["cond", "lstsq", "matrix_exp", "matrix_power", "pinv"]


def matrix_power(input: Tensor, n: int) -> Tensor:
    """Square matrices multiplied by themselves `n` times, or their inverses if `n` is negative."""
    n, checked = int(integer(n, "matrix_power", "n")), floats(input, "matrix_power", square=True)
    if n == 0:
        return core.copy(core.broadcast(converted(on_diagonal(input), input.dtype), shape=input.shape))
    result = base = inverse(checked) if n < 0 else core.copy(input)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@on_host(lambda matrix: [matrix])
def _matrix_exp(matrix: np.ndarray) -> np.ndarray:
    return scipy_linalg.expm(matrix)


@_matrix_exp.gradient
def _(g: Tensor, out: Tensor, matrix: Tensor) -> Tensor:
    # The derivative along `g` is a corner of the exponential of [[A, g], [0, A]]. It is linear in `g`,
    # which is scaled so that it does not decide how often the result is squared.
    size = reductions.amax(elementwise.abs(core.stop_gradient(g)), (-2, -1), True, initial=0)
    size, count, last = choose(size == 0, 1, size), matrix.shape[-1], matrix.ndim - 1
    top = core.concat(matrix.mT, g / size, axis=last)
    bottom = core.concat(core.full(value=0, dtype=g.dtype, shape=g.shape), matrix.mT, axis=last)
    return _matrix_exp(core.concat(top, bottom, axis=last - 1))[..., :count, count:] * size


def matrix_exp(input: Tensor) -> Tensor:
    """The exponentials of square matrices."""
    return _matrix_exp(floats(input, "matrix_exp", square=True))


@composite
def _pinv(matrix: Tensor, absolute: Tensor, relative: Tensor) -> Tensor:
    values, u, v = svd(converted(matrix, widened(matrix.dtype)))
    absolute, relative = map(as_column, in_dtype(values.dtype, absolute, relative))
    kept = values > core.maximum(absolute, relative * values[..., :1])
    return converted((v * as_row(masked(1 / values, kept))) @ adjoint(u), matrix.dtype)


@_pinv.gradient
@core.conjugating
def _(g: Tensor, out: Tensor, matrix: Tensor, *tolerances: Tensor) -> tuple[Tensor, None, None]:
    # That of `svd` would be NaN wherever singular values repeat, as for the identity.
    turned = adjoint(g)
    beside = (turned - matrix @ (out @ turned)) @ (out @ adjoint(out))
    above = (adjoint(out) @ out) @ (turned - (turned @ out) @ matrix)
    return beside + above - adjoint(out) @ g @ adjoint(out), None, None


def pinv(x: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Tensor:
    """The Moore-Penrose inverse. Singular values up to `atol`, or `rtol` times the greatest, count as zero.

    Of a `hermitian` matrix only the lower triangle is read.
    """
    matrix = floats(x, "pinv", square=hermitian)
    if hermitian:
        matrix = tril(matrix) + adjoint(tril(matrix, -1))
    if rtol is None:
        rtol = float(widened(matrix.dtype).float_info.eps) * int(max(matrix.shape[-2:]))
    return _pinv(matrix, 0.0 if atol is None else atol, rtol)


def lstsq(input: Tensor, A: Tensor) -> Tensor:
    """The shortest `y` that brings `input @ y` closest to `A`."""
    matrix, sides = promoted(floats(input, "lstsq"), as_tensor(A, "lstsq"))
    return pinv(matrix) @ sides


def cond(A: Tensor, p: Any = None) -> Tensor:
    """The norm of order `p` of each matrix, times that of its inverse. By default `p` is 2."""
    if p in (None, 2, -2):
        values = svd(floats(A, "cond"), compute_uv=False)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return reductions.matrix_norm(A, p) * reductions.matrix_norm(inverse(A), p)
