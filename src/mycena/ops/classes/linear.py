"""The classes of products and linear algebra."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mycena.ops import linear, shapes
from mycena.ops.classes.base import Primitive

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = ["BatchMatMul", "MatMul"]


class _Product(Primitive):
    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self._configure(transpose_a=transpose_a, transpose_b=transpose_b)

    def _operands(self, left: Tensor, right: Tensor) -> list[Tensor]:
        sides = (left, self.transpose_a), (right, self.transpose_b)
        return [shapes.swapaxes(side, -1, -2) if flipped else side for side, flipped in sides]


class MatMul(_Product):
    def __call__(self, input: Tensor, mat2: Tensor) -> Tensor:
        return linear.mm(*self._operands(input, mat2))


class BatchMatMul(_Product):
    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return linear.bmm(*self._operands(x, y))
