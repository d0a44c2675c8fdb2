"""The classes that take a sparse tensor as its coordinates, values and shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mycena.ops import elementwise, reductions
from mycena.ops.classes.base import Primitive
from mycena.ops.sparse import functions
from mycena.ops.sparse.tensors import COOTensor

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "Coalesce", "SparseSlice", "SparseTensorDenseAdd", "SparseTensorDenseMatmul", "SparseToDense",
]  # fmt: skip


class Coalesce(Primitive):
    __call__ = staticmethod(functions.coalesce)


class SparseToDense(Primitive):
    def __call__(self, indices: Tensor, values: Tensor, sparse_shape: Any) -> Tensor:
        return COOTensor(indices, values, sparse_shape).to_dense()


class SparseTensorDenseAdd(Primitive):
    def __call__(self, x1_indices: Tensor, x1_values: Tensor, x1_shape: Any, x2: Tensor) -> Tensor:
        return COOTensor(x1_indices, x1_values, x1_shape) + x2


class SparseTensorDenseMatmul(Primitive):
    def __init__(self, adjoint_st: bool = False, adjoint_dt: bool = False) -> None:
        self._configure(adjoint_st=adjoint_st, adjoint_dt=adjoint_dt)

    def __call__(self, indices: Tensor, values: Tensor, sparse_shape: Any, dense: Tensor) -> Tensor:
        left = functions.oriented(COOTensor(indices, values, sparse_shape), False, self.adjoint_st)
        return left.mm(functions.oriented(dense, False, self.adjoint_dt))


class SparseSlice(Primitive):
    """The coordinates, values and shape of the part that lies in a block."""

    def __call__(
        self, indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        size = elementwise.clamp(elementwise.minimum(size, shape - start), 0)
        shifted = COOTensor(indices, values, shape).coordinates() - start
        inside = reductions.all((shifted >= 0) & (shifted < size), 1)
        return shifted[inside], values[inside], size
