"""Factorisations as LAPACK packs them: LU with its pivots, and QR as Householder reflections."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena.common.dispatch import composite
from mycena.ir.dtypes import DType, int32, int64
from mycena.ir.graph import TensorType
from mycena.ops import core
from mycena.ops.core import converted, masked
from mycena.ops.creation import positions_along
from mycena.ops.elementwise.lifting import choose
from mycena.ops.host import on_host, scipy_linalg
from mycena.ops.indexing import gather_elements, tril, triu
from mycena.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    floats,
    on_diagonal,
    system,
    without_gradient,
)
from mycena.ops.linalg.solving import solve_triangular
from mycena.ops.promotion import promoted
from mycena.primitives.base import require

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["geqrf", "lu_solve", "lu_unpack", "orgqr", "ormqr"]


def _with_vector(dtype: DType | None) -> Callable[[TensorType], list[TensorType]]:
    return lambda matrix: [
        matrix,
        TensorType(dtype or matrix.dtype, (*matrix.shape[:-2], min(matrix.shape[-2:]))),
    ]


@without_gradient
@on_host(_with_vector(int32))
def _lu_factor(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    packed, pivots = np.empty_like(matrix), np.empty((*matrix.shape[:-2], min(matrix.shape[-2:])), np.int32)
    factorise = scipy_linalg.get_lapack_funcs("getrf", [matrix])
    for at in np.ndindex(matrix.shape[:-2]) if matrix.size else ():
        packed[at], pivots[at], _ = factorise(matrix[at])
    return packed, pivots + 1


def lu_factor(A: Tensor) -> tuple[Tensor, Tensor]:
    """`L` and `U` in one matrix, and the row, counted from one, that each in turn was exchanged with."""
    return _lu_factor(floats(A, "lu_factor"))


@on_host(lambda pivots, *, count: [TensorType(int64, (*pivots.shape[:-1], count))])
def _pivots(pivots: np.ndarray, *, count: int) -> np.ndarray:
    """Which of the original rows each row is after the exchanges."""
    if pivots.dtype.kind not in "iu" or pivots.shape[-1] > count or ((pivots < 1) | (pivots > count)).any():
        raise ValueError(f"there must be at most {count} pivots, each an integer from 1 to {count}.")
    exchanges = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]).astype(np.int64) - 1
    rows, each = np.tile(np.arange(count), (len(exchanges), 1)), np.arange(len(exchanges))
    for row, others in enumerate(exchanges.T):
        rows[each, others], rows[:, row] = rows[:, row].copy(), rows[each, others]
    return rows.reshape(*pivots.shape[:-1], count)


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Any, Any, Any]:
    """`P`, `L` and `U`, whose product is the matrix that was factorised. Those not asked for are None."""
    packed = floats(LU_data, "lu_unpack")
    rows, count = packed.shape[-2], min(packed.shape[-2:])
    permutation = lower = upper = None
    if unpack_pivots:
        permutation = converted(
            positions_along(0, rows, 2) == as_row(_pivots(LU_pivots, count=rows)), packed.dtype
        )
    if unpack_data:
        lower, upper = choose(on_diagonal(packed), 1, tril(packed))[..., :count], triu(packed[..., :count, :])
    return permutation, lower, upper


def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`matrix_solve` for the right-hand sides `b`, given the matrix's packed LU factors."""
    packed, sides = system(LU_data, b, "lu_solve")
    rows = as_column(_pivots(LU_pivots, count=packed.shape[-1]))
    sides = gather_elements(sides, -2, core.broadcast(rows, shape=sides.shape))
    return solve_triangular(packed, solve_triangular(packed, sides, False, unit_diagonal=True), True)


@without_gradient
@on_host(_with_vector(None))
def _geqrf(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    transposed, scales = np.linalg.qr(matrix, "raw")
    return transposed.mT, scales


def geqrf(input: Tensor) -> tuple[Tensor, Tensor]:
    """`R` of a QR factorisation, with the vectors of the reflections in `Q` below it; and their scales."""
    return _geqrf(floats(input, "geqrf"))


@composite
def _reflected(packed: Tensor, scales: Tensor, x: Tensor, *, inverse: bool) -> Tensor:
    """`Q @ x` or its inverse's, with all the reflections gathered into `I - V @ T @ adjoint(V)`."""
    fits = scales.ndim and scales.shape[-1] <= min(packed.shape[-2:]) and x.shape[-2] == packed.shape[-2]
    require(
        fits, "reflections {} with scales {} cannot be applied to {}.", packed.shape, scales.shape, x.shape
    )
    packed, scales, x = promoted(packed, scales, x)
    vectors = choose(on_diagonal(packed), 1, tril(packed))[..., : scales.shape[-1]]
    coupling = as_column(scales) * (adjoint(vectors) @ vectors)
    mixing = solve_triangular(
        coupling, masked(as_row(scales), on_diagonal(coupling)), True, unit_diagonal=True
    )
    return x - vectors @ ((adjoint(mixing) if inverse else mixing) @ (adjoint(vectors) @ x))


def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """The first columns of `Q`, from what `geqrf` gives."""
    packed = floats(input, "orgqr")
    return _reflected(packed, input2, converted(on_diagonal(packed), packed.dtype), inverse=False)


def ormqr(input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """`Q @ other` or `other @ Q`, or the same with its adjoint, from what `geqrf` gives."""
    packed, other = floats(input, "ormqr"), floats(other, "ormqr")
    if left:
        return _reflected(packed, tau, other, inverse=bool(transpose))
    return adjoint(_reflected(packed, tau, adjoint(other), inverse=not transpose))
