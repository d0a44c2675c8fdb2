"""Linear algebra under PyTorch's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mycena import ops
from mycena.common.tensor import Tensor
from mycena.ops.reductions import Axis

__all__ = ["inv", "matrix_norm", "norm", "qr", "vector_norm"]

inv = ops.inverse
norm = ops.norm


def vector_norm(
    x: Tensor, ord: float = 2, dim: Axis = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    return ops.vector_norm(x, ord, dim, keepdim, dtype=dtype)


def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    return ops.matrix_norm(A, ord, dim, keepdim, dtype=dtype)


def qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """The orthogonal and triangular factors, "reduced" or "complete". With "r" the first is left empty."""
    orthogonal, triangular = ops.qr(A, "reduced" if mode == "r" else mode)
    return ops.zeros(0, orthogonal.dtype) if mode == "r" else orthogonal, triangular
