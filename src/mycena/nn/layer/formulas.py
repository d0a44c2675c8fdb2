"""Mathematical functions as cells, most of them from MindSpore 1."""

from __future__ import annotations

from typing import Any

from mycena import ops
from mycena.common.dispatch import as_tensor, composite
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import float64
from mycena.nn.arguments import flag, number
from mycena.nn.cell import Cell
from mycena.ops import core
from mycena.ops.creation import positions_along
from mycena.ops.parsing import axes_of
from mycena.ops.promotion import float_dtype, widening

__all__ = [
    "ClipByNorm", "DiGamma", "IGamma", "LBeta", "LGamma", "MatDet", "MatInverse", "L1Regularizer", "MatMul",
    "MatrixDiag", "MatrixDiagPart", "MatrixSetDiag", "Moments", "Norm", "Range", "ReduceLogSumExp",
    "SparseTensorDenseMatmul", "SparseToDense", "Tril", "Triu",
]  # fmt: skip


@composite
@widening
def clipped_by_norm(x: Tensor, limit: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    squares = core.total(x * x, axes)
    within = squares <= limit * limit
    return core.select(within, x, x * limit / core.sqrt(core.select(within, core.like(x, 1), squares)))


class ClipByNorm(Cell):
    """Scales its input down to a length of at most `clip_norm` along `axis`, by default as a whole."""

    def __init__(self, axis: Any = None) -> None:
        super().__init__()
        self.axis = () if axis is None else axis

    def construct(self, x: Tensor, clip_norm: Any) -> Tensor:
        rank = as_tensor(x, self.cls_name).ndim
        return clipped_by_norm(
            x, clip_norm, axes=axes_of(self.axis, rank, self.cls_name) or tuple(range(rank))
        )


class L1Regularizer(Cell):
    """`scale` times the sum of absolute values."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = number(self, "scale", scale, "(0, inf)")

    def construct(self, weights: Tensor) -> Tensor:
        return ops.sum(ops.abs(weights)) * self.scale


class _Reduction(Cell):
    def __init__(self, axis: Any = (), keep_dims: bool | None = False) -> None:
        super().__init__()
        self.axis = axis
        self.keep_dims = keep_dims is not None and flag(self, "keep_dims", keep_dims)


class Norm(_Reduction):
    """The Euclidean length along `axis`."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.vector_norm(x, 2, self.axis, self.keep_dims)


class ReduceLogSumExp(_Reduction):
    """`ops.logsumexp` as a cell."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.logsumexp(x, self.axis, self.keep_dims)


class Moments(_Reduction):
    """The mean and the variance along `axis`."""

    def construct(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return ops.var_mean(x, self.axis, 0, self.keep_dims)[::-1]


class MatMul(Cell):
    """`ops.matmul`, of operands whose last two axes may first be swapped."""

    def __init__(self, transpose_x1: bool = False, transpose_x2: bool = False) -> None:
        super().__init__()
        self.transpose_x1 = flag(self, "transpose_x1", transpose_x1)
        self.transpose_x2 = flag(self, "transpose_x2", transpose_x2)

    def construct(self, x1: Tensor, x2: Tensor) -> Tensor:
        sides = (x1, self.transpose_x1), (x2, self.transpose_x2)
        return ops.matmul(*(ops.swapaxes(x, -1, -2) if swap and x.ndim > 1 else x for x, swap in sides))


class SparseToDense(Cell):
    """A sparse tensor's `to_dense`."""

    def construct(self, sparse_tensor: Any) -> Tensor:
        return sparse_tensor.to_dense()


class SparseTensorDenseMatmul(Cell):
    """`ops.SparseTensorDenseMatmul` as a cell."""

    def __init__(self, adjoint_st: bool = False, adjoint_dt: bool = False) -> None:
        super().__init__()
        self.sparse_dense_matmul = ops.SparseTensorDenseMatmul(adjoint_st, adjoint_dt)

    def construct(self, indices: Tensor, values: Tensor, sparse_shape: Any, dense: Tensor) -> Tensor:
        return self.sparse_dense_matmul(indices, values, sparse_shape, dense)


class MatInverse(Cell):
    """`ops.inverse` as a cell."""

    def construct(self, a: Tensor) -> Tensor:
        return ops.inverse(a)


class MatDet(Cell):
    """`ops.det` as a cell."""

    def construct(self, a: Tensor) -> Tensor:
        return ops.det(a)


class LGamma(Cell):
    """`ops.lgamma` as a cell."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.lgamma(x)


class DiGamma(Cell):
    """`ops.digamma` as a cell."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.digamma(x)


class IGamma(Cell):
    """`ops.igamma` as a cell."""

    def construct(self, a: Tensor, x: Tensor) -> Tensor:
        return ops.igamma(a, x)


@composite
def _log_beta(x: Tensor, y: Tensor) -> Tensor:
    first, second = core.converted(x, float64), core.converted(y, float64)  # The terms nearly cancel.
    logarithm = ops.lgamma(first) + ops.lgamma(second) - ops.lgamma(first + second)
    return core.converted(logarithm, float_dtype(x, y))


class LBeta(Cell):
    """The logarithm of the beta function."""

    def construct(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_beta(x, y)


class Range(Cell):
    """Gives the numbers from `start` up to `limit`, or from zero up to `start`, as int32 or float32."""

    def __init__(self, start: float, limit: float | None = None, delta: float = 1) -> None:
        super().__init__()
        numbers = ops.arange(0, start, delta) if limit is None else ops.arange(start, limit, delta)
        self.ms_dtype = "float32" if numbers.dtype.is_float else "int32"
        self.result_tensor = numbers.astype(self.ms_dtype)

    def construct(self) -> Tensor:
        return core.copy(self.result_tensor)


class Tril(Cell):
    """`ops.tril` as a cell."""

    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return ops.tril(x, k)


class Triu(Cell):
    """`ops.triu` as a cell."""

    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return ops.triu(x, k)


def _on_diagonal(diagonal: Tensor, others: Any, rows: Any, columns: Any) -> Tensor:
    spread = diagonal[..., None] if rows <= columns else diagonal[..., None, :]
    return ops.where(positions_along(0, rows, 2) == positions_along(1, columns, 2), spread, others)


class MatrixDiag(Cell):
    """A diagonal matrix for each vector along the last axis."""

    def construct(self, input_x: Tensor) -> Tensor:
        return _on_diagonal(input_x, core.like(input_x, 0), *input_x.shape[-1:] * 2)


class MatrixDiagPart(Cell):
    """The diagonal of each matrix."""

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.diagonal(input_x, 0, -2, -1)


class MatrixSetDiag(Cell):
    """Matrices with their diagonals replaced."""

    def construct(self, input_x: Tensor, diagonal: Tensor) -> Tensor:
        return _on_diagonal(diagonal, input_x, *input_x.shape[-2:])
